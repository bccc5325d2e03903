"""How every task is cached and retried."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun

from injflow.core.faults import may_pass

P = ParamSpec("P")
R = TypeVar("R")

_SECONDS_BEFORE_RETRIES = [2.0, 10.0, 30.0]


def step(name: str) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A task that is tried again after a fault of the disk, the network or memory, and never after bad input.

    It is not cached: Prefect keys a path by its name, so an overwritten file would return a stale result.
    """
    return task(
        name=name,
        cache_policy=NO_CACHE,
        retries=len(_SECONDS_BEFORE_RETRIES),
        retry_delay_seconds=_SECONDS_BEFORE_RETRIES,
        retry_condition_fn=_worth_another_try,
    )


def _worth_another_try(task: Task[..., Any], run: TaskRun, state: State) -> bool:
    error = state.result(raise_on_failure=False)
    return isinstance(error, BaseException) and may_pass(error)
