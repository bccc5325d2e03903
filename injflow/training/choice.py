"""Which kind of prior to train, and the guide that goes with each kind."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from injflow.core.architecture import LARGE_PIXELS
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

_LONGEST_SIDE, _FEWEST_IMAGES = 128, 256
"""The fixed-size prior has been measured up to this side. With fewer images its manifold has under 16 dimensions."""
_ONE_POSE = 0.15
"""The share of the pixels' variance that the mean image explains, above which a set has one pose."""
_SAMPLED = 256


def wants_grid(settings: TrainSettings, images: Tensor | None) -> bool:
    """Whether to train the prior of any size. `images` is (B, C, H, W), or None for a set of mixed sizes."""
    if settings.names_grid or settings.names_fixed_size:
        return settings.names_grid
    if images is None:
        return True
    if images.shape[1] > 1 or images[0].numel() <= LARGE_PIXELS:
        return False
    sample = images[:: max(1, len(images) // _SAMPLED)].double()
    one_pose = sample.mean(0).var() > _ONE_POSE * sample.var()
    return not (one_pose and len(images) >= _FEWEST_IMAGES and max(images.shape[2:]) <= _LONGEST_SIDE)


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
