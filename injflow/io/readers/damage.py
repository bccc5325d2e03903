"""What the formats' libraries raise and log on a damaged file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from injflow.core.errors import InputError, reading


@contextmanager
def decoding(form: str) -> Iterator[None]:
    """Like `reading`, for parsers that raise errors of any class when a file's own numbers are nonsense."""
    with reading(form):
        try:
            yield
        except (OSError, ValueError, ImportError):
            raise
        except MemoryError:
            raise InputError("it declares more data than fits in the memory that is free.") from None
        except Exception as error:
            raise ValueError(error) from None


class _Errors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextmanager
def withheld_log(*names: str) -> Iterator[list[str]]:
    """Keep these loggers off the terminal, and collect the errors that they log."""
    errors = _Errors()
    before = [(logger, logger.handlers, logger.propagate) for logger in map(logging.getLogger, names)]
    for logger, _, _ in before:
        logger.handlers, logger.propagate = [errors], False
    try:
        yield errors.messages
    finally:
        for logger, handlers, propagate in before:
            logger.handlers, logger.propagate = handlers, propagate
