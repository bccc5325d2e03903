"""Opening an HDF5 file from someone else, which must not lead to any other file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from injflow.core.errors import FileError, InputError
from injflow.io.storage import hdf5


@contextmanager
def open_alone(path: Path, name: str, kind: str | None) -> Iterator[h5py.File]:
    """Open an HDF5 file that leads to no other file. A failure is reported under `name`."""
    if path.exists() and not path.is_file():
        raise FileError(f"{name}: this is not a plain file.")
    try:
        with hdf5.open_file(path, kind) as file:
            check_alone(file)
            yield file
    except FileError as error:
        raise FileError(f"{name}: {str(error).removeprefix(f'{path}: ')}") from None
    except (RuntimeError, TypeError) as error:
        # What h5py raises for a damaged index, or for a value of a type that has no meaning here.
        raise FileError(f"{name}: it is damaged ({error}).") from None


def check_alone(file: h5py.File) -> None:
    """Refuse an open file, of injflow's or not, that has a link or a dataset that leads to another file."""
    if file.id.links.visit(lambda place, link: _leads_out(file, place, link) or None, info=True):
        raise InputError("it takes data from other files. Save a copy that holds all of its data itself.")


def _leads_out(file: h5py.File, place: bytes, link: h5py.h5l.LinkInfo) -> bool:
    if link.type != h5py.h5l.TYPE_HARD:
        return link.type != h5py.h5l.TYPE_SOFT
    member = h5py.h5o.open(file.id, place)
    if not isinstance(member, h5py.h5d.DatasetID):
        return False
    storage = member.get_create_plist()
    return storage.get_external_count() > 0 or storage.get_layout() == h5py.h5d.VIRTUAL
