"""A switch for the rare product that must keep the aliases which CT's Fourier projector leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

EVERY_ALIAS = ContextVar("every_alias", default=False)


@contextmanager
def every_alias() -> Iterator[None]:
    """Within it, this thread's projections go ray by ray, so that all projectors agree even on white noise."""
    token = EVERY_ALIAS.set(True)
    try:
        yield
    finally:
        EVERY_ALIAS.reset(token)
