"""The /instrument group of a result file: each fitted quantity (B, …), which is 0 where a scan has none of it."""

import h5py
import numpy as np

from injflow.core import limits
from injflow.core.errors import InputError, dimensions, printable
from injflow.io.storage import hdf5

GROUP = "instrument"


def write_quantity(file: h5py.File, place: str, values: np.ndarray, first: int, count: int) -> None:
    """The rows from `first` on, of `count`. A later scan may have more shots or spikes, so the dataset grows to fit."""
    shape = (count, *values.shape[1:])
    if place not in file:
        file.create_dataset(place, shape, np.float32, maxshape=(count, *[None] * (values.ndim - 1)), fillvalue=0)
    stored = file[place]
    stored.resize([max(lengths) for lengths in zip(stored.shape, shape, strict=True)])
    stored[first : first + len(values), *map(slice, values.shape[1:])] = values


def quantity_axes(file: h5py.File) -> dict[str, tuple[str, ...]]:
    """By each quantity's place, the names of its axes after the scan, as ArviZ would give them. NAME_std has NAME's."""
    shapes = {name: stored.shape for name, stored in file.get(GROUP, {}).items()}
    axes = {}
    for name, shape in shapes.items():
        stem = name.removesuffix("_std")
        owner = stem if shapes.get(stem) == shape else name
        axes[f"{GROUP}/{name}"] = tuple(f"{owner}_dim_{axis}" for axis in range(len(shape) - 1))
    return axes


def read_instrument(file: h5py.File, count: int) -> dict[str, np.ndarray]:
    """Every quantity of the file's `count` images, by name. A file without the group has none."""
    found = {}
    for name in hdf5.group(file, GROUP) if GROUP in file else ():
        shape, place = hdf5.dataset(file[GROUP], name).shape or (), printable(f"/{GROUP}/{name}")
        if shape[:1] != (count,):
            raise InputError(f"{place} is {dimensions(shape)}, but it must have a row for each of the {count} images.")
        limits.check_array_shape(shape, place)
        found[name] = hdf5.numeric(file[GROUP], name).astype(np.float32)
    return found
