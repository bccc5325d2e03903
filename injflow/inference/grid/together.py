"""A slab's joint estimate, and which of its images are better for it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from injflow.core import progress
from injflow.core.settings import ReconstructSettings
from injflow.core.slabs import Slab
from injflow.core.tensors import flat
from injflow.inference.grid import held_back
from injflow.inference.grid.checked import Checked
from injflow.inference.grid.coupling import Series, Volume
from injflow.inference.joint_noise import JointNoise
from injflow.inference.prepared import PreparedScans
from injflow.model.grid.frame import blurred
from injflow.model.grid.prior import GridPrior

_BLURS, _LEAST_LIKENESS = (2.0, 5.0), 0.5
"""Between these blurs, the naive images of neighbouring planes of validation brains correlated by over 0.8, and those
of different people by about 0.3."""
_BY_CHANCE = 2.0
"""In standard errors. An image whose held-back errors grow by more than this is solved alone."""


@dataclass(frozen=True)
class Together:
    """The `checked` estimate of a slab, and whether each image is `better` with it than alone (B,)."""

    checked: Checked
    better: np.ndarray

    @classmethod
    def of(cls, prior: GridPrior, scans: PreparedScans, slab: Slab, settings: ReconstructSettings) -> Self:
        """The held-back measurements decide: they are predicted with the images together, and with each alone."""
        coupling = (Volume if slab.volume else Series)(scans.unit, scans.model.real)
        checked = Checked.of(prior, scans, settings.model_copy(update={"self_check": True}), coupling)
        joint = JointNoise.of(checked.estimate.image, scans.seeds, slab.first, settings.seed)
        checked = replace(checked, scans=replace(scans, joint=joint))
        estimate, held = checked.estimate, checked.held
        if held is None:
            return cls(checked, np.zeros(len(scans.rows), bool))
        progress.stage("checking itself")
        alone = held_back.predicted_alone(prior, estimate, held.entries)
        data = estimate.model.data * held.entries
        growth = flat(data - held.prediction).square() - flat(data - alone).square()
        better = _is_better(growth / estimate.noise[:, None].square(), slab.kept_places)
        better &= estimate.settled(scans.display(estimate.model, estimate.image))
        # The instrument's tests have their thresholds from single images, and a correction is judged against one.
        held = replace(held, prediction=alone) if settings.self_check else None
        return cls(replace(checked, held=held), better.numpy(force=True))


def are_alike(images: Tensor) -> bool:
    """Whether most neighbours among naive images (B, C, H, W) show the same outlines. It spares a hopeless trial."""
    images = images / images.abs().max().clamp(min=1e-30)
    outlines = (blurred(images, _BLURS[0]) - blurred(images, _BLURS[1])).real.flatten(1)
    return bool(torch.cosine_similarity(outlines[1:], outlines[:-1]).median() > _LEAST_LIKENESS)


def _is_better(growth: Tensor, kept: range) -> Tensor:
    """By the `growth` (B, M) of each squared error: the `kept` must gain as a whole, and the image not lose."""
    total = growth.sum(1)
    return (total < _BY_CHANCE * growth.norm(dim=1)) & (total[kept.start : kept.stop].nansum() < 0)
