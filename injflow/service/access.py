"""The secrets that keep the machine's other users out of the servers, and the files that only their owner may read."""

import os
import secrets
import stat
import sys
from contextlib import suppress
from pathlib import Path

from injflow.core.errors import FileError
from injflow.io.storage.atomic import writing
from injflow.io.storage.locks import exclusive

PASSWORD_VARIABLE = "INJFLOW_DASHBOARD_PASSWORD"
"""Where it is set, its value is the dashboard's secret."""

_SECRET_BYTES = 24
"""As many as in Jupyter's token."""
_GROUP_AND_OTHERS = 0o077
_SHARED_FOLDER = stat.S_ISGID | stat.S_IWGRP


def new_secret() -> str:
    """Random hexadecimal digits, which need no quoting in an address or a shell."""
    return secrets.token_hex(_SECRET_BYTES)


def kept_secret(path: Path, prefix: str = "") -> str:
    """The secret in this 0600 file. A new one, after `prefix`, replaces any that another user could know."""
    with exclusive(path, wait=True), writing(path):
        if _is_private(path) and (secret := path.read_text(encoding="utf-8", errors="replace").strip()):
            return secret
        path.unlink(missing_ok=True)
        path.touch(0o600, exist_ok=False)
        if not _is_private(path):
            raise FileError(
                f"{path}: this disk cannot keep a secret from other users.\n"
                f"Make {path.parent} a link to a folder on a disk that has permissions."
            )
        secret = prefix + new_secret()
        path.write_text(f"{secret}\n", encoding="utf-8")
        return secret


def needs_login(address: object) -> str:
    """What to tell a user whom the Prefect server at this address has refused."""
    return (
        f"The Prefect server at {address} needs its secret.\n"
        'For that of `injflow serve DIR`: export PREFECT_API_AUTH_STRING="$(cat DIR/.prefect/prefect.secret)"'
    )


def keep_private(*paths: Path, shareable: bool = False) -> None:
    """Leave those of these files and folders that exist to their owner alone.

    If they are `shareable`, a group that may write one is taken to share it on purpose, and keeps its rights.
    """
    for path in paths:
        with writing(path), suppress(FileNotFoundError):
            mode = path.stat().st_mode
            barred = stat.S_IRWXO if shareable and mode & stat.S_IWGRP else _GROUP_AND_OTHERS
            if mode & barred:
                path.chmod(mode & ~barred)


def create_private(path: Path) -> None:
    """Make a new, empty file for its owner alone, or also for the group of a folder that is set up to be shared."""
    path.touch(0o600, exist_ok=False)
    if path.parent.stat().st_mode & _SHARED_FOLDER == _SHARED_FOLDER:
        with suppress(PermissionError):
            path.chmod(0o660)


def keep_database_private(home: Path) -> None:
    """The database in Prefect's home holds pictures of scans. SQLite gives new journals the same permissions."""
    database = home / "prefect.db"
    with writing(database):
        database.touch(0o600)
    keep_private(*home.glob(f"{database.name}*"))


def keep_output_private() -> None:
    """Before a secret is printed: where the output goes to a file of this user's, only this user may read it."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            mode = os.fstat(stream.fileno()).st_mode
            if stat.S_ISREG(mode):
                os.fchmod(stream.fileno(), mode & ~_GROUP_AND_OTHERS)


def _is_private(path: Path) -> bool:
    with suppress(FileNotFoundError):
        status = path.lstat()
        return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & _GROUP_AND_OTHERS
    return False
