"""Training a guide for the prior of any size: its networks, fine-tuned on one protocol."""

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from injflow.core.settings import AdaptSettings, ReconstructSettings
from injflow.core.tensors import peak_of
from injflow.evaluation.rehearsal import Rehearsal
from injflow.inference.grid.checked import model_for
from injflow.inference.grid.iteration import first_image
from injflow.inference.guide import GridGuide, GuidedGridPrior
from injflow.inference.preparation import Preparation
from injflow.inference.prepared import PreparedScans
from injflow.model.fingerprint import fingerprint
from injflow.model.grid.prior import GridPrior
from injflow.physics.scans import ScanBatch
from injflow.training.adaptation import comparison
from injflow.training.data import validation_mask
from injflow.training.grid.chance import one_of
from injflow.training.grid.phases import plan
from injflow.training.grid.problems import Problem, Source, with_noise
from injflow.training.grid.run import examples_of, fixed_problems, learning_rate
from injflow.training.grid.scenes import Example, cut
from injflow.training.grid.supply import drafted_ahead
from injflow.training.schedule import Checkpoint, Save, Schedule

log = logging.getLogger(__name__)

_PIXELS = 2**14
"""In a batch, about as many as the prior was trained with."""
_PIXELS_ON_ACCELERATORS = 2**18
"""A round number, not tuned."""
_COMPARED_PIXELS = 2**16
"""Bounds the time of the final comparison."""


@torch.no_grad()
def train_grid_guide(
    images: Sequence[Tensor],
    subjects: np.ndarray | None,
    rehearsal: Rehearsal,
    settings: AdaptSettings,
    resume: Checkpoint | None = None,
    save: Save | None = None,
) -> GridGuide:
    """Fit a guide to simulated scans of the images (C, H, W), on the prior's device."""
    schedule = Schedule(settings.minutes, settings.seed, resume, save)
    prior = rehearsal.prior
    # An image of the wrong shape is refused here, before any training.
    for image in {image.shape: image for image in images}.values():
        rehearsal.fitted(image, rehearsal.templates[0])
    held = validation_mask(len(images), subjects, settings.validation_fraction, settings.seed)
    training, validation = (list(compress(images, rows)) for rows in (~held, held))
    log.info("Adapting on %d images, and validating on %d, on %s.", len(training), len(validation), prior.device)
    scans = [(_prepared(template, prior), template.gain is not None) for template in rehearsal.templates]
    adapted = copy.deepcopy(prior)
    adapted.architecture = prior.architecture.model_copy(update={"any_pose": False})
    with torch.random.fork_rng([prior.device] if prior.device.type == "cuda" else []):
        pixels = _PIXELS if prior.device.type == "cpu" else _PIXELS_ON_ACCELERATORS
        source = _source(examples_of(training), scans, pixels, prior.device)
        validation_source = _source(examples_of(validation), scans, _PIXELS, torch.device("cpu"))
        held_out = fixed_problems(validation_source, settings.minutes)
        batch = _batch_size(scans[0][0], pixels)
        rate = learning_rate(settings.minutes, trained=True)
        report = schedule.run(adapted, plan(adapted, source, held_out, rate, [settings.steps] * 2, batch))
    guide = GridGuide(adapted, fingerprint(prior), rehearsal.protocol)
    compared = validation[: max(2, _COMPARED_PIXELS // validation[0].numel())]
    few_draws = ReconstructSettings(draws=16)
    guided, unguided = (
        rehearsal.trials(model, compared, few_draws) for model in (GuidedGridPrior(prior, guide), prior)
    )
    guide.report = {
        "training_images": len(training),
        "validation_images": len(validation),
        **comparison(guided, unguided),
        "settings": settings.model_dump(mode="json"),
        **report,
    }
    return guide


def _prepared(template: ScanBatch, prior: GridPrior) -> PreparedScans:
    [scan] = Preparation(template, prior.scale)()
    return replace(scan, model=model_for(prior, scan))


def _batch_size(scan: PreparedScans, pixels: int) -> int:
    return max(1, pixels // math.prod(scan.model.shape))


def _source(
    examples: Sequence[Example], scans: Sequence[tuple[PreparedScans, bool]], pixels: int, device: torch.device
) -> Source:
    """Batches of whole images, each measured by the operator of one of the `scans`, chosen at random.

    Each scan is paired with whether its gain is known, so that its noise level is in the images' units. `device` is
    that which the drafts are made ahead for.
    """

    def draft() -> tuple[int, Tensor, Tensor]:
        scan, _ = scans[index := one_of(range(len(scans)))]
        (planes, height, width), real = scan.model.shape, scan.model.real
        chosen = [one_of(examples) for _ in range(planes * _batch_size(scan, pixels))]
        truth = torch.stack([cut(example, (height, width), real, any_pose=False) for example in chosen])
        return index, truth.unflatten(0, (-1, planes)), torch.tensor([example.peak for example in chosen[::planes]])

    def problem() -> Problem:
        index, *parts = drafts()
        scan, known_units = scans[index]
        model = scan.model
        truth, peaks = (part.to(model.noise.device, non_blocking=True) for part in parts)
        if not model.real:
            # A second plane is for anatomy that wraps round the field of view, and these images have none.
            truth[:, 1:] = 0
        peaks = peaks / scan.unit if known_units else peak_of(first_image(model)).expand(len(truth))
        return Problem(truth, with_noise(replace(model, data=model.forward(truth)), model.noise / peaks))

    drafts = drafted_ahead(draft, device)
    return problem
