"""The bytes that stand behind an HDF5 dataset, whose shape may declare any number that were never written."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from injflow.core.in_memory import Input
from injflow.core.limits import SMALL_BYTES, check_unpacked


def check_array(array: Any, file: Input, name: str | None = None) -> None:
    """`check_unpacked`, for an array of this file that is about to be read. What is already in memory passes."""
    if isinstance(array, h5py.Dataset):
        check_dataset(array, name)
    elif isinstance(file, Path) and not isinstance(array, np.ndarray | str):
        check_unpacked(array.shape, array.dtype.itemsize, file.stat().st_size, name or "an array")


def check_dataset(dataset: h5py.Dataset, name: str | None = None) -> None:
    """`check_unpacked`, for the dataset and for one of its chunks, which is unpacked whole however little is read."""
    shape, itemsize = max(dataset.shape or (), dataset.chunks or (), key=math.prod), dataset.dtype.itemsize
    if math.prod(shape) * itemsize > SMALL_BYTES:
        check_unpacked(shape, itemsize, stored_bytes(dataset), name or dataset.name)


def stored_bytes(dataset: h5py.Dataset) -> int:
    """The size of the files that hold its values: its own, and any that a virtual or an external dataset names."""
    return sum(path.stat().st_size for path in {path for path, _ in _holders(dataset, set())})


def _holders(dataset: h5py.Dataset, seen: set[tuple[Path, str]]) -> set[tuple[Path, str]]:
    """`seen`, with the file and the name of this dataset and of all that it takes values from."""
    own = Path(dataset.file.filename).resolve()
    seen.add((own, dataset.name))
    seen.update((path, "") for name, _, _ in dataset.external or () if (path := _find(name, own)))
    sources = (
        {(source.file_name, source.dset_name) for source in dataset.virtual_sources()} if dataset.is_virtual else ()
    )
    for file_name, name in sources:
        path = own if file_name == "." else _find(file_name, own)
        if path and (path, name) not in seen:
            seen.add((path, name))
            # HDF5 reads a source that it cannot open as the fill value.
            with suppress(OSError), h5py.File(path, "r") as file:
                if isinstance(source := file.get(name), h5py.Dataset):
                    _holders(source, seen)
    return seen


def _find(name: str, naming: Path) -> Path | None:
    """Where HDF5 looks for a file that another names."""
    places = naming.parent / name, naming.parent / Path(name).name, Path(name)
    return next((place.resolve() for place in places if place.is_file()), None)
