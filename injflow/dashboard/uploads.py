"""Measurement files that arrive through the page."""

import itertools
import shutil
import uuid
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO

from injflow.core.errors import FileError
from injflow.dashboard.workspace import Workspace
from injflow.io.storage import hdf5
from injflow.io.storage.confined import open_alone

MAX_MEGABYTES = 500
MAX_BYTES = MAX_MEGABYTES * 10**6
_STEM_BYTES = 120


def plain_stem(name: str) -> str:
    """A file's name, without folders, suffix, control characters, or a dot that would hide it."""
    stem = "".join(letter if letter.isprintable() else "_" for letter in PureWindowsPath(name).stem).lstrip(". ")
    return stem.encode()[:_STEM_BYTES].decode(errors="ignore") or "scan"


def save_upload(workspace: Workspace, name: str, content: IO[bytes]) -> str:
    """Keep a measurement file under a name that is free, and return that name. Anything else leaves no file."""
    folder = workspace.path("measurements")
    temporary = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        folder.mkdir(exist_ok=True)
        try:
            with temporary.open("xb") as copy:
                shutil.copyfileobj(content, copy)
            with open_alone(temporary, name, "measurement") as file:
                hdf5.dataset(file, "y")
                hdf5.image_shape(hdf5.group(file, "operator"))
            return temporary.replace(_claim(folder, plain_stem(name))).relative_to(workspace.root).as_posix()
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"{name}: cannot be saved in measurements/: {error.strerror}.") from None


def _claim(folder: Path, stem: str) -> Path:
    numbers = itertools.count(2)
    path = folder / f"{stem}.h5"
    while True:
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path
        path = folder / f"{stem}-{next(numbers)}.h5"
