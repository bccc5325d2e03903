"""Where the rays of CT run, with a parallel or fan beam on a flat detector.

With the axis at pixel position a, the pixel in row i and column j lies at x = j − a, y = a − i. At angle θ it is
u = x cos θ + y sin θ across the beam and v = y cos θ − x sin θ along it. It falls on the detector at t = u in a
parallel beam, and at t = u (R + Q)/(R + v) in a fan whose source is R before the axis and whose detector is Q
behind it. Detector k of D lies at t = (k − (D − 1)/2)·spacing − offset.
"""

import math
from dataclasses import dataclass

import numpy as np

_GRAZING = 1e-6
"""In pixels. Rounding alone can bring a ray along the image's edge this far inside."""


def diagonal(side: int) -> int:
    """The pixels that span a square image's diagonal, and so the default number of detectors."""
    return math.ceil(math.sqrt(2) * side)


def default_axis(side: int) -> float:
    """deepinv pads an image to its diagonal and turns that, so its axis can be half a pixel off the centre."""
    return (diagonal(side) - 1) / 2 - (diagonal(side) // 2 - side // 2)


@dataclass(frozen=True)
class Geometry:
    """Lengths are in pixels. A parallel beam's source is infinitely far."""

    side: int
    degrees: np.ndarray
    detector_count: int
    detector_spacing: float
    centre_offset: float
    axis_position: float
    source_distance: float = math.inf
    detector_distance: float = 0.0
    circle: bool = False

    @property
    def radians(self) -> np.ndarray:
        return np.deg2rad(self.degrees.astype(np.float64))

    @property
    def reach(self) -> float:
        """How far from the axis the bilinear image extends."""
        return math.sqrt(2) * (max(self.axis_position, self.side - 1 - self.axis_position) + 1)

    @property
    def magnification(self) -> float:
        return 1 + self.detector_distance / self.source_distance

    @property
    def pitch(self) -> float:
        """The distance between neighbouring detectors' rays, at the axis."""
        return self.detector_spacing / self.magnification

    @property
    def crossings(self) -> np.ndarray:
        """The u at which each detector's ray crosses v = 0."""
        steps = np.arange(self.detector_count) - (self.detector_count - 1) / 2
        return (steps * self.detector_spacing - self.centre_offset) / self.magnification

    @property
    def is_half_acquisition(self) -> bool:
        """Whether a whole turn sees the image's outer part on only one side of the axis, which is far off centre."""
        near, far = sorted((-self.crossings[0], self.crossings[-1]))
        return bool(
            np.ptp(self.degrees) > 270 and 0 < near < 0.8 * min(far, self.side / 2) and 0.95 * far < self.side / 2
        )

    def shadow(self, crossings: np.ndarray) -> np.ndarray:
        """Which rays (views, crossings) of a parallel beam can meet the bilinear image."""
        cos, sin = np.cos(self.radians)[:, None], np.sin(self.radians)[:, None]
        half_side = (self.side - 1) / 2
        pixel_width = np.abs(cos) + np.abs(sin)
        half_width = half_side + pixel_width if self.circle else (half_side + 1) * pixel_width
        centre = (half_side - self.axis_position) * (cos - sin)
        return np.abs(crossings - centre) < half_width - _GRAZING

    def rays(self, crossings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each ray's nearest point to the axis and its direction, as (column, row), one view after another."""
        tilt = np.arctan(crossings / self.source_distance)
        angle = self.radians[:, None] - tilt
        middles = (crossings * np.cos(tilt))[:, None] * np.stack([np.cos(angle), -np.sin(angle)], 2)
        directions = np.stack([np.sin(angle), np.cos(angle)], 2)
        return middles.reshape(-1, 2) + self.axis_position, directions.reshape(-1, 2)
