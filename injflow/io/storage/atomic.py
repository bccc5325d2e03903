"""Writing a file so that its name holds the old content or the new, and never a part."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from injflow.core.errors import FileError
from injflow.io.storage.access import is_limited, make_folder, set_permissions

_NAME_BYTES = 200
"""File systems allow 255 bytes in a name, and this leaves room for the dot and the ending."""


def check_output(out: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace an input."""
    with writing(out):
        if out.exists() and not out.is_file():
            raise FileError(f"{out}: this is a folder or a device, and cannot be replaced. Give --out a file name.")
        if out.exists() and any(path is not None and path.exists() and out.samefile(path) for path in inputs):
            raise FileError(f"{out}: the output would replace one of the inputs. Give --out another name.")
        folder = next(parent for parent in _target(out).absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise FileError(f"{out}: cannot be written, because {folder} is not a writable folder.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report what the system refuses, such as a write to a full disk, as a fault of `path`."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {os.strerror(error.errno) if error.errno else error}.") from None


def hidden_beside(path: Path, ending: str) -> Path:
    """The path `.NAME.ENDING` in the same folder, with a long name cut short."""
    name = os.fsencode(path.name)[:_NAME_BYTES].decode(errors="ignore")
    return path.with_name(f".{name}.{ending}")


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A temporary name beside `path`, which takes its place if the block ends without an error.

    It is within the limits of `access.derived_from`. Within them, a file that is replaced keeps its permissions.
    A symbolic link stays, and the file that it leads to is replaced. What killed writers of `path` left is removed.
    A working file need not be `durable`: a power cut may leave part of it, and the caller removes its leftovers.
    """
    target = _target(path)
    temporary = hidden_beside(target, f"{uuid.uuid4().hex[:8]}.tmp")
    with writing(path):
        make_folder(target.parent)
        if durable:
            remove_leftovers(target)
        old = target.stat() if target.exists() else None
        private = old is not None or is_limited(target)
        with _claimed(temporary):
            # What is to be private must be so while it is being written.
            temporary.touch(0o600 if private else 0o666, exist_ok=False)
            yield temporary
            if durable:
                flush_to_disk(temporary)
            if private:
                set_permissions(temporary, old)
            temporary.replace(target)


def flush_to_disk(path: Path) -> None:
    """Wait until the file's content would outlast a power cut."""
    with path.open("r+b") as written:
        os.fsync(written.fileno())


def lock_on(marker: Path) -> BaseFileLock:
    """A lock whose file is `marker`, within the limits of `access.derived_from`."""
    return FileLock(marker, mode=0o600) if is_limited(marker) else FileLock(marker)


@contextmanager
def _claimed(temporary: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock that tells a live writer's temporary file from a dead one's, and then remove both.

    The lock has a file of its own, because HDF5 locks the file that it writes.
    """
    marker = temporary.with_suffix(".lock")
    with lock_on(marker).acquire(blocking=wait):
        try:
            yield
        finally:
            temporary.unlink(missing_ok=True)
            marker.unlink(missing_ok=True)


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, atomically."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def remove_leftovers(path: Path) -> None:
    """Delete what killed processes had half written for `path`."""
    path = _target(path)
    pattern = re.compile(rf"{re.escape(hidden_beside(path, '').name)}[0-9a-f]{{8}}\.(tmp|lock)")
    # A drop box cannot be listed, and another user's files may not be removed.
    with suppress(OSError):
        for leftover in [each for each in path.parent.iterdir() if pattern.fullmatch(each.name)]:
            with suppress(OSError), _claimed(leftover.with_suffix(".tmp"), wait=False):
                pass
