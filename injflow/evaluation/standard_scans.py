"""A prior's scores on one standard task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings, SimulateSettings
from injflow.evaluation.trials import accuracy
from injflow.inference.reconstruct import reconstruct
from injflow.model.grid.prior import GridPrior
from injflow.model.prior import Prior
from injflow.physics.simulation import simulate

_PIXELS, _MOST_IMAGES = 2**18, 16
"""They bound the time, to about a quarter of a minute."""
_NOISE = 0.01
"""As a share of an image's brightest value."""
_SETTINGS = ReconstructSettings(draws=16)


def reconstruction_scores(prior: Prior | GridPrior, images: Sequence[np.ndarray]) -> dict[str, float]:
    """PSNR, coverage and interval score for the first few images (C, H, W), each in units of its brightest value.

    Images of one or two channels are measured by MRI in a quarter of the columns, and others by random sensing.
    """
    count = min(max(2, _PIXELS // images[0].size), _MOST_IMAGES)

    def trial(image: np.ndarray) -> Iterator[tuple[Tensor, Posterior]]:
        peak = float(np.abs(image).max()) or 1.0
        kind = "mri" if len(image) <= 2 else "structured"
        scans = simulate(image[None], SimulateSettings.model_validate({"operator": kind, "noise_std": _NOISE * peak}))
        posterior = reconstruct(prior, scans.to(prior.device), _SETTINGS)
        truth = torch.from_numpy(image[None]) / peak
        maps = {name: getattr(posterior, name) / peak for name in ("mean", "lower", "upper")}
        yield truth if posterior.phase is None else truth.norm(dim=1, keepdim=True), replace(posterior, **maps)

    scores = [accuracy(trial(image)) for image in images[:count]]
    return {name: round(float(np.mean([score[name] for score in scores])), 4) for name in scores[0]}
