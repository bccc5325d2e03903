"""What each phase of training fits: the soft projection, the spread about its estimates, and the flow's density."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from injflow.core.tensors import per_scan
from injflow.inference.grid.estimate import CHAIN, Estimate, plug_and_play
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.iteration import State, advance, pose_at
from injflow.model.grid.prior import GridPrior
from injflow.training.grid import density
from injflow.training.grid.chance import one_of
from injflow.training.grid.problems import Problem, Source
from injflow.training.grid.scores import draw_score
from injflow.training.loop import ENDLESS, Objective
from injflow.training.schedule import Phase

T = TypeVar("T")

_SHARES = 0.7, 0.2, 0.1
"""Of the time, for the three phases. Round numbers, not tuned."""
_UNROLLED_STEPS = 3
"""Steps that one gradient goes back through, in truncated backpropagation."""
_LIFETIMES = (12, 16, 24, 28, 28, 36)
"""The steps that a simulated scan is followed for. The long ones teach the iteration to stay where it has settled."""
_RUNNING = 24
"""Problems that are under way at once, so that consecutive gradients come from different ones."""
_RECENT = 256
"""Problems that the later phases pick from on a CPU. An accelerator's are far larger, so it keeps `_RUNNING`."""
_DIVERGED = 2.0
"""The mean magnitude, as a multiple of the image's peak, at which an iteration has diverged."""
_VALIDATION_STEPS = 14
"""Plug-and-play steps in each reconstruction for validation."""
_FLOOR = 0.004
"""An error below this share of the peak earns little more, so that empty patches do not rule the loss."""
_REUSES = 6
"""The spread's steps for each new estimate, which costs several of them."""


def plan(
    prior: GridPrior,
    source: Source,
    held_out: Sequence[Problem],
    rate: float,
    steps: Sequence[int | None],
    batch: int | None = None,
) -> list[Phase]:
    """The three phases. `rate` is the soft projection's learning rate, and `steps` has a count or None for each.

    With fewer entries in `steps`, the later phases are left out. `batch` is the size of the source's problems, if it
    is not that of those that are held out.
    """
    batch = batch or len(held_out[0].truth)
    objectives = {
        "projection": partial(_projection, prior, source, held_out, batch, rate),
        "spread": partial(_spread, prior, source, held_out, batch),
        "density": partial(density.objective, prior, _ReplayBuffer(source, 3, prior.device), held_out, batch),
    }
    phases = zip(objectives.items(), _SHARES, steps, strict=False)
    return [Phase(name, share, count, objective) for (name, objective), share, count in phases]


def log_error(estimates: Tensor, truth: Tensor) -> Tensor:
    """The mean over images of log(MSE + floor²). The MSE averages that of the complex values and the magnitudes."""
    magnitude = (torch.view_as_real(estimates).square().sum(-1) + 1e-8).sqrt()
    errors = torch.view_as_real(estimates - truth).square().sum(-1) + (magnitude - truth.abs()).square()
    return (errors.flatten(1).mean(1) / 2 + _FLOOR**2).log().mean()


def validation_error(prior: GridPrior, problems: Sequence[Problem]) -> float:
    """The mean `log_error` of the problems' finished reconstructions."""
    errors = (log_error(_reconstruct(prior, problem).image, problem.truth) for problem in problems)
    return sum(map(float, errors)) / len(problems)


@dataclass
class _Running:
    """A problem that is partly solved, and is dropped after `lifetime` steps."""

    problem: Problem
    state: State
    lifetime: int

    def goes_on(self) -> bool:
        """Whether to take more steps on this problem. On a CPU, a batch that has diverged is dropped.

        To ask an accelerator would mean waiting for it. There, each scan that has diverged restarts from its truth.
        """
        state = self.state
        if state.step >= self.lifetime:
            return False
        if state.estimate.device.type == "cpu":
            return bool(state.estimate.abs().mean() < _DIVERGED)
        stable = per_scan(state.estimate.abs().flatten(1).mean(1) < _DIVERGED, state.estimate)
        self.state = replace(
            state, estimate=state.estimate.where(stable, self.problem.truth), move=state.move.where(stable, 0)
        )
        return True


def _projection(prior: GridPrior, source: Source, held_out: Sequence[Problem], batch: int, rate: float) -> Objective:
    """The network is trained on the states that the iteration itself reaches, a few steps at a time."""
    running: dict[int, _Running] = {}
    replayed = prior.for_training()

    def loss(_: Tensor) -> Tensor:
        slot = one_of(range(min(_RUNNING, 2 + len(running))))
        scan = running.get(slot)
        if scan is None or not scan.goes_on():
            problem = source()
            scan = running[slot] = _Running(problem, State.start(problem.model), one_of(_LIFETIMES))
        state = scan.state
        model = scan.problem.model
        for _step in range(_UNROLLED_STEPS if state.step else _UNROLLED_STEPS + one_of([-1, 0, 1])):
            pose = pose_at(one_of(range(64)), prior.architecture.any_pose)
            state = advance(replayed, model, state, pose, torch.ones_like(model.noise))
        scan.state = state.detached()
        return log_error(state.estimate, scan.problem.truth)

    fitted = nn.ModuleList([prior.transform, prior.gates, prior.ridge])
    validate = partial(validation_error, prior, held_out)
    return Objective(fitted, loss, validate, ENDLESS, batch, rate, prior.gates.kernels())


class _ReplayBuffer(Generic[T]):
    """A replay buffer. Each call returns one of the latest results of `make`, which runs once in `period` calls."""

    def __init__(self, make: Callable[[], T], period: int, device: torch.device) -> None:
        self._make = make
        self._period = period
        self._count = 0
        self._kept: deque[T] = deque(maxlen=_RECENT if device.type == "cpu" else _RUNNING)

    def __call__(self) -> T:
        if self._count % self._period == 0:
            self._kept.append(self._make())
        self._count += 1
        return one_of(self._kept)


def _spread(prior: GridPrior, source: Source, held_out: Sequence[Problem], batch: int) -> Objective:
    """The draws are scored against the true errors of finished estimates, through the solver that makes them."""
    quick = prior.for_inference()

    def solved(problem: Problem) -> tuple[Estimate, Tensor, Tensor]:
        estimate = _reconstruct(quick, problem, CHAIN)
        return estimate, estimate.inferred(), problem.truth - estimate.image

    recent = _ReplayBuffer(lambda: solved(source()), _REUSES, prior.device)
    validation = [solved(problem) for problem in held_out]

    def score(estimate: Estimate, inferred: Tensor, error: Tensor, seed: int) -> Tensor:
        gaussian = LocalGaussian.about(prior, estimate, inferred)
        # With the same shift in every draw, the network would learn to undo it.
        shift = gaussian.shifts[seed % len(gaussian.shifts)]
        [draw] = replace(gaussian, shifts=(shift,)).deviations(_seeds(seed, error), 1)
        return draw_score(draw, error, estimate)

    def loss(_: Tensor) -> Tensor:
        return score(*recent(), one_of(range(2**31)))

    def validate() -> float:
        return float(torch.stack([score(*case, seed) for seed, case in enumerate(validation)]).mean())

    return Objective(prior.spread, loss, validate, ENDLESS, batch, 1e-3, prior.spread.kernels())


def _seeds(seed: int, images: Tensor) -> Tensor:
    """A seed for each image. They are 16 apart, since a draw also uses the few that follow its seed."""
    return seed + 16 * torch.arange(len(images), device=images.device)


def _reconstruct(prior: GridPrior, problem: Problem, steps: int = _VALIDATION_STEPS) -> Estimate:
    with torch.no_grad():
        return plug_and_play(prior, problem.model, steps)
