"""A whole training run, within its budget."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from injflow.arrays import derived_seed
from injflow.errors import dimensions
from injflow.model.prior import Prior
from injflow.presets import choose_architecture
from injflow.settings import TrainSettings
from injflow.training.data import channel_units, hard_bounds, resize, validation_mask
from injflow.training.loop import PhaseState, fit
from injflow.training.phases import Phase, plan
from injflow.training.split import Split, code_count

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 3.0
_SHARE_OF_TIME_TO_ENCODE = 0.04
_FEW_STEPS = 30
_MINOR_SHARE = 0.05
_FARTHEST_SAMPLE = 5.0


@dataclass
class Checkpoint:
    """All that a run needs to go on from where it was."""

    phase: int = 0
    seconds: float = 0.0
    state: PhaseState = field(default_factory=PhaseState)
    weights: dict[str, Tensor] = field(default_factory=dict)
    finished: dict[str, Any] = field(default_factory=dict)


def train_prior(
    images: Tensor,
    subjects: np.ndarray | None,
    settings: TrainSettings,
    device: torch.device,
    resume: Checkpoint | None = None,
    save: Callable[[Checkpoint], None] = lambda checkpoint: None,
) -> Prior:
    """Fit a prior to float32 images (B, C, H, W). `save` is offered a checkpoint after each validation."""
    run = resume or Checkpoint()
    began = time.monotonic() - run.seconds
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.no_grad():
        prior, data, report = _prepare(images, subjects, settings, device)
        phases = plan(prior, settings)
        if run.weights:
            prior.load_state_dict(run.weights)
            log.info("Resuming the %s phase at step %d.", phases[run.phase].name, run.state.step)
        while run.phase < len(phases):
            _run_phase(phases, prior, data, settings, run, began, save)
        if not settings.keep_training_codes:
            torch.manual_seed(settings.seed)
            # A flow's rare far-flung samples would distort the codes' spread, which inference relies on.
            centre, reach = prior.codes.mean(0), _FARTHEST_SAMPLE * prior.code_spread
            prior.codes.copy_(prior.flow.density(torch.randn_like(prior.codes)).clamp(centre - reach, centre + reach))
    prior.report = report | {
        "settings": settings.model_dump(mode="json"),
        "phases": run.finished,
        "seconds": round(time.monotonic() - began, 1),
    }
    return prior.requires_grad_(False).eval()


def _prepare(
    images: Tensor, subjects: np.ndarray | None, settings: TrainSettings, device: torch.device
) -> tuple[Prior, Split, dict[str, Any]]:
    held_out = torch.from_numpy(validation_mask(len(images), subjects, settings.validation_fraction, settings.seed))
    bounds = hard_bounds(images)
    images = resize(images, settings.size)
    offset, scale = channel_units(images)
    torch.manual_seed(settings.seed)
    kept = (~held_out).nonzero()[:, 0]
    training, validation = images[kept[torch.randperm(len(kept))]], images[held_out]
    seconds = _SHARE_OF_TIME_TO_ENCODE * 60 * settings.minutes if settings.steps is None else math.inf
    data = Split(training.sub_(offset).div_(scale).to(device), validation.sub_(offset).div_(scale).to(device), seconds)

    shape = tuple(images.shape[1:])
    prior = Prior(choose_architecture(settings, shape, len(training)), shape, code_count(training))
    prior.flow.offset.copy_(offset)
    prior.flow.scale.copy_(scale)
    prior.bounds.copy_(torch.tensor(bounds))
    prior.residual.floor.copy_((bounds[0] - offset) / scale)
    log.info(
        "Training on %d images of %s and validating on %d, with %d latent dimensions, on %s.",
        *(len(training), dimensions(shape), len(validation), prior.flow.latent_dim, device),
    )
    return prior.to(device), data, {"training_images": len(training), "validation_images": len(validation)}


def _run_phase(
    phases: list[Phase],
    prior: Prior,
    data: Split,
    settings: TrainSettings,
    run: Checkpoint,
    began: float,
    save: Callable[[Checkpoint], None],
) -> None:
    phase = phases[run.phase]
    seed, state = f"{settings.seed} {phase.name}", run.state
    if not state.history:
        torch.manual_seed(derived_seed(seed))
        phase.start(prior, data)
    objective = phase.objective(prior, data)
    prior.requires_grad_(False)
    objective.module.requires_grad_(True)
    # A phase that stalls leaves its time to those after it.
    now, own = time.monotonic(), phase.share_of_time * (1 - state.done)
    later = sum(other.share_of_time for other in phases[run.phase + 1 :])
    deadline = now + (began + 60 * settings.minutes - now) * own / max(own + later, 1e-9)
    reported = 0.0
    for _ in fit(objective, state, seed, phase.steps, deadline):
        run.seconds, run.weights = time.monotonic() - began, prior.state_dict()
        save(run)
        if run.seconds - reported >= _SECONDS_BETWEEN_REPORTS:
            reported = run.seconds
            log.info("%s %3.0f%%, step %d, validation loss %.4f", phase.name, 100 * state.done, *state.history[-1])
    phase.finish(prior, data)
    ending = "stopped improving" if state.done < 1 else "done"
    log.info("%s %s after %d steps, best validation loss %.4f", phase.name, ending, state.step, state.best_loss)
    if phase.steps is None and phase.share_of_time > _MINOR_SHARE and state.step < _FEW_STEPS:
        log.warning("The %s phase had time for only %d steps. Give training more minutes.", phase.name, state.step)
    run.finished[phase.name] = {"steps": state.step, "first_loss": state.history[0][1], "best_loss": state.best_loss}
    run.phase, run.state = run.phase + 1, PhaseState()
