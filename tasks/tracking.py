"""Joining the library's work to the Prefect run that it is part of."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run

_SECONDS_TO_RECORD = 15.0
_OURS = {"from_injflow": True}
"""It tells the library's lines from Prefect's own, in the terminal."""


class _Forwarder(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._run_logger = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._run_logger.log(record.levelno, "%s", record.getMessage(), exc_info=record.exc_info, extra=_OURS)


@contextmanager
def tracked() -> Iterator[str | None]:
    """Send the library's log to the run, and give the flow run's id for the provenance."""
    library, forwarder = logging.getLogger("injflow"), _Forwarder()
    level, propagate, handlers = library.level, library.propagate, library.handlers
    library.setLevel(min(library.getEffectiveLevel(), logging.INFO))
    library.propagate = False
    # Inside another run, each line goes to the inner one alone.
    library.handlers = [*(other for other in handlers if not isinstance(other, _Forwarder)), forwarder]
    try:
        yield flow_run.id
    finally:
        library.handlers = handlers
        library.setLevel(level)
        library.propagate = propagate


def flush_records() -> None:
    """Wait until the server has this process's task states and logs, which are lost if it exits first."""
    EventsWorker.drain_all(timeout=_SECONDS_TO_RECORD)
    APILogWorker.drain_all(timeout=_SECONDS_TO_RECORD)
