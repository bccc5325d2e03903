"""Which kind of prior to train, and the guide that goes with each kind."""

import math
from collections.abc import Iterable

import numpy as np
from torch import Tensor

from injflow.core.architecture import LARGE_PIXELS
from injflow.core.arrays import Shape
from injflow.core.errors import InputError, SizeMismatch
from injflow.core.settings import AdaptSettings, TrainSettings
from injflow.evaluation.rehearsal import Rehearsal
from injflow.inference.fixed_size.checks import protocol_of
from injflow.inference.guide import AnyGuide
from injflow.model.grid.prior import GridPrior
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch
from injflow.training.adaptation import train_guide
from injflow.training.grid.adaptation import train_grid_guide
from injflow.training.schedule import Checkpoint, Save


def with_start(settings: TrainSettings, shape: Shape | None) -> TrainSettings:
    """The settings for images of that shape (C, H, W), or of mixed sizes for None.

    Where they name no kind of prior, large images fine-tune the built-in one. The result's `names_grid` is final.
    """
    if settings.names_grid or settings.names_fixed_size or (shape is not None and math.prod(shape) <= LARGE_PIXELS):
        return settings
    return settings.model_copy(update={"start": "builtin"})


def starting_prior(prior: Prior | GridPrior) -> GridPrior:
    """The prior to fine-tune, which must be of the kind that can be."""
    if not isinstance(prior, GridPrior):
        raise InputError("this prior is bound to one size, and cannot be fine-tuned. Start from builtin.")
    return prior


def guide_for(
    prior: Prior | GridPrior,
    images: Tensor,
    subjects: np.ndarray | None,
    like: Iterable[ScanBatch],
    settings: AdaptSettings,
    resume: Checkpoint | None = None,
    save: Save | None = None,
) -> AnyGuide:
    """Train a guide for the protocol of the scans `like`, on images (B, C, H, W)."""
    if isinstance(prior, GridPrior):
        return train_grid_guide(images.unbind(), subjects, Rehearsal.of(prior, like), settings, resume, save)
    if images.shape[1:] != prior.image_shape:
        raise SizeMismatch(tuple(images.shape[1:]), prior.image_shape)
    return train_guide(images, subjects, prior, *protocol_of(prior, like), settings, resume, save)
