"""Who may read what is written: nobody who could not read the files that it was made from.

A job does its work inside `with derived_from(*inputs)`. Like a umask, that limits every file and folder which
`atomic` and `locks` make in the block. Another thread or process does not inherit it, and is handed the `Limits`.
"""

import os
import stat
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from injflow.io.folders import files_under

_PACKAGE = Path(__file__).resolve().parents[2]
"""Its files, such as the built-in prior, hold no user's data."""
_ACL = "system.posix_acl_access"
_ACL_OTHER = 0x20
"""The tag of the entry for all other users, from linux/posix_acl.h."""
_UMASK_LOCK = threading.Lock()


@dataclass(frozen=True)
class Limit:
    """An input, or a folder above one, that some users cannot read."""

    owner: int
    group: int
    group_bits: int
    """Those of 0o060 that a file made from it may have, if it has the same group."""
    folder: Path | None
    """A folder does not limit what is written inside it, which it guards as it guards the input."""


Limits = frozenset[Limit]
_limits: ContextVar[Limits] = ContextVar("limits", default=frozenset())


def limits_of(*inputs: Path | None) -> Limits:
    """What keeps users from these files, or from the files in these folders. A missing one adds nothing."""
    files = {Path(os.path.realpath(file)) for path in inputs if path for file in files_under(path)}
    files = {file for file in files if not file.is_relative_to(_PACKAGE)}
    folders = {folder for file in files for folder in file.parents}
    return frozenset(filter(None, map(_limit, files | folders)))


def derived_from(*inputs: Path | None) -> AbstractContextManager[None]:
    """What the block writes is no more readable than any of these files or folders."""
    return limited(limits_of(*inputs))


@contextmanager
def limited(limits: Limits) -> Iterator[None]:
    """`derived_from`, for limits that were found earlier. Those of an enclosing block still hold."""
    token = _limits.set(_limits.get() | limits)
    try:
        yield
    finally:
        _limits.reset(token)


def current_limits() -> Limits:
    """Those of the enclosing blocks, for another thread or process."""
    return _limits.get()


def is_limited(path: Path) -> bool:
    """Whether some users must be kept from what is now written at `path`."""
    return bool(_limits_at(path))


def make_folder(path: Path) -> None:
    """Make the folder and any missing ones above it, within the limits."""
    if path.is_dir():
        return
    make_folder(path.parent)
    path.mkdir(0o700 if is_limited(path) else 0o777, exist_ok=True)
    if is_limited(path):
        set_permissions(path, None)


def restrict(path: Path) -> None:
    """Take from a file or folder that exists the permissions which exceed the limits."""
    if is_limited(path):
        set_permissions(path, path.stat())


def set_permissions(path: Path, old: os.stat_result | None) -> None:
    """Give `path` the owner, group and mode of `old`, or else the umask's mode, as far as the limits allow.

    Only root may give a file away, only a member may give it to a group, and some shares have no modes.
    """
    limits, now = _limits_at(path), path.stat()
    is_folder = stat.S_ISDIR(now.st_mode)
    mode = old.st_mode & 0o777 if old else (0o777 if is_folder else 0o666) & ~_umask()
    owner, group = (old.st_uid, old.st_gid) if old else (-1, -1)
    if limits:
        shared_group, group_bits = _shared_group(limits)
        if old and old.st_gid != shared_group and not mode & stat.S_IROTH:
            group_bits = 0  # The inputs' group could not read the old file.
        if group_bits:
            group = shared_group
        if any(limit.owner != owner for limit in limits):
            owner = -1
        mode &= 0o700 | group_bits | (stat.S_IXGRP if is_folder and group_bits else 0)
    for ids in ((-1, group), (owner, -1)):
        with suppress(PermissionError):
            os.chown(path, *ids)
    if group != -1 and path.stat().st_gid != group and not mode & stat.S_IROTH:
        mode &= 0o700
    with suppress(PermissionError):
        if limits and _acl(path):
            # It came from the folder, and the group's bits would let in everyone whom it names.
            os.removexattr(path, _ACL)
        path.chmod(mode | ((old or now).st_mode & (stat.S_ISGID | stat.S_ISVTX) if is_folder else 0))


def _limits_at(path: Path) -> Limits:
    above = Path(os.path.realpath(path)).parents
    return frozenset(limit for limit in _limits.get() if limit.folder not in above)


def _shared_group(limits: Limits) -> tuple[int, int]:
    """The one group that may read every input, and its bits. They are 0 if there is no such group."""
    groups = {limit.group for limit in limits}
    return min(groups), min(limit.group_bits for limit in limits) if len(groups) == 1 else 0


def _limit(path: Path) -> Limit | None:
    """None if everyone may read the file, or pass through the folder."""
    status = path.stat()
    is_folder = stat.S_ISDIR(status.st_mode)
    needed = stat.S_IXOTH if is_folder else stat.S_IROTH
    # With an access control list the group's bits are only a ceiling, and any entry may shut its users out.
    entries = [status.st_mode >> 3, *(bits for tag, bits, _ in _acl(path) if tag != _ACL_OTHER)]
    group_reads = all(bits & needed for bits in entries)
    if group_reads and status.st_mode & needed:
        return None
    group_bits = 0o060 if is_folder else status.st_mode & 0o060
    return Limit(status.st_uid, status.st_gid, group_bits if group_reads else 0, path if is_folder else None)


def _acl(path: Path) -> list[tuple[int, int, int]]:
    """The tag, permission bits and id of each entry in Linux's access control list, which most files lack."""
    if sys.platform == "linux":
        with suppress(OSError):
            return list(struct.iter_unpack("<HHI", os.getxattr(path, _ACL)[4:]))
    return []


def _umask() -> int:
    """It can be read only by setting it."""
    with _UMASK_LOCK:
        os.umask(umask := os.umask(0o077))
    return umask
