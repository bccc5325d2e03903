"""The optimisation loop that every phase shares: a budget, validation, the best state, and resumption."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from injflow.core.arrays import derived_seed
from injflow.training.optimiser import Muon

# Round numbers, with no recorded tuning.
_WARM_UP = 0.03
"""The share of a phase over which the learning rate rises, before it falls linearly to zero."""
_LEAST_WARM_UP_STEPS = 30
_CHECKS_PER_PHASE = 12
_MIN_STEPS_BETWEEN_CHECKS = 25
_SHARE_OF_TIME_TO_VALIDATE = 0.1
_PATIENCE = 8
"""A phase stops after this many validations without a new best, or a third of all of them if that is more."""
_KERNEL_RATE = 4
"""Muon's learning rate, as a multiple of Adam's."""
_KERNEL_DECAY = 0.02
"""Muon's weight decay."""
ENDLESS = 2**40
"""The `count` of a set that never repeats, so that the loop need not validate after each pass over it."""


@dataclass(frozen=True)
class Objective:
    """What one phase fits. `loss` takes indices of training images; `validate` scores all the held-out ones."""

    module: nn.Module
    loss: Callable[[Tensor], Tensor]
    validate: Callable[[], float]
    count: int
    batch_size: int
    learning_rate: float
    kernels: Sequence[nn.Parameter] = ()
    """The weights that Muon fits. Adam fits the rest."""


@dataclass
class PhaseState:
    """With the module's weights, this is all that a phase needs to go on from where it was."""

    step: int = 0
    done: float = 0.0
    history: list[tuple[int, float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    moments: dict[int, dict[str, Tensor]] = field(default_factory=dict)

    @property
    def best_loss(self) -> float:
        return min(loss for _, loss in self.history)

    @property
    def stalled(self) -> bool:
        """Whether the best validation lies well in the past, as it does once a small set is overfitted."""
        # The warm-up is left out: a good start is often not beaten until the learning rate has fallen again.
        warm_up = max(_LEAST_WARM_UP_STEPS, _WARM_UP * self.step / max(self.done, _WARM_UP))
        losses = [loss for step, loss in self.history if step >= warm_up]
        return bool(losses) and len(losses) - 1 - losses.index(min(losses)) >= max(_PATIENCE, len(losses) // 3)


def fit(objective: Objective, state: PhaseState, seed: str, steps: int | None, deadline: float) -> Iterator[PhaseState]:
    """Train for `steps`, or else until `deadline`, and yield after each validation. Ends on the best weights."""
    module = objective.module
    parameters = list(module.parameters())
    if not state.history:
        _validate(objective, state)
    if not parameters or steps == 0 or (steps is None and time.monotonic() >= deadline):
        state.done = 1.0
        module.load_state_dict(state.best)
        return
    optimisers = _optimisers(objective, parameters)
    owners = {weight: optimiser for optimiser in optimisers for weight in optimiser.param_groups[0]["params"]}
    for index, moments in state.moments.items():
        # Fused Adam reads a moment in its parameter's memory layout, which a checkpoint does not keep.
        parameter = parameters[index]
        owners[parameter].state[parameter] = {
            name: torch.empty_like(parameter).copy_(value) if value.ndim else value.to(parameter.device)
            for name, value in moments.items()
        }
    # Small sets overfit within a few passes, so validate after each pass at the least.
    between_checks = max(_MIN_STEPS_BETWEEN_CHECKS, objective.count // objective.batch_size)

    start, done_at_start = time.monotonic(), state.done
    checked_step, checked_done, affordable = state.step, state.done, start
    while state.done < 1 and not state.stalled:
        rate = min(1.0, 0.01 + state.done / _WARM_UP, (1 + state.step) / _LEAST_WARM_UP_STEPS) * (1 - state.done)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate
        # Seeding each step lets a resumed run draw what an unbroken one would have.
        torch.manual_seed(derived_seed(seed, str(state.step)))
        module.zero_grad()
        with torch.enable_grad():
            batch = torch.randint(objective.count, (objective.batch_size,), device=parameters[0].device)
            objective.loss(batch).backward()
        if _clipped(parameters):
            for optimiser in optimisers:
                optimiser.step()
        state.step += 1
        if steps is None:
            state.done = min(
                1.0, done_at_start + (1 - done_at_start) * (time.monotonic() - start) / max(deadline - start, 1e-9)
            )
        else:
            state.done = state.step / steps
        overdue = state.step - checked_step >= between_checks or state.done - checked_done >= 1 / _CHECKS_PER_PHASE
        if state.done >= 1 or (overdue and (steps is not None or time.monotonic() >= affordable)):
            checked_step, checked_done, began = state.step, state.done, time.monotonic()
            _validate(objective, state)
            affordable = began + (time.monotonic() - began) / _SHARE_OF_TIME_TO_VALIDATE
            state.moments = {i: kept for i, weight in enumerate(parameters) if (kept := owners[weight].state[weight])}
            yield state
    module.load_state_dict(state.best)
    module.zero_grad()


def _clipped(parameters: list[nn.Parameter]) -> bool:
    """Bound the gradient's norm, and say whether to step. A gradient that is not finite must not reach the weights.

    A CPU then skips the step. An accelerator would have to be waited for, so it steps with a gradient of zero.
    """
    norm = nn.utils.clip_grad_norm_(parameters, 1.0)
    if parameters[0].device.type == "cpu":
        return bool(norm.isfinite())
    # Clipping by a norm that is not finite has left only zeros and NaNs.
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad.nan_to_num_(0)
    return True


def _optimisers(objective: Objective, parameters: list[nn.Parameter]) -> list[torch.optim.Optimizer]:
    kernels, rate = set(objective.kernels), objective.learning_rate
    adam = torch.optim.Adam([weight for weight in parameters if weight not in kernels], rate, (0.9, 0.99), fused=True)
    return [adam, Muon(objective.kernels, _KERNEL_RATE * rate, _KERNEL_DECAY)] if kernels else [adam]


def _validate(objective: Objective, state: PhaseState) -> None:
    with torch.no_grad():
        loss = objective.validate()
    loss = loss if math.isfinite(loss) else math.inf
    if not state.history or loss < state.best_loss:
        state.best = {name: value.clone() for name, value in objective.module.state_dict().items()}
    state.history.append((state.step, loss))
