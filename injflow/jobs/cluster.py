"""Spreading chunks of work over Dask's workers. Dask itself is imported only where a cluster is asked for."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from injflow.core.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

S = TypeVar("S")
T = TypeVar("T")

_SECONDS_TO_CONNECT = 10


@dataclass(frozen=True)
class Cluster:
    """That many one-thread processes on this machine, or the workers of a scheduler that is running."""

    workers: int | None
    scheduler: str | None


def choose_cluster(workers: int | None, scheduler: str | None) -> Cluster | None:
    """The cluster that --workers or --scheduler asks for, or None for this process alone."""
    if workers is not None and scheduler:
        raise InputError("give --workers for processes on this machine, or --scheduler, but not both.")
    if workers is not None and workers < 1:
        raise InputError(f"--workers takes a number of processes, 1 or more, not {workers}.")
    return Cluster(workers, scheduler) if workers or scheduler else None


def map_unordered(function: Callable[[S, T], T], shared: S, items: Sequence[T], cluster: Cluster) -> Iterator[T]:
    """`function(shared, item)` for each item, as each is finished."""
    from distributed import as_completed

    with connected(cluster, len(items)) as client:
        futures = [client.submit(function, shared, item, pure=False, priority=-n) for n, item in enumerate(items)]
        yield from (future.result() for future in as_completed(futures, loop=client.loop))


@contextmanager
def connected(cluster: Cluster, tasks: int) -> Iterator["Client"]:
    """A Dask client for the block. A dead worker's tasks go to the others, and a local worker is restarted."""
    from distributed import Client, KilledWorker, LocalCluster

    with ExitStack() as stack:
        address, chatter = cluster.scheduler, logging.getLogger("distributed")
        # A task's error is raised here, and Dask would also print it with its traceback.
        stack.callback(chatter.setLevel, chatter.level)
        chatter.setLevel(logging.CRITICAL)
        if cluster.workers:
            stack.callback(_restore_environment, dict(os.environ))
            local = LocalCluster(
                n_workers=min(cluster.workers, tasks),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                # Its limit is an equal share of the memory, and to pause a worker that holds no data frees nothing.
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            address = stack.enter_context(local).scheduler_address
        try:
            client = stack.enter_context(Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False))
        except (OSError, ValueError):
            raise InputError(
                f"no Dask scheduler answers at {address}.\nStart one with `dask scheduler`, or use --workers."
            ) from None
        count = len(client.nthreads())
        log.info("Dask has %d worker%s.%s", count, "s" * (count != 1), "" if count else " Waiting for one to join.")
        try:
            yield client
        except KilledWorker:
            raise InputError(
                "every worker that took one of the chunks died, most likely for lack of memory.\n"
                "Use fewer workers or a smaller --chunk."
            ) from None


def _restore_environment(saved: dict[str, str]) -> None:
    """Dask limits its workers to one thread through this process's own variables."""
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)
