"""What the estimate does with a feature that is added to the object: plant it in the data, and estimate again."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from injflow.inference.grid.checked import model_for
from injflow.inference.grid.estimate import plug_and_play
from injflow.inference.preparation import Preparation
from injflow.model.grid.frame import blurred
from injflow.model.grid.prior import GridPrior
from injflow.physics.scans import ScanBatch

_STEPS = 14
"""Enough for the coil maps and the noise level to be those of a whole run, which revises them for 12."""
_PHASE_BLUR = 2.0
"""In pixels. A feature takes the phase of the tissue about it, since a dark pixel's own is noise."""


@dataclass(frozen=True)
class Response:
    """What a planted feature adds to the reported image and to the `Probe.pull`, each (H, W)."""

    change: np.ndarray
    pull: np.ndarray


class Probe:
    """One scan with its estimate, on the CPU. Images are as its result shows them: in that unit, and cropped."""

    @torch.no_grad()
    def __init__(self, prior: GridPrior, scan: ScanBatch) -> None:
        self._prior = prior = prior.for_inference()
        [prepared] = Preparation(scan, prior.scale)()
        estimate = plug_and_play(prior, model_for(prior, prepared), _STEPS, raw=prepared.coils is not None)
        self._model = estimate.model.compressed(estimate.image)
        # A difference of two runs must come from the feature alone, so both take the final maps from their start.
        is_fixed = prepared.coils is None and self._model is estimate.model
        self._image = estimate.image if is_fixed else plug_and_play(prior, self._model, _STEPS).image
        self._ridge = prior.ridge(estimate.noise / estimate.peak)[:, None]
        self._display = prepared.display(estimate.model, blurred(estimate.image, _PHASE_BLUR))
        spec = scan.operator
        self._window = spec.result_window
        self._unit = float(prepared.unit) * (abs(scan.gain or 1) / spec.pixel_length if spec.pixel_length else 1)
        self.mean = self._shown(prepared.display(estimate.model, estimate.image).centre)
        """(C, H, W), which is near the result's."""
        self.pull = self._pulled(self._model.backprojection - self._model.gram(self._image))
        """(C, H, W): (AᴴA + ρ)⁻¹ Aᴴ(y − A x̂), which the prior took out of the estimate x̂, against the data."""

    @torch.no_grad()
    def planted(self, feature: np.ndarray, channel: int) -> Response:
        """The response to adding `feature` (H, W) to one channel of the object."""
        added = torch.zeros_like(self._display.centre)
        added[0, channel, self._window, self._window] = torch.from_numpy(feature / self._unit).to(added)
        if (slope := self._display.slope) is None:
            added = added.to(self._image)
        else:
            added = added * slope / slope.abs().square().sum(1, keepdim=True).clamp(min=1e-30)
        model = replace(self._model, data=self._model.data + self._model.forward(added))
        change = plug_and_play(self._prior, model, _STEPS).image - self._image
        pull = self._pulled(model.gram(added - change))
        return Response(self._shown(self._display.change(change))[channel], pull[channel])

    def _pulled(self, residual: Tensor) -> np.ndarray:
        return self._shown(self._display.change(self._model.solve(residual, self._ridge)))

    def _shown(self, images: Tensor) -> np.ndarray:
        return self._unit * images[0, :, self._window, self._window].double().numpy()
