"""Writing a file so that its name holds the old content or the new, and never a part."""

import glob
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from injflow.core.errors import FileError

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

    A file that is replaced keeps its permissions. A symbolic link stays, and the file that it leads to is replaced.
    Unless it is `durable`, a power cut may leave the name with part of the content.
    """
    target = _target(path)
    temporary = hidden_beside(target, f"{uuid.uuid4().hex[:8]}.tmp")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        old = target.stat() if target.exists() else None
        try:
            if old is not None:
                # What is to be private must be so while it is being written.
                temporary.touch(0o600, exist_ok=False)
            yield temporary
            if durable:
                with temporary.open("r+b") as written:
                    os.fsync(written.fileno())
            if old is not None:
                _take_permissions(temporary, old)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _take_permissions(path: Path, old: os.stat_result) -> None:
    """Only root may give a file away, only a member may give it to a group, and some shares have no modes."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(PermissionError):
            os.chown(path, owner, group)
    with suppress(PermissionError):
        path.chmod(old.st_mode & 0o777)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, atomically."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def remove_leftovers(path: Path) -> None:
    """Delete what killed processes had half written for `path`. No other process may be writing it now."""
    path = _target(path)
    for leftover in path.parent.glob(f"{glob.escape(hidden_beside(path, '').name)}{'[0-9a-f]' * 8}.tmp"):
        leftover.unlink(missing_ok=True)
