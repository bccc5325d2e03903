"""Giving up on a measurement file whose reconstruction keeps crashing at the same chunk.

A hidden file beside it has a line for each crash: how many chunks were finished before that attempt, and the error.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from injflow.core.errors import FileError, InputError
from injflow.core.faults import lack_of_memory, lacked_memory, may_pass
from injflow.io.storage.atomic import hidden_beside, write_text
from injflow.io.storage.chunks import count_finished, remove_chunks

LIMIT = 5
"""The crashes after which a file is given up. A round number, not tuned."""


@contextmanager
def counted(path: Path, result: Path) -> Iterator[None]:
    """Count a crash of the block against the file, and refuse the file after `LIMIT` with no chunk gained.

    The crash is noted beforehand, since a killed process cannot note it, and withdrawn if there was none.
    """
    progress = f"{count_finished(result)} "
    lines = [line for line in _lines(path) if line.startswith(progress)]
    if len(lines) >= LIMIT:
        remove_chunks(result)
        last = lines[-1].removeprefix(progress)
        raise FileError(f"{path}: its reconstruction crashed {len(lines)} times. The last time: {last}")
    before, crash = "".join(f"{line}\n" for line in lines), None
    write_text(_record(path), f"{before}{progress}the process was killed, perhaps for lack of memory.\n")
    try:
        yield
    except Exception as error:
        if not isinstance(error, InputError) and not may_pass(error):
            crash = " ".join(message(error).split())
        raise
    finally:
        # To cut a file takes no room, on a disk that may be full.
        os.truncate(_record(path), len(before.encode()))
        if crash:
            write_text(_record(path), f"{before}{progress}{crash}\n")


def count(path: Path) -> int:
    """The number of crashes noted for the file."""
    return len(_lines(path))


def forget(path: Path) -> None:
    """Delete the file's record of crashes."""
    _record(path).unlink(missing_ok=True)


def message(error: Exception) -> str:
    """An error's text for the user. An unexpected one is cut short, and named by its type."""
    if lacked_memory(error):
        return str(lack_of_memory(error))
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error!s:.300}"


def _record(path: Path) -> Path:
    return hidden_beside(path, "crashes")


def _lines(path: Path) -> list[str]:
    return _record(path).read_text(encoding="utf-8").splitlines() if _record(path).exists() else []
