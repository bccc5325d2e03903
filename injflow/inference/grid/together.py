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
from injflow.inference.grid.checked import Checked, iteration_for
from injflow.inference.grid.coupling import Series, Volume
from injflow.inference.grid.estimate import FIRST_STEPS
from injflow.inference.joint_noise import JointNoise
from injflow.inference.prepared import PreparedScans
from injflow.inference.work import joint_steps
from injflow.model.grid.frame import blurred
from injflow.model.grid.prior import GridPrior

_BLURS, _LEAST_LIKENESS = (2.0, 5.0), 0.5
"""Between these blurs, the naive images of neighbouring planes of validation brains correlated by over 0.8, and those
of different people by about 0.3."""
_BY_CHANCE = 2.0
"""In standard errors. An image whose held-back errors grow by more than this is solved alone."""


@dataclass(frozen=True)
class Together:
    """Whether each image of a slab is `better` (B,) with the joint estimate, which is left unfinished if none is.

    `joint` makes the draws joint either way.
    """

    checked: Checked | None
    better: np.ndarray
    joint: JointNoise

    @classmethod
    def of(cls, prior: GridPrior, scans: PreparedScans, slab: Slab, settings: ReconstructSettings) -> Self:
        """The held-back measurements decide: they are predicted with the images together, and with each alone."""
        iteration = iteration_for(prior, scans, (Volume if slab.volume else Series)(scans.unit, scans.model.real))
        entries = held_back.choose(scans)
        early = iteration.without(entries)
        single = iteration_for(prior, scans)
        single_image = single.without(entries).image
        alone = single.model.weighted(entries).forward(single_image)
        held_model = iteration.model.weighted(entries)
        data = held_model.data
        growth = flat(data - held_model.forward(early.image)).square() - flat(data - alone).square()
        better = _is_better(growth / early.noise[:, None].square(), slab.kept_places)
        if not better.any():
            progress.expect(len(better) * (2 * FIRST_STEPS - joint_steps(settings)))
            joint = JointNoise.of(early.image, scans.seeds, slab.first, settings.seed)
            return cls(None, better.numpy(force=True), joint)

        estimate = iteration.finished(settings.steps)
        better &= estimate.settled(scans.display(estimate.model, estimate.image))
        held = held_back.check(prior, entries, early, iteration.model) if settings.self_check else None
        # The instrument's tests have their thresholds from single images, and a correction is judged against one.
        held = held and replace(held, prediction=alone)
        joint = JointNoise.of(estimate.image, scans.seeds, slab.first, settings.seed)
        return cls(Checked(replace(scans, joint=joint), estimate, held), better.numpy(force=True), joint)


def are_alike(images: Tensor) -> bool:
    """Whether most neighbours among naive images (B, C, H, W) show the same outlines. It spares a hopeless trial."""
    images = images / images.abs().max().clamp(min=1e-30)
    outlines = (blurred(images, _BLURS[0]) - blurred(images, _BLURS[1])).real.flatten(1)
    return bool(torch.cosine_similarity(outlines[1:], outlines[:-1]).median() > _LEAST_LIKENESS)


def _is_better(growth: Tensor, kept: range) -> Tensor:
    """By the `growth` (B, M) of each squared error: the `kept` must gain as a whole, and the image not lose."""
    total = growth.sum(1)
    return (total < _BY_CHANCE * growth.norm(dim=1)) & (total[kept.start : kept.stop].nansum() < 0)
