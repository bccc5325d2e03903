"""The folder that the dashboard serves. Every file is reached through it, by its name relative to that folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import h5py

from injflow.core.errors import FileError, InputError, about, reading
from injflow.io.storage import hdf5
from injflow.io.storage.confined import open_alone


class Stamp(NamedTuple):
    """What changes when a file does, and takes no reading to find."""

    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Workspace:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise FileError(f"{folder}: there is no such folder. Give the folder that holds the results.")
        self.root = folder.resolve()

    def path(self, name: str) -> Path:
        """Where `name` leads, with links followed. It need not exist."""
        if "\0" not in name:
            path = Path(os.path.realpath(self.root / name))
            if path.is_relative_to(self.root) and not any(
                part.startswith(".") for part in path.parts[len(self.root.parts) :]
            ):
                return path
        raise FileError(f"{name}: this is hidden, or lies outside the dashboard's folder.")

    def stamp(self, name: str) -> Stamp:
        with about(name), reading("a file"):
            return Stamp.of(self.path(name).stat())

    def digest(self, name: str) -> str:
        return _digest(self.path(name), self.stamp(name))

    def files(self, *endings: str) -> dict[str, Stamp]:
        """The plain files at any depth. Linked folders are not entered: what they hold is outside, or found anyway."""
        found = {}
        for folder, subfolders, names in os.walk(self.root):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            inside = Path(folder).relative_to(self.root)
            for name in (name for name in names if name.lower().endswith(endings) and not name.startswith(".")):
                relative, path = (inside / name).as_posix(), Path(folder, name)
                try:
                    if (self.path(relative) if path.is_symlink() else path).is_file():
                        found[relative] = Stamp.of(path.stat())
                except (InputError, OSError):
                    continue
        return found

    @contextmanager
    def open(self, name: str, kind: str | None = None) -> Iterator[h5py.File]:
        with open_alone(self.path(name), name, kind) as file:
            yield file


@lru_cache(maxsize=100_000)
def _digest(path: Path, stamp: Stamp) -> str:
    return hdf5.content_hash(path)
