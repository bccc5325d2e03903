"""A whole training run for the prior of any size, from nothing or from another such prior."""

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from statistics import median

import numpy as np
import torch
from torch import Tensor

from injflow.core.architecture import Constants, GridArchitecture
from injflow.core.arrays import derived_seed
from injflow.core.errors import InputError
from injflow.core.settings import TrainSettings
from injflow.model.grid.prior import GridPrior
from injflow.training.data import validation_mask
from injflow.training.grid.phases import plan
from injflow.training.grid.problems import (
    Mixture,
    Problem,
    Source,
    patches_in_a_batch,
    random_draft,
    random_problem,
    simulator,
)
from injflow.training.grid.scenes import Example
from injflow.training.schedule import Checkpoint, Save, Schedule

log = logging.getLogger(__name__)

_MANY_IMAGES = 500
"""With fewer, a set is varied and turned every way, since a network would otherwise learn it by heart. Not tuned."""
_MOST_VALIDATION_BATCHES, _VALIDATION_BATCHES_PER_MINUTE = 24, 2
"""As many as take a few percent of the time budget."""


def train_grid_prior(
    images: Sequence[Tensor],
    subjects: np.ndarray | None,
    settings: TrainSettings,
    device: torch.device,
    start: GridPrior | None = None,
    resume: Checkpoint | None = None,
    save: Save | None = None,
) -> GridPrior:
    """Fit a prior to real or complex images (C, H, W) of any sizes, going on from `start` if it is given.

    Each phase ends on its best weights on validation images, which may be those that it began with.
    """
    schedule = Schedule(settings.minutes, settings.seed, resume, save)
    training, validation = split(images, subjects, settings.validation_fraction, settings.seed)
    few = len(training) < _MANY_IMAGES
    real = not training[0].image.is_complex()
    mixture = Mixture(varied=0.5 if few else 0.05, real=0.8 if real else 0.1, mri=0.6, any_pose=few, lesions=0.15)
    shape = Counter(tuple(image.shape) for image in images).most_common(1)[0][0]
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.no_grad():
        torch.manual_seed(settings.seed)
        prior = GridPrior(GridArchitecture(real_images=real), shape) if start is None else copy.deepcopy(start)
        # Both networks are trained here, so an older prior needs its corrections no longer.
        current = {"any_pose": few, "constants": Constants(), "corrections": None, "replaces": []}
        prior.architecture = prior.architecture.model_copy(update=current)
        prior.image_shape = shape
        prior.to(device, torch.float32)
        prior.scale.fill_(median(example.peak for example in training[:256]))
        log.info(
            "%s a prior of any size on %d images, and validating on %d, on %s.",
            *("Training" if start is None else "Fine-tuning", len(training), len(validation), device),
        )
        plain = replace(mixture, varied=0, lesions=0)
        held_out = fixed_problems(partial(random_problem, validation, plain, device), settings.minutes)
        counts = settings.steps
        steps = [None] * 3 if counts is None else [counts.manifold, counts.residual, counts.density]
        batch = patches_in_a_batch(device)
        rate = learning_rate(settings.minutes, trained=start is not None)
        source = simulator(partial(random_draft, training, mixture, batch), device)
        report = schedule.run(prior, plan(prior, source, held_out, rate, steps, batch))
    prior.report = {
        "training_images": len(training),
        "validation_images": len(validation),
        "fine_tuned": start is not None,
        **report,
        **({"credit": start.report["credit"]} if start is not None and "credit" in start.report else {}),
        "settings": settings.model_dump(mode="json"),
    }
    return prior


def learning_rate(minutes: float, trained: bool) -> float:
    """The soft projection's first rate. It is halved for weights that are `trained` already.

    A short run needs a high rate to get far enough. A long one is limited by its gradients' noise, so beyond three
    minutes the rate falls as the cube root of the budget.
    """
    return 2.5e-3 * min(1, 3 / minutes) ** (1 / 3) / (1 + trained)


def split(
    images: Sequence[Tensor], subjects: np.ndarray | None, fraction: float, seed: int
) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and to validate on."""
    if not any(image.any() for image in images):
        raise InputError("all the images are blank, so there is nothing to learn.")
    held = validation_mask(len(images), subjects, fraction, seed)
    training, validation = (examples_of(list(compress(images, rows))) for rows in (~held, held))
    return training, validation


def examples_of(images: Sequence[Tensor]) -> list[Example]:
    """The examples in images (C, H, W). Two channels are one complex image. Otherwise each channel is an example."""
    planes = (torch.complex(*image)[None] if len(image) == 2 else image for image in images)
    return [Example(plane) for image in planes for plane in image]


def fixed_problems(source: Source, minutes: float) -> list[Problem]:
    """Validation's problems, which are the same in every run with that budget."""
    with torch.random.fork_rng([]):
        torch.manual_seed(derived_seed("validation"))
        count = min(_MOST_VALIDATION_BATCHES, round(_VALIDATION_BATCHES_PER_MINUTE * minutes))
        return [source() for _ in range(max(1, count))]
