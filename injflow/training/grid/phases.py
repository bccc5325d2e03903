"""What each phase of training fits: the soft projection, the spread about its estimates, and the code's density."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from injflow.core.tensors import per_scan
from injflow.inference.grid.estimate import Estimate, plug_and_play
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.iteration import State, advance, pose_at
from injflow.model.flow import InjectiveFlow
from injflow.model.grid.prior import GridPrior
from injflow.training.grid.chance import one_of
from injflow.training.grid.problems import Problem, Source
from injflow.training.loop import Objective
from injflow.training.schedule import Phase

T = TypeVar("T")

_SHARES = 0.87, 0.11, 0.02
"""Of the time, for the three phases. Round numbers, not tuned."""
_WINDOW = 3
"""Steps that one gradient goes back through. In three minutes of training, two and four did equally well."""
_LIVES = (8, 12, 12, 16, 16, 28)
"""The steps that a simulated scan is followed for. The long lives teach the iteration to stay where it has settled."""
_RUNNING = 24
"""Scans that are under way at once, so that consecutive gradients come from different ones."""
_RECENT = 256
"""Problems that the later phases pick from on a CPU. An accelerator's are far larger, so it keeps `_RUNNING`."""
_DIVERGED = 2.0
"""The mean magnitude, in peaks, at which an iteration has gone astray."""
_STEPS = 14
"""Of a reconstruction, for validation and for the spread."""
_FLOOR = 0.004
"""An error below this share of the peak earns little more, so that empty patches do not rule the loss."""
_BAND_WEIGHTS, _LEAST_SHARE = (1.0, 0.5, 0.3, 0.2, 0.5), 0.3
_OUTLIER = 25.0
"""The most that one coefficient's squared error counts for, in variances."""
_ENDLESS = 2**40
"""Simulated scans never repeat, so the loop need not validate after each pass over the images."""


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
        "density": partial(_density, prior, source, held_out, batch),
    }
    phases = zip(objectives.items(), _SHARES, steps, strict=False)
    return [Phase(name, share, count, objective) for (name, objective), share, count in phases]


def log_error(estimates: Tensor, truth: Tensor) -> Tensor:
    """The mean over images of the logarithm of the squared error, half of the values and half of their magnitudes."""
    magnitude = (torch.view_as_real(estimates).square().sum(-1) + 1e-8).sqrt()
    errors = torch.view_as_real(estimates - truth).square().sum(-1) + (magnitude - truth.abs()).square()
    return (errors.flatten(1).mean(1) / 2 + _FLOOR**2).log().mean()


def validation_error(prior: GridPrior, problems: Sequence[Problem]) -> float:
    """`log_error` of whole reconstructions."""
    return sum(float(log_error(_solved(prior, each).image, each.truth)) for each in problems) / len(problems)


@dataclass
class _Running:
    problem: Problem
    state: State
    life: int

    def goes_on(self) -> bool:
        """Whether the scans are worth more steps. On a CPU, a batch that has gone astray is not.

        An accelerator is not waited for. Those of its scans that have gone astray take up again from their truth.
        """
        state = self.state
        if state.step >= self.life:
            return False
        if state.estimate.device.type == "cpu":
            return bool(state.estimate.abs().mean() < _DIVERGED)
        sound = per_scan(state.estimate.abs().flatten(1).mean(1) < _DIVERGED, state.estimate)
        self.state = replace(
            state, estimate=state.estimate.where(sound, self.problem.truth), move=state.move.where(sound, 0)
        )
        return True


def _projection(prior: GridPrior, source: Source, held_out: Sequence[Problem], batch: int, rate: float) -> Objective:
    """The network is trained on the states that the iteration itself reaches, a few steps at a time."""
    running: dict[int, _Running] = {}

    def loss(_: Tensor) -> Tensor:
        slot = one_of(range(min(_RUNNING, 2 + len(running))))
        scan = running.get(slot)
        if scan is None or not scan.goes_on():
            problem = source()
            scan = running[slot] = _Running(problem, State.start(problem.model), one_of(_LIVES))
        state, model = scan.state, scan.problem.model
        for _step in range(_WINDOW if state.step else _WINDOW + one_of([-1, 0, 1])):
            pose = pose_at(one_of(range(64)), prior.architecture.any_pose)
            state = advance(prior, model, state, pose, torch.ones_like(model.noise))
        scan.state = state.detached()
        return log_error(state.estimate, scan.problem.truth)

    fitted, validate = nn.ModuleList([prior.transform, prior.gates]), partial(validation_error, prior, held_out)
    return Objective(fitted, loss, validate, _ENDLESS, batch, rate, prior.gates.kernels())


class _Recent(Generic[T]):
    """Gives one of the latest things that `make` made, and makes a new one at every few calls."""

    def __init__(self, make: Callable[[], T], calls: int, device: torch.device) -> None:
        self._make, self._calls, self._count = make, calls, 0
        self._kept: deque[T] = deque(maxlen=_RECENT if device.type == "cpu" else _RUNNING)

    def __call__(self) -> T:
        if self._count % self._calls == 0:
            self._kept.append(self._make())
        self._count += 1
        return one_of(self._kept)


def _spread(prior: GridPrior, source: Source, held_out: Sequence[Problem], batch: int) -> Objective:
    """Maximum likelihood of the estimates' true errors under the posterior's Gaussian.

    The gradient for a coefficient's log s is (E d² − its true d²)/s², where E is over the posterior. One draw gives it.
    """

    def finished(problem: Problem) -> tuple[Estimate, Tensor, Tensor]:
        found = _solved(prior, problem)
        return found, found.inferred(), problem.truth - found.image

    recent, checks = _Recent(lambda: finished(source()), 4, prior.device), [finished(problem) for problem in held_out]

    def loss(_: Tensor) -> Tensor:
        found, inferred, error = recent()
        posterior = LocalGaussian.about(prior, found, inferred)
        with torch.no_grad():
            draw = posterior.deviations(_seeds(one_of(range(2**31)), error), 1)[0]
            true, drawn = ([*posterior.bands(x), posterior.share_in(x)] for x in (error, draw))
        assert posterior.share is not None
        # κ's gradient is taken as a band's, and a floor keeps it calm where there is nothing to multiply.
        scales, terms = [*posterior.scales, (posterior.share.square() + _LEAST_SHARE**2).sqrt()], []
        for weight, scale, actual, expected in zip(_BAND_WEIGHTS, scales, true, drawn, strict=True):
            excess = ((actual.square() - expected.square()) / scale.detach().square()).clamp(-_OUTLIER, _OUTLIER)
            terms.append(-weight * (excess * scale.log()).mean())
        return torch.stack(terms).sum()

    def validate() -> float:
        """The logarithm of the continuous ranked probability score of the pixels, from two draws."""
        scores = []
        for found, inferred, error in checks:
            posterior = LocalGaussian.about(prior, found, inferred)
            first, second = (posterior.deviations(_seeds(seed, error), 1)[0] for seed in (0, 8))
            misses = (first - error).abs() + (second - error).abs() - (first - second).abs()
            scores.append(misses.flatten(1).mean(1).div(2).log().mean())
        return float(torch.stack(scores).mean())

    return Objective(prior.spread, loss, validate, _ENDLESS, batch, 1e-3, prior.spread.kernels())


def _density(prior: GridPrior, source: Source, held_out: Sequence[Problem], batch: int) -> Objective:
    """Maximum likelihood of the codes. A little noise keeps an empty background from having infinite density."""

    @cache
    def flow_for(shape: tuple[int, ...]) -> InjectiveFlow:
        return prior.flow_for(shape, prior.scale.new_ones(()))

    def surprise(problem: Problem, noise: Tensor) -> Tensor:
        images = problem.truth.real if problem.model.real else problem.truth.abs()
        flow = flow_for(tuple(images.shape[1:]))
        codes = flow.encode(images + _FLOOR * 4 * noise.to(images))
        return -flow.code_log_prob(codes).mean() / flow.latent_dim

    def loss(_: Tensor) -> Tensor:
        problem = recent()
        return surprise(problem, torch.randn(problem.truth.shape, device=prior.device))

    def validate() -> float:
        noises = (torch.randn(each.truth.shape, generator=torch.Generator().manual_seed(0)) for each in held_out)
        return float(torch.stack(list(map(surprise, held_out, noises))).mean())

    recent = _Recent(source, 3, prior.device)
    return Objective(prior.density, loss, validate, _ENDLESS, batch, 3e-3)


def _seeds(seed: int, images: Tensor) -> Tensor:
    """One for each image, far enough apart for a draw's own."""
    return seed + 16 * torch.arange(len(images), device=images.device)


def _solved(prior: GridPrior, problem: Problem) -> Estimate:
    with torch.no_grad():
        return plug_and_play(prior, problem.model, _STEPS)
