"""Images in a file of named arrays: NumPy, IDX, HDF5 or MATLAB."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from injflow.core.arrays import MAX_COLOUR_CHANNELS
from injflow.core.errors import InputError, dimensions
from injflow.core.limits import check_stack_shape
from injflow.io.readers.damage import decoding
from injflow.io.readers.matlab import open_variables
from injflow.io.readers.source import BLOCK_VALUES, RAW_SCAN, NoImages, Source, batches, printable
from injflow.io.readers.streams import StreamArray, open_idx, open_numpy
from injflow.io.stored_size import check_array

Arrays = Mapping[str, Any]
"""Each has a `shape` and a `dtype`, and takes a tuple of slices. MATLAB's text is `str`."""

_MATLAB = "MATLAB data"
_CELL = re.compile(r"\{\d+\}$")
_SUBJECT = ("subject", "subjects", "subject_id")
_LARGEST_CHUNK_RUN = 32 * BLOCK_VALUES


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Arrays]:
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        # The top level's names may be links, which `visit` passes over.
        nodes = {name: file.get(name) for name in (*file, *names)}
        arrays = {name: node for name, node in nodes.items() if isinstance(node, h5py.Dataset) and node.shape}
        yield _Own(arrays) if {"kind", "provenance"} <= file.attrs.keys() or "operator" in file else arrays


class _Own(dict[str, Any]):
    """The arrays of a prior, a measurement or a result, none of which is taken for the images unless it is named."""


_OPENERS: dict[str, Callable[[Path], AbstractContextManager[Arrays]]] = {
    "NumPy data": open_numpy,
    "IDX": open_idx,
    "HDF5": _open_hdf5,
    _MATLAB: open_variables,
}


def survey(path: Path, form: str, variable: str | None, in_folder: bool) -> Source:
    """In a folder, and in MATLAB, which drops a last axis of length 1, an array of two axes is one image."""
    least_axes = 2 if in_folder or form == _MATLAB else 3
    notes: set[str] = set()
    problem = None
    with decoding(form), _OPENERS[form](path) as arrays:
        if not arrays and form == "NumPy data":
            raise NoImages("it is a zip archive with no NumPy array in it. Unpack it first.")
        # MATLAB's opener puts the file's name on every error, and one with a name would not be skipped.
        try:
            names = _choose(arrays, variable, least_axes, notes)
            layouts = [_layout(arrays[name], least_axes, form == _MATLAB, notes) for name in names]
            for name in names:
                check_array(arrays[name], path)
            subjects = _subjects(path, arrays, names[0], sum(shape[0] for shape, _ in layouts))
        except NoImages as error:
            problem = error
    if problem:
        raise problem

    def blocks() -> Iterator[np.ndarray]:
        with _OPENERS[form](path) as arrays:
            for name, (shape, count_last) in zip(names, layouts, strict=True):
                yield from _blocks(arrays[name], shape, count_last)

    return Source(path, form, [shape for shape, _ in layouts], blocks, subjects=subjects, notes=notes)


def _choose(arrays: Arrays, variable: str | None, least_axes: int, notes: set[str]) -> list[str]:
    """The name of the images' array, or the names of the cells that hold them."""
    groups: dict[str, list[str]] = {}
    for name, array in arrays.items():
        if not isinstance(array, str):
            groups.setdefault(_CELL.sub("", name), []).append(name)
    found = printable(", ".join(list(groups)[:8])) or "none"
    if variable is not None:
        wanted = variable.lstrip("/")
        if wanted not in groups and (wanted not in arrays or isinstance(arrays[wanted], str)):
            raise NoImages(f"no array is called '{variable}' (found: {found}).")
        return groups.get(wanted, [wanted])
    if isinstance(arrays, _Own):
        raise NoImages("this is a prior, measurement or result file, and not a set of clean images.")
    if "images" in groups:
        return groups["images"]
    groups = {name: members for name, members in groups.items() if name not in _SUBJECT}
    if len(groups) == 1:
        return next(iter(groups.values()))
    likely = [name for name, members in groups.items() if _could_be_images(arrays[members[0]], least_axes)]
    if len(likely) == 1:
        notes.add(f"no array is called 'images', so '{likely[0]}' was read.")
        return groups[likely[0]]
    if not likely:
        raise NoImages(f"no array is called 'images', or has the shape of images (found: {found}).{RAW_SCAN}")
    raise InputError(
        f"no array is called 'images', and several could be (found: {printable(', '.join(likely[:8]))}).\n"
        "Give the images that name, or choose them with --variable."
    )


def _could_be_images(array: Any, least_axes: int) -> bool:
    return least_axes <= len(array.shape) <= 4 and sum(side > MAX_COLOUR_CHANNELS for side in array.shape) >= 2


def _layout(array: Any, least_axes: int, matlab: bool, notes: set[str]) -> tuple[tuple[int, ...], bool]:
    """The shape as (B, C, H, W), and whether the array has it as (H, W, C, B)."""
    shape = stored = tuple(array.shape)
    if array.dtype.kind not in "biuf":
        kinds = {"c": "complex numbers", "O": "pickled objects or rows of varying length"}
        found = kinds.get(array.dtype.kind, f"values of type {array.dtype}")
        remedy = RAW_SCAN * (array.dtype.kind in "cV")
        raise NoImages(f"the image array holds {found}, but real numbers are needed.{remedy}")
    if not least_axes <= len(shape) <= 4 or 0 in shape or (len(shape) == 2 and not _could_be_images(array, 2)):
        raise NoImages(f"the image array is {dimensions(shape)}, but images must be (B, H, W) or (B, C, H, W).")
    if count_last := matlab and _count_is_last(shape, notes):
        shape = (shape[-1], *shape[2:-1], *shape[:2])
    elif len(shape) > 2 and shape[-1] <= MAX_COLOUR_CHANNELS < min(shape[-3:-1]):
        remedy = "permute" if matlab else "numpy.moveaxis(images, -1, 1)"
        raise InputError(
            f"the image array is {dimensions(shape)}, which looks like channels last.\n"
            f"Save it as (B, C, H, W), for example with {remedy}."
        )
    shape = (1, 1, *shape) if len(shape) == 2 else (shape[0], 1, *shape[1:]) if len(shape) == 3 else shape
    check_stack_shape(shape)
    if isinstance(array, StreamArray):
        array.check_length()
    elif isinstance(array, h5py.Dataset) and not (array.is_virtual or array.external or array.id.get_storage_size()):
        raise InputError(f"it declares {dimensions(stored)} values, but none was ever written.")
    return shape, count_last


def _count_is_last(shape: tuple[int, ...], notes: set[str]) -> bool:
    """MATLAB's habit is H×W×B or H×W×C×B, but what SciPy saves keeps NumPy's order."""
    if len(shape) == 4:
        return shape[2] <= MAX_COLOUR_CHANNELS < min(shape[:2])
    if len(shape) == 2 or (shape[0] != shape[1] == shape[2]) or shape[2] <= MAX_COLOUR_CHANNELS:
        return False
    if shape[0] == shape[1] != shape[2]:
        notes.add("the array's first two sides are equal, so it was read as H×W×B.")
        return True
    notes.add(
        f"the {dimensions(shape)} array was read as B×H×W. If it is H×W×B, save permute(images, [1 2 4 3]) instead."
    )
    return False


def _blocks(array: Any, shape: tuple[int, ...], count_last: bool) -> Iterator[np.ndarray]:
    if len(array.shape) == 2:
        yield array[()].reshape(shape)
        return
    # A compressed chunk is unpacked whole, so a block that ends inside one would do that work twice.
    chunk = (getattr(array, "chunks", None) or (1,))[-1 if count_last else 0]
    for rows in batches(shape, max(1, min(chunk, _LARGEST_CHUNK_RUN // math.prod(shape[1:])))):
        if count_last:
            block = array[(*[slice(None)] * (len(array.shape) - 1), rows)]
            yield block.reshape(*shape[2:], shape[1], -1).transpose(3, 2, 0, 1)
        else:
            yield array[(rows,)].reshape(-1, *shape[1:])


def _subjects(path: Path, arrays: Arrays, images: str, count: int) -> np.ndarray | None:
    """From beside the images: in the same HDF5 group or MATLAB struct."""
    parent = re.sub(r"[^/.]*$", "", images)
    found = ([arrays[name] for name in arrays if _CELL.sub("", name) == parent + word] for word in _SUBJECT)
    stored = next(filter(None, found), None)
    if not stored:
        return None
    stored = [np.array(array.split("\n")) if isinstance(array, str) else array for array in stored]
    if (entries := sum(math.prod(array.shape) for array in stored)) not in (1, count):
        raise InputError(f"subject has {entries} entries, but there are {count} images.")
    if any(isinstance(array, StreamArray) and array.dtype.hasobject for array in stored):
        raise InputError("subject is pickled, and is never unpickled. Save it as numpy.array(subject, dtype=str).")
    for array in stored:
        check_array(array, path)
    subjects = np.concatenate([np.ravel(array[()]) for array in stored])
    if subjects.dtype.kind in "OS":
        subjects = np.array([name.decode(errors="backslashreplace") for name in subjects])
    return np.resize(subjects, count)
