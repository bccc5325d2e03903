"""CT's faults on simulated scans of ellipses: the tests' limits, what the fits recover, and a picture of rings.

Each scan goes through import as counts, with ten flat frames. A fan's is given its geometry and its photons.
"""

import argparse
import logging
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from common import print_table
from ct_phantoms import KINDS, Phantom
from matplotlib.figure import Figure

import injflow
from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.grid.checked import Checked
from injflow.inference.preparation import Preparation
from injflow.inference.reconstruct import reconstruct
from injflow.model.grid.prior import GridPrior
from injflow.physics.instrument import FAULTS, ct
from injflow.physics.instrument.base import Residuals
from injflow.physics.noise import GaussianNoise, TransmissionNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import Ct

LIMITS = {
    ct.Zingers: "ZINGER",
    ct.Gains: "GAIN",
    ct.Dose: "DOSE",
    ct.ViewShifts: "VIEW_SHIFT",
    ct.Axis: "AXIS",
}
QUANTITIES = ("zingers", "detector_gain", "dose", "view_shift", "axis")


@dataclass(frozen=True)
class Setup:
    """A scan with no fault. A parallel beam's `source` is infinitely far."""

    phantom: Phantom
    degrees: np.ndarray
    detectors: int
    axis: float
    photons: float
    source: float
    seed: int

    @classmethod
    def random(cls, seed: int, least_views: int = 16) -> "Setup":
        rng = np.random.default_rng(seed)
        detectors, fan = int(rng.choice([48, 64, 64, 80, 96])), seed % 5 == 4
        views = round(np.exp(rng.uniform(np.log(least_views), np.log(180))))
        degrees = np.arange(views) * (360 if fan or rng.random() < 0.25 else 180) / views
        phantom = Phantom.random(KINDS[seed % 4], detectors * rng.uniform(0.34, 0.44), rng.uniform(1, 3.5), rng)
        axis = (detectors - 1) / 2 + rng.uniform(-1.5, 1.5)
        return cls(phantom, degrees, detectors, axis, 10 ** rng.uniform(3, 5), 2.5 * detectors if fan else np.inf, seed)

    def fault(self, name: str) -> np.ndarray:
        """Values for one of `QUANTITIES`, of a random size. Zingers are counts, over the open beam's."""
        rng, views = np.random.default_rng([self.seed, 1]), len(self.degrees)
        size = rng.uniform(0.3, 1)
        if name == "zingers":
            spoilt = rng.random((self.detectors, views)) < 0.006 * size
            return spoilt * rng.uniform(0.3, 3, spoilt.shape)
        if name == "detector_gain":
            odd = rng.permutation(self.detectors) < rng.integers(2, self.detectors // 6)
            return odd * 0.1 * size * rng.uniform(0.4, 1, self.detectors) * rng.choice([-1, 1], self.detectors)
        if name == "dose":
            return 0.06 * size * (rng.standard_normal(views) + np.linspace(1, -1, views))
        if name == "view_shift":
            # Without the part that only moves the image or the axis, which no scan could tell from the truth.
            angles, shifts = np.deg2rad(self.degrees), size * rng.standard_normal(views)
            idle = np.stack([np.cos(angles), np.sin(angles), np.ones(views)], 1)
            return shifts - idle @ np.linalg.lstsq(idle, shifts)[0]
        return np.array(size * rng.choice([-1, 1]))

    def scan(self, **faults: np.ndarray) -> ScanBatch:
        """As import gives it. An error of the `axis` is put into the operator afterwards."""
        rng, zero = np.random.default_rng([self.seed, 2]), np.zeros(1)
        axis = self.axis + faults.get("view_shift", zero)
        through = self.phantom.transmission(self.degrees, self.detectors, axis, self.source)
        through = through * np.exp(faults.get("dose", zero) + faults.get("detector_gain", zero)[:, None])
        counts = rng.poisson(self.photons * (through + faults.get("zingers", zero)))
        if self.source == np.inf:
            with tempfile.TemporaryDirectory() as folder:
                flat = rng.poisson(self.photons, (10, self.detectors))
                np.savez(path := Path(folder) / "scan.npz", counts=counts.T, flat=flat, angles=self.degrees)
                scan = injflow.read_scan(path, axes="angle,detector").batch
        else:
            side, noise = self.detectors, TransmissionNoise(np.array(self.photons))
            fan = {"source_distance": self.source, "detector_distance": 0, "axis_position": (side - 1) / 2}
            offset = self.axis - (side - 1) / 2
            operator = Ct((1, side, side), self.degrees, side, centre_offset=offset, pixel_means=True, **fan)
            scan = ScanBatch(noise.integrals(counts)[None, None], noise, operator, None)
        if "axis" not in faults:
            return scan
        wrong = {"centre_offset": self.axis - (self.detectors - 1) / 2 - faults["axis"], "centre_offset_std": 0.05}
        return replace(scan, operator=Ct.from_parts(scan.image_shape, scan.operator.parts() | wrong))

    def psnr(self, posterior: Posterior) -> float:
        mean = posterior.mean[0, 0].numpy()
        truth = self.phantom.image(len(mean))
        return float(10 * np.log10(truth.max() ** 2 / np.mean((mean - truth)[truth > 0] ** 2)))


@cache
def builtin() -> GridPrior:
    prior = injflow.load_prior()
    assert isinstance(prior, GridPrior)
    return prior


def solved(scan: ScanBatch, correct: bool = True) -> Posterior:
    return reconstruct(builtin(), scan, ReconstructSettings(draws=8, correct=correct))


@torch.no_grad()
def estimated(scan: ScanBatch) -> tuple[ScanBatch, Residuals]:
    """What the tests are given."""
    if isinstance(scan.noise, TransmissionNoise):
        target, std = scan.noise.expansion(scan.y)
        scan = replace(scan, y=target, noise=GaussianNoise(std))
    prior = builtin().for_inference()
    [prepared] = Preparation(scan, prior.scale)()
    return scan, Checked.of(prior, prepared, ReconstructSettings(self_check=False)).residuals(0)
