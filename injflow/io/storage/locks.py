"""One process at a time. The system releases a lock when its holder dies, so a killed run blocks nobody."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, Timeout

from injflow.io.storage.access import make_folder
from injflow.io.storage.atomic import hidden_beside, lock_on, writing

_SECONDS_BETWEEN_TRIES = 0.2


@contextmanager
def exclusive(path: Path, wait: bool = False) -> Iterator[bool]:
    """Whether this process has `path` to itself for the block. With `wait`, it always has."""
    marker = hidden_beside(path, "lock")
    lock = lock_on(marker)
    with writing(path):
        make_folder(marker.parent)
        while not (held := _take(lock, marker)) and wait:
            time.sleep(_SECONDS_BETWEEN_TRIES)
    try:
        yield held
    finally:
        if held:
            with suppress(OSError):
                marker.unlink()
            lock.release()


def _take(lock: BaseFileLock, marker: Path) -> bool:
    while True:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        # The last holder removes the file, and a lock on a file that is gone keeps nobody out.
        if marker.exists():
            return True
        lock.release()
