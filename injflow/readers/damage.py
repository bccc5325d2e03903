"""What the formats' libraries raise on a damaged file."""

from collections.abc import Iterator
from contextlib import contextmanager

from injflow.errors import InputError, reading


@contextmanager
def decoding(form: str) -> Iterator[None]:
    """Like `reading`, for parsers that raise errors of any class when a file's own numbers are nonsense."""
    with reading(form):
        try:
            yield
        except (OSError, ValueError, ImportError):
            raise
        except MemoryError:
            raise InputError("it declares more data than fits in memory.") from None
        except Exception as error:
            raise ValueError(error) from None
