"""MRI's faults: spikes, gradient delays, and rigid motion between shots."""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import Cauchy, Normal

from injflow.physics.centre import readout_axis
from injflow.physics.espirit import offsets
from injflow.physics.instrument import kspace_tests
from injflow.physics.instrument.base import Fault, Quantity, Round, Values
from injflow.physics.instrument.readings import Readings
from injflow.physics.specs.mri import Mri

# At most two clean simulated scans in a hundred exceed each limit (benchmarks/instrument.py).
SPIKE, DELAY, SHIFT, TURN = 24.0, 5.0, 4.0, 1.5
JITTER = {"mri": 1.2, "non_cartesian": 1.7}
_LEAST_DELAY = 0.05
"""In samples. On validation images, twice this cost up to 0.6 dB."""
_LEAST_PHASE = 0.05
"""In radians. It changes the samples by about as much as the least delay does."""
_MOST_SPIKES = 256


class _OfMri(Fault):
    """Samples are (1, K, H, W) on a Cartesian grid, and otherwise (1, K, shots, samples)."""

    @cached_property
    def mask(self) -> Tensor:
        """Which samples were measured, in the last two axes."""
        model = self.residuals.model
        return model.measured[0].any(0).expand(model.data.shape[2:])

    @cached_property
    def sides(self) -> Tensor:
        return self.residuals.noise.new_tensor(self.scan.image_shape[1:])

    @cached_property
    def points(self) -> Tensor:
        """Where the samples should lie, (…, 2), in cycles per field of view."""
        spec, like = self.scan.operator, self.residuals.noise
        if not isinstance(spec, Mri):
            return like.new_tensor(spec.array.reshape(spec.array.shape[-3:]))
        return torch.stack(torch.meshgrid(*(offsets(side, like) for side in spec.image_shape[1:]), indexing="ij"), -1)


class Spikes(_OfMri):
    """A spark adds a large error to a few samples. Each suspect sample gets an error whose prior has heavy tails."""

    rounds = (Round(12, (0.02, 0.015), 5), Round(8, (0.015, 0.01)))
    """The first steps are long enough to restore a peak that belongs to the object."""
    hides_others = True

    def score(self) -> float:
        return float(self._ratios.max()) / SPIKE

    def finding(self) -> str:
        return (
            "Some samples of k-space stand far out from their neighbours, as spikes do. "
            "Look for stripes across the image, and set those samples to zero or scan again."
        )

    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        """The errors (K, spikes, 2) are in units of the neighbours' size. The fit starts with the samples at zero."""
        start = torch.view_as_real(readings.samples[0].flatten(1)[:, self._places] / self._sizes)
        return {"spikes": Quantity(Cauchy(torch.zeros_like(start), 1.0), start, 0.3)}

    def undone(self, readings: Readings, values: Values) -> Readings:
        errors = torch.view_as_complex(values["spikes"]) * self._sizes
        samples = readings.samples.flatten(2).index_add(2, self._places, -errors[None])
        return Readings(samples.view(readings.samples.shape), readings.points)

    def words(self, values: Values) -> str:
        count = int(values["spikes"].any(2).any(0).sum())
        return f"{count} spike{'s' * (count > 1)} in k-space"

    def anchored(self, values: Values, stds: Values) -> tuple[Values, Values]:
        """A suspect whose error is no larger than a clean sample might be is left as it was measured."""
        large = values["spikes"].square().sum(2, keepdim=True).mean(0) > SPIKE / 2
        return {"spikes": values["spikes"] * large}, {"spikes": stds["spikes"] * large}

    def reported(self, values: Values, stds: Values) -> dict[str, Tensor]:
        """Each suspect's error in y's units, as a root sum of squares over the coils, and its place in y."""
        return {
            "spikes": values["spikes"].norm(dim=(0, 2)) * self._sizes,
            "spikes_std": stds["spikes"].square().mean((0, 2)).sqrt() * self._sizes,
            "spikes_at": torch.stack(torch.unravel_index(self._places, self.mask.shape), 1).to(self._sizes),
        }

    @cached_property
    def _backgrounds(self) -> Tensor:
        """(2, H, W): in the data, and in the residual."""
        return kspace_tests.background(self._powers, self.mask, self.residuals.noise)

    @cached_property
    def _powers(self) -> Tensor:
        return torch.cat([kspace_tests.power(part) for part in (self.residuals.model.data, self.residuals.errors)])

    @cached_property
    def _ratios(self) -> Tensor:
        """Each sample's power over its neighbours', in the data or in the residual, whichever is more."""
        ratios = (self._powers / self._backgrounds).amax(0)
        # The signal itself is peaked at the centre.
        return ratios * self.mask * (self.points.abs().amax(-1) > kspace_tests.CENTRE)

    @cached_property
    def _places(self) -> Tensor:
        """The suspects' indices in the flattened `mask`."""
        ratios, places = self._ratios.flatten().topk(min(_MOST_SPIKES, self._ratios.numel()))
        return places[ratios > SPIKE].sort().values

    @cached_property
    def _sizes(self) -> Tensor:
        """The root mean square of each spike's neighbours, in y's units."""
        model = self.residuals.model
        weights = model.weights[0].amax(0).expand(self.mask.shape)
        return (self._backgrounds[0].sqrt() / weights).flatten()[self._places] * self.residuals.unit


class Delays(_OfMri):
    """The gradients lag behind the samples, so each sample lies behind its place on the trajectory.

    `delay` is in samples: that of the rows' gradient, that of the columns', and their cross term (Peters et al., 2003).
    `eddy_phase` is the phase that each of the two gradients gives the samples at full strength, in radians. Eddy
    currents cause it, as does a delay where the field of view is away from the magnet's centre.
    """

    rounds = (Round(30, (0.08, 0.04), 1, 48), Round(20, (0.04, 0.02), 0.3, 64), Round(20, (0.02, 0.01), 0.1, 96))

    def score(self) -> float:
        return float(self._scores.max())

    @cached_property
    def _scores(self) -> Tensor:
        """For the three delays and the two phases. Each must be both significant and large enough to matter."""
        moves = torch.stack([self._moves(delay) for delay in torch.eye(3).to(self.points)])
        turns = 1j * self.residuals.fitted * self._gradients.movedim(-1, 0)[:, None]
        changes = torch.cat([kspace_tests.changes(self.residuals, moves), turns])
        sizes, stds = kspace_tests.least_squares(self.residuals, changes)
        least = stds.new_tensor([_LEAST_DELAY] * 3 + [_LEAST_PHASE] * 2)
        return sizes.abs() / (DELAY * stds).maximum(least)

    def finding(self) -> str:
        return (
            "The samples do not lie where the trajectory says, as with gradient delays. "
            "Look for streaks and uneven brightness, and give a measured trajectory if they matter."
        )

    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        zeros = self.points.new_zeros(3)
        # A phase that the scan does not show would only make the delays less precise.
        phase = {"eddy_phase": Quantity(Normal(zeros[:2], 1.0), zeros[:2], 0.1)} if self._scores[3:].max() > 1 else {}
        return {"delay": Quantity(Normal(zeros, 2.0), zeros, 0.2), **phase}

    def undone(self, readings: Readings, values: Values) -> Readings:
        samples, points = readings.samples, readings.points
        if "delay" in values:
            points = (self.points if points is None else points) + self._moves(values["delay"])
        if "eddy_phase" in values:
            samples = samples * torch.exp(-1j * (self._gradients @ values["eddy_phase"]))
        return Readings(samples, points)

    def words(self, values: Values) -> str:
        words = {"delay": "gradient delays of up to {:.2f} samples", "eddy_phase": "an eddy phase of up to {:.2f} rad"}
        return " and ".join(words[name].format(value.abs().max()) for name, value in values.items())

    def _moves(self, delay: Tensor) -> Tensor:
        return -(self._steps * delay[:2] + self._steps.flip(-1) * delay[2])

    @cached_property
    def _steps(self) -> Tensor:
        """From each sample to the next. A jump is to a point that only stands in for one that was not measured."""
        (steps,) = torch.gradient(self.points, dim=1)
        return steps * (steps.norm(dim=-1, keepdim=True) < self.sides.min() / 5)

    @cached_property
    def _gradients(self) -> Tensor:
        """At each sample (…, 2), over the strongest."""
        return self._steps / self._steps.norm(dim=-1).max().clamp(min=1e-12)


class Motion(_OfMri):
    """The object moves in the plane between shots, and what each coil sees moves with it.

    In a shot it is turned by `rotation` degrees about the middle pixel, anticlockwise as displayed, and then moved by
    `translation` pixels down and across. Both are from its pose in the first shot.
    """

    rounds = (
        Round(30, (0.015, 0.01), 1.5, 24),
        Round(30, (0.015, 0.01), 1.5, 32),
        Round(25, (0.015, 0.01), 1, 48, most=4),
        Round(20, (0.015, 0.01), 0.5, 80, most=4),
        Round(16, (0.012, 0.01), 0.15, 112),
        Round(16, (0.01, 0.008), 0.06, 160),
    )
    """On validation images, a first image of 48 pixels or a σ of 0.08 left most single-coil fits in a wrong minimum."""

    def score(self) -> float:
        return max(self.scores)

    @property
    def scores(self) -> tuple[float, float, float]:
        """For errors in many lines' residuals, for a shift of one held-back line, and for turns under one coil.

        One coil's estimate absorbs nearly all of a turn. So the trace that it leaves is multiplied by the held-back
        error, which a turn raises too.
        """
        if (axis := self._readout) is None:
            return 0.0, 0.0, 0.0
        residuals, jitters = self.residuals, self._jitters[axis]
        limit = max(JITTER[self.scan.operator.kind], kspace_tests.slight_jitter(residuals, axis))
        alone = isinstance(self.scan.operator, Mri) and residuals.model.data.shape[1] == 1
        turn = jitters[-1] * float(residuals.held_error) if alone and residuals.held_error is not None else 0.0
        return max(jitters) / limit, kspace_tests.line_shift(residuals, axis) / SHIFT, turn / TURN

    def finding(self) -> str:
        remedy = "If the lines were taken in interleaved shots, give --shots." if self._labels is None else ""
        return (
            "Some lines of k-space are shifted against the others, as when the object moves. "
            f"Look for ghosts along the phase direction, and scan again if they matter. {remedy}"
        ).strip()

    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        if self._labels is None or not self._labels.any():
            return {}
        zeros = self.points.new_zeros(int(self._labels.max()) + 1, 2)
        pixel, jumps = max(1, float(self.sides.max()) / 256), zeros.new_tensor([-2, -1, 1, 2])
        # A move across the lines only turns each one's phase, so several moves can suit a shot's few lines.
        across = torch.eye(2).to(zeros)[1 - (self._readout or 0)]
        return {
            "translation": Quantity(Normal(zeros, 4.0), zeros, 0.25 * pixel, pixel * jumps[:, None] * across),
            "rotation": Quantity(Normal(zeros[:, 0], 4.0), zeros[:, 0], 0.4, 1.5 * jumps),
        }

    def undone(self, readings: Readings, values: Values) -> Readings:
        samples, points = readings.samples, readings.points
        labels = self._labels
        placed = self.points if points is None else points
        if "translation" in values:
            phase = 2 * math.pi * (placed / self.sides * values["translation"][labels]).sum(-1)
            samples = samples * torch.polar(torch.ones_like(phase), phase)
        if "rotation" in values:
            points = self._turned(placed, -values["rotation"][labels])
        return Readings(samples, points)

    def words(self, values: Values) -> str:
        sizes = [f"{values['translation'].norm(dim=1).max():.1f} pixels"] if "translation" in values else []
        sizes += [f"{values['rotation'].abs().max():.1f}°"] if "rotation" in values else []
        return f"motion of up to {' and '.join(sizes)} in {len(next(iter(values.values())))} shots"

    def anchored(self, values: Values, stds: Values) -> tuple[Values, Values]:
        """The fit moves the first shot too, which converges far sooner than moving all the others against it."""
        relative = {name: value - value[0] for name, value in values.items()}
        if len(values) == 2:
            first = values["translation"][0] * self.sides
            relative["translation"] = values["translation"] - self._turned(first, relative["rotation"]) / self.sides
        return relative, {name: torch.cat([0 * std[:1], std[1:].hypot(std[:1])]) for name, std in stds.items()}

    def _turned(self, points: Tensor, degrees: Tensor) -> Tensor:
        cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
        down, across = (points / self.sides).unbind(-1)
        return torch.stack([cos * down - sin * across, sin * down + cos * across], -1) * self.sides

    @cached_property
    def _jitters(self) -> dict[int, list[float]]:
        """For each axis that the lines may run along. The mask of a full scan does not say which it is."""
        residuals, mask = self.residuals, self.mask
        if not isinstance(self.scan.operator, Mri):
            places = torch.arange(mask.shape[1], device=mask.device) - self.points.norm(dim=-1).argmin(1, keepdim=True)
            along = {1: places.to(self.points)}
        elif (axis := readout_axis(mask.cpu().numpy())) is not None:
            along = {axis: self.points[..., axis]}
        elif torch.equal(mask, mask.any(1, keepdim=True) & mask.any(0)):
            along = dict(enumerate(self.points.unbind(-1)))
        else:
            return {}
        # A line's residual is compared with what a move across it, a move along it and a turn would leave.
        turn = kspace_tests.changes(residuals, self._turned(self.points, self.points.new_tensor(90.0))[None])
        phase = 1j * residuals.fitted
        return {
            axis: kspace_tests.jitters(residuals, torch.cat([phase, places * phase, turn]), mask, axis)
            for axis, places in along.items()
        }

    @property
    def _readout(self) -> int | None:
        """The axis of `mask` along which a line or a shot runs, or None if the scan has no lines."""
        return max(self._jitters, key=lambda axis: max(self._jitters[axis]), default=None)

    @cached_property
    def _labels(self) -> Tensor | None:
        """Each sample's shot, from 0 and with no gaps. The k-th measured line is in the user's shot k mod `shots`."""
        spec = self.scan.operator
        if self.shots is not None and self._readout is not None:
            labels = (self.mask.any(self._readout, keepdim=True).cumsum(1 - self._readout) - 1) % self.shots
        elif isinstance(spec, Mri) and spec.shots is not None:
            labels = torch.tensor(spec.shots.reshape(spec.shots.shape[-2:]).astype(int), device=self.mask.device)
        else:
            return None
        labels = labels.expand(self.mask.shape)
        return torch.searchsorted(labels[self.mask].unique(), labels.contiguous()) * self.mask
