"""CT's faults, with a parallel or a fan beam: zingers, detectors' gains, views' doses and shifts, and the axis.

Readings are line integrals (1, C, detectors, views). A factor exp(g) on the counts takes g from them.
"""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Cauchy, Normal, StudentT

from injflow.physics.instrument.base import Fault, Quantity, Round, Values
from injflow.physics.instrument.readings import Readings
from injflow.physics.instrument.sinogram_tests import ALIASING, DETECTORS, VIEWS, Misfit, beyond_neighbours, excess, medians, windows
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.ct import Ct

# Each limit is exceeded by one clean simulated scan in a hundred (benchmarks/instrument_ct.py).
ZINGER, GAIN, DOSE, VIEW_SHIFT, AXIS = 5.0, 1.0, 1.0, 1.0, 1.0
_SUSPECT, _MOST_SUSPECTS = 4.0, 0.1
"""Once a scan shows zingers, a reading is a suspect from that many standard deviations on, up to this share of all."""
_LOOSE_AXIS = 0.1
"""In detectors. An axis with a larger standard error is fitted, whatever the residual shows."""
_SLIGHT_AXIS = 0.02
"""The pixels' aliasing alone moves the best axis by about so many detectors."""
_TAILS = 3.0
"""The degrees of freedom of the priors that are Student's t."""
_ROUNDS = Round(24, (0.06, 0.03)), Round(24, (0.03, 0.015), 0.25)


class _OfCt(Fault):
    rounds = _ROUNDS

    @cached_property
    def spec(self) -> Ct:
        assert isinstance(self.scan.operator, Ct)
        return self.scan.operator

    @property
    def centre(self) -> float:
        """The detector on which the operator has the axis."""
        return (self.spec.detector_count - 1) / 2 + self.spec.centre_offset / self.spec.detector_spacing

    @cached_property
    def order(self) -> Tensor:
        """The views, by rising angle."""
        return torch.tensor(np.argsort(self.spec.array, kind="stable"), device=self.residuals.noise.device)

    @cached_property
    def misfit(self) -> Misfit:
        """In y's units, and in that `order`."""
        residuals = self.residuals
        weights = residuals.model.weights[0].expand(residuals.fitted.shape[1:]) / residuals.unit
        readings = Readings.of(self.scan, weights).samples[0]
        fitted = (residuals.fitted[0] / weights).where(weights > 0, readings)
        return Misfit(*(each[..., self.order] for each in (readings, fitted, residuals.noise / weights)))

    @cached_property
    def noise_std(self) -> Tensor:
        """The scan's own, (C, detectors, views)."""
        return self.residuals.noise.new_tensor(np.broadcast_to(self.scan.noise_std, self.scan.y.shape)[0].copy())

    def as_scanned(self, values: Tensor) -> Tensor:
        """Values in the `misfit`'s order of views, in the scan's."""
        return values[..., self.order.argsort()]


class Zingers(_OfCt):
    """A stray photon or a dropout spoils a lone reading. Each suspect gets an error whose prior has heavy tails."""

    rounds = (Round(16, (0.03, 0.015)),)
    hides_others = True

    def score(self) -> float:
        """A small feature of the object stands out too, but the estimate explains it."""
        unexplained = self.as_scanned(self.misfit.errors.abs() / self.misfit.noise)
        return float(self._ratios.minimum(unexplained).max()) / ZINGER

    def finding(self) -> str:
        return (
            "Some readings stand far out from their neighbours, as zingers do. "
            "Look for thin straight streaks, and filter the projections or scan again if they matter."
        )

    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        """The errors are in units of the neighbours' roughness. The fit starts with the readings at their medians."""
        around = windows(windows(self.misfit.readings, 3, VIEWS).flatten(2), 3, DETECTORS)
        usual = self.as_scanned(around.reshape(*self.misfit.readings.shape, 9).median(-1).values)
        start = (readings.samples[0] - usual)[self._places] / self._sizes
        return {"zingers": Quantity(Cauchy(torch.zeros_like(start), 1.0), start, 0.5)} if len(start) else {}

    def undone(self, readings: Readings, values: Values) -> Readings:
        samples = readings.samples.clone()
        samples[0, *self._places] -= values["zingers"] * self._sizes
        return Readings(samples)

    def revised(self, scan: ScanBatch, values: Values) -> ScanBatch:
        """A noise level that follows the counts was spoilt with them."""
        noise_std = self.noise_std.clone()
        noise_std[self._places] = self.as_scanned(medians(self.noise_std[..., self.order], 5, VIEWS))[self._places]
        return _with_noise(scan, noise_std)

    def words(self, values: Values) -> str:
        count = max(1, int((values["zingers"].abs() > _SUSPECT).sum()))
        return f"{count:,} zinger{'s' * (count > 1)}"

    def reported(self, values: Values, stds: Values) -> dict[str, Tensor]:
        """Each suspect's error in y's units, and its detector and view."""
        return {
            "zingers": values["zingers"] * self._sizes,
            "zingers_std": stds["zingers"] * self._sizes,
            "zingers_at": torch.stack(self._places[1:], 1).to(self._sizes),
        }

    @cached_property
    def _roughness(self) -> Tensor:
        readings = self.misfit.readings
        bends = (windows(readings, 3, axis) @ readings.new_tensor([-0.5, 1, -0.5]) for axis in (DETECTORS, VIEWS))
        return self.as_scanned(torch.minimum(*map(self.misfit.local_scale, bends)))

    @cached_property
    def _ratios(self) -> Tensor:
        return self.as_scanned(self.misfit.spots) / self._roughness

    @cached_property
    def _places(self) -> tuple[Tensor, ...]:
        ratios = self._ratios
        largest, places = ratios.flatten().topk(math.ceil(_MOST_SUSPECTS * ratios.numel()))
        return torch.unravel_index(places[largest > _SUSPECT].sort().values, ratios.shape)

    @cached_property
    def _sizes(self) -> Tensor:
        return self._roughness[self._places]


class Gains(_OfCt):
    """A detector's gain has changed since the flat field, which draws a ring. `detector_gain` is its logarithm.

    The prior is sparse. The edge of a real cylinder about the axis changes every ray inside it, so it is kept.
    """

    def score(self) -> float:
        return max(excess(stripes / errors) for stripes, errors in (self._in_errors, self._in_readings)) / GAIN

    def finding(self) -> str:
        return (
            "Some detectors read high or low in every view. "
            "Look for rings about the axis, and take a new flat field if they matter."
        )

    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        (left, errors), (drawn, doubts) = self._in_errors, self._in_readings
        peaks = drawn.abs() >= windows(drawn.abs()[None, :, None], 3, DETECTORS).amax(-1).flatten()
        stripes = drawn.where(peaks & (drawn.abs() > 2 * doubts), left)
        scale = float(left.abs().median().maximum(errors.median() / 4))
        step = float(stripes.abs().max()) / 6
        return {"detector_gain": Quantity(Cauchy(torch.zeros_like(stripes), scale), -stripes, step)}

    def undone(self, readings: Readings, values: Values) -> Readings:
        return Readings(readings.samples + values["detector_gain"][:, None])

    def words(self, values: Values) -> str:
        return f"rings, from detectors whose gains were off by up to {values['detector_gain'].abs().max():.1%}"

    @cached_property
    def _in_errors(self) -> tuple[Tensor, Tensor]:
        """Each detector's mean error beyond its neighbours', and the standard error of that."""
        means, errors = self.misfit.amounts(1.0, VIEWS)
        return beyond_neighbours(means), errors.hypot(ALIASING * self._opposite)

    @cached_property
    def _in_readings(self) -> tuple[Tensor, Tensor]:
        """The same for the readings. With few views, the estimate draws the ring and leaves little of it over."""
        stripes, errors = self.misfit.stripes
        return stripes, errors.hypot(self._opposite)

    @cached_property
    def _opposite(self) -> Tensor:
        """The largest stripe about each detector's mirror image in the axis. A real ring shows on both sides."""
        sizes = windows(self.misfit.stripes[0].abs()[None, :, None], 3, DETECTORS).amax(-1).flatten()
        mirrored = round(2 * self.centre) - torch.arange(len(sizes), device=sizes.device)
        seen = mirrored.clamp(0, len(sizes) - 1)
        return sizes[seen].where(seen == mirrored, sizes)


class Dose(_OfCt):
    """The beam's strength differs between views. `dose` is its logarithm, over the flat field's."""

    def score(self) -> float:
        offsets, errors = self.misfit.amounts(1.0, DETECTORS)
        return excess(offsets / errors) / DOSE

    def finding(self) -> str:
        return (
            "Some views are brighter than others as a whole, as when the beam's strength varies. "
            "Look for shading and a bright rim, and divide each view by the beam's monitor if they matter."
        )

    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        start = -self.as_scanned(self.misfit.amounts(1.0, DETECTORS)[0])
        size = float(start.square().mean().sqrt())
        return {"dose": Quantity(StudentT(_TAILS, torch.zeros_like(start), size), start, size / 5)}

    def undone(self, readings: Readings, values: Values) -> Readings:
        return Readings(readings.samples + values["dose"])

    def words(self, values: Values) -> str:
        return f"changes of up to {values['dose'].abs().max():.1%} in the views' dose"


class _Displacement(_OfCt):
    """Views that lie further up the detector than they should. They are moved back by band-limited interpolation."""

    def shifts(self, values: Values) -> Tensor:
        """In detectors, for each view or for all."""
        raise NotImplementedError

    def undone(self, readings: Readings, values: Values) -> Readings:
        """Each view is first continued by its mirror image, so that its ends meet."""
        samples, count = readings.samples, self.spec.detector_count
        spectrum = torch.fft.rfft(torch.cat([samples, samples.flip(DETECTORS)], DETECTORS), dim=DETECTORS)
        phase = torch.arange(count + 1).to(samples)[:, None] * (math.pi / count) * self.shifts(values)
        moved = torch.fft.irfft(spectrum * torch.polar(torch.ones_like(phase), phase), dim=DETECTORS)
        return Readings(moved[..., :count, :])

    def revised(self, scan: ScanBatch, values: Values) -> ScanBatch:
        """The noise moves with the readings. One from beyond the detector's end is as unsure as the slope makes it."""
        last, noise_std = self.spec.detector_count - 1, self.noise_std
        noise_std = noise_std.new_tensor(np.broadcast_to(scan.noise_std, scan.y.shape)[0].copy())
        places = (torch.arange(last + 1).to(noise_std)[:, None] + self.shifts(values)).expand(noise_std.shape)
        nearest = places.round().clamp(0, last).long()
        beyond = (places - places.clamp(0, last)).abs()
        slopes = self.as_scanned(self.misfit.slopes).gather(DETECTORS, nearest.clamp(min(1, last), max(0, last - 1)))
        return _with_noise(scan, noise_std.gather(DETECTORS, nearest).hypot(2 * beyond * slopes))


class ViewShifts(_Displacement):
    """The stage wobbles, or the object moves. `view_shift` is each view's shift up the detector, in detectors."""

    def score(self) -> float:
        shifts, errors = self.misfit.amounts(self.misfit.slopes, DETECTORS)
        return excess((shifts - shifts.median()) / errors) / VIEW_SHIFT

    def finding(self) -> str:
        return (
            "Some views are shifted against the others, as when the stage wobbles or the object moves. "
            "Look for streaks from edges and for doubled edges, and align the views or scan again if they matter."
        )

    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        start = self._proper(self.as_scanned(self.misfit.amounts(self.misfit.slopes, DETECTORS)[0]).clamp(-4, 4))
        size = max(0.1, 2 * float(start.square().mean().sqrt()))
        return {"view_shift": Quantity(StudentT(_TAILS, torch.zeros_like(start), size), start, size / 5)}

    def shifts(self, values: Values) -> Tensor:
        return self._proper(values["view_shift"])

    def anchored(self, values: Values, stds: Values) -> tuple[Values, Values]:
        return {"view_shift": self.shifts(values)}, stds

    def words(self, values: Values) -> str:
        return f"shifts of up to {values['view_shift'].abs().max():.2f} detectors between the views"

    def _proper(self, shifts: Tensor) -> Tensor:
        return shifts - self._idle @ (self._idle.T @ shifts)

    @cached_property
    def _idle(self) -> Tensor:
        """An orthonormal basis of the shifts that only move the image, or that would move an axis which is known."""
        angles = self.spec.geometry.radians
        columns = [np.cos(angles), np.sin(angles)] + [np.ones_like(angles)] * (self.spec.centre_offset_std is None)
        return self.residuals.noise.new_tensor(np.linalg.qr(np.stack(columns, 1)).Q)


class Axis(_Displacement):
    """The axis falls `axis` detectors further up than the operator says. It is fitted only if that is an estimate."""

    def score(self) -> float:
        shifts, errors = self.misfit.amounts(self.misfit.slopes, DETECTORS)
        angles = self.spec.geometry.radians[self.order.cpu().numpy()]
        moves = np.stack([np.cos(angles), np.sin(angles)], 1)
        # The estimate has moved so as to take up the rest of a common shift, which in a half turn is most of it.
        pattern = shifts.new_tensor(1 - moves @ np.linalg.lstsq(moves, np.ones_like(angles))[0]) / errors
        information = float(pattern.square().sum()) + 1e-30
        shift = float((pattern * shifts / errors).sum()) / information
        return max(abs(shift) / math.hypot(information**-0.5, _SLIGHT_AXIS) / AXIS, self._std / _LOOSE_AXIS)

    def finding(self) -> str:
        return (
            f"The rotation axis may not fall on detector {self.centre:.2f}. "
            "Look for arcs and doubled edges, and give the right --centre if they matter."
        )

    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        if not self._std:
            return {}
        zero = self.residuals.noise.new_zeros(())
        return {"axis": Quantity(StudentT(_TAILS, zero, max(self._std, _LOOSE_AXIS)), zero, max(0.1, self._std / 4))}

    def shifts(self, values: Values) -> Tensor:
        return values["axis"]

    def revised(self, scan: ScanBatch, values: Values) -> ScanBatch:
        """The axis is now known."""
        parts = {name: part for name, part in self.spec.parts().items() if name != "centre_offset_std"}
        return super().revised(scan, values).changed(operator=Ct.from_parts(self.spec.image_shape, parts))

    def words(self, values: Values) -> str:
        return f"the axis, from detector {self.centre:.2f} to {self.centre + values['axis']:.2f}"

    def reported(self, values: Values, stds: Values) -> dict[str, Tensor]:
        """The detector on which the axis falls, as --centre states it."""
        return {"axis": self.centre + values["axis"], "axis_std": stds["axis"]}

    @property
    def _std(self) -> float:
        return (self.spec.centre_offset_std or 0) / self.spec.detector_spacing


def _with_noise(scan: ScanBatch, noise_std: Tensor) -> ScanBatch:
    return scan.with_noise(GaussianNoise(noise_std[None].numpy(force=True)))
