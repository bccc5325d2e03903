"""Replacing a set of files in a folder, so that it holds all of the old set or all of the new.

The new set is written in a hidden folder, which then changes places with the whole folder in one step. Where that
cannot be, the files are moved in one by one, and an interruption waits for the last.
"""

import ctypes
import errno
import os
import re
import shutil
import stat
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from injflow.core.errors import FileError
from injflow.io.storage.access import make_folder, restrict, set_permissions
from injflow.io.storage.atomic import flush_to_disk, hidden_beside, writing
from injflow.io.storage.locks import exclusive

_STAGING = re.compile(r"\.injflow\.[0-9a-f]{8}\.tmp")
"""Each run has its own, since it may not remove one that another user's killed run left."""
_UNNAMED_STAGING = re.compile(r"\.[a-z0-9_]{8}")
"""As `tempfile` names a folder. Killed exports of injflow 0.1.0 left these, with patients' names in them."""
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
"""From Linux's fcntl.h and stdio.h."""


@contextmanager
def replacing_set(folder: Path, members: re.Pattern[str]) -> Iterator[Path]:
    """An empty folder, whose files take the place of the `members` of `folder` if the block ends without an error.

    `folder` may hold hidden files too, which stay, but nothing else. Permissions are as for `atomic.replacing`, and
    what killed runs left is removed.
    """
    place = Path(os.path.realpath(folder))
    staging, aside = place / f".injflow.{uuid.uuid4().hex[:8]}.tmp", hidden_beside(place, "swap")
    with writing(folder):
        if place.exists() and any(_is_foreign(path, members) for path in place.iterdir()):
            raise FileError(f"{folder}: this folder holds other files. Give --out a new or empty folder.")
        make_folder(place)
        with exclusive(place / "injflow", wait=True):
            _clear(place, aside, members)
            try:
                staging.mkdir(0o700)
                yield staging
                _finish_files(staging, place, members)
                restrict(place)
                _swap(staging, aside, place, members)
            finally:
                _to_the_end(lambda: _clear(place, aside, members))


def _is_foreign(path: Path, members: re.Pattern[str]) -> bool:
    return not path.name.startswith(".") and (path.is_dir() or not members.fullmatch(path.name))


def _finish_files(staging: Path, folder: Path, members: re.Pattern[str]) -> None:
    """A file takes the permissions of the one that it replaces, or else of the old set's most private."""
    old = {name: (folder / name).stat() for name in _names(folder, members) if (folder / name).exists()}
    usual = min(old.values(), key=lambda status: status.st_mode & 0o777, default=None)
    for path in staging.iterdir():
        flush_to_disk(path)
        set_permissions(path, old.get(path.name, usual))


def _swap(staging: Path, aside: Path, folder: Path, members: re.Pattern[str]) -> None:
    new = _names(staging)
    try:
        if folder.samefile("."):
            raise OSError(errno.EBUSY, "the user's shell would be left in a folder that is gone")
        staging = staging.rename(aside)
        _imitate(folder, aside, members)
        _exchange(aside, folder)
    except OSError:
        # A mount point, a parent that we may not write, or a file system with no exchange, such as NFS.
        _to_the_end(lambda: _move_in(staging, new, folder, members))


def _to_the_end(step: Callable[[], None]) -> None:
    """Run a step that can be repeated, and hold back any Ctrl-C or request to stop until it has finished."""
    try:
        step()
    except (KeyboardInterrupt, SystemExit):
        _to_the_end(step)
        raise


def _imitate(folder: Path, twin: Path, members: re.Pattern[str]) -> None:
    """Give `twin` the folder's owner and permissions, and links to its other files. The lock is one of those."""
    for name in _names(folder) - _names(folder, members):
        if not stat.S_ISDIR((folder / name).lstat().st_mode):
            os.link(folder / name, twin / name, follow_symlinks=False)
    os.chown(twin, folder.stat().st_uid, folder.stat().st_gid)
    shutil.copystat(folder, twin)
    os.utime(twin)


def _exchange(first: Path, second: Path) -> None:
    """Give each the other's name, in one step. Python has no call for it."""
    library = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
    if library is None or not hasattr(library, "renameat2"):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if library.renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _move_in(staging: Path, new: set[str], folder: Path, members: re.Pattern[str]) -> None:
    for name in new & _names(staging):
        (staging / name).replace(folder / name)
    for name in _names(folder, members) - new:
        (folder / name).unlink()


def _clear(folder: Path, aside: Path, members: re.Pattern[str]) -> None:
    """Remove every working folder. The one `aside` may be the old folder, whose other entries first go back."""
    with suppress(FileNotFoundError, PermissionError):
        status = aside.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid in (os.geteuid(), folder.stat().st_uid):
            for name in _names(aside) - _names(aside, members) - _names(folder):
                (aside / name).rename(folder / name)
            shutil.rmtree(aside)
    for name in _names(folder, _STAGING):
        shutil.rmtree(folder / name, ignore_errors=True)
    for path in (folder / name for name in _names(folder, _UNNAMED_STAGING)):
        with suppress(OSError):
            if path.lstat().st_mode == stat.S_IFDIR | 0o700 and _names(path, members) == _names(path) != set():
                shutil.rmtree(path)


def _names(folder: Path, pattern: re.Pattern[str] | None = None) -> set[str]:
    return {path.name for path in folder.iterdir() if pattern is None or pattern.fullmatch(path.name)}
