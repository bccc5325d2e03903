"""Clean images from a user's file."""

import gzip
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from injflow.arrays import as_images
from injflow.errors import InputError, about, dimensions, reading

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP = b"\x1f\x8b"

_Arrays = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class ImageSet:
    """Images as float32 (B, C, H, W), and the subject of each where the file names one."""

    images: np.ndarray
    subjects: np.ndarray | None = None


def read_images(path: Path) -> ImageSet:
    """Read a `.npy`, `.npz`, IDX or HDF5 file, told apart by content and not by name."""
    with about(path):
        with reading("images"):
            form, reader = _format(path)
        with reading(form):
            images, subjects = reader(path)
        return ImageSet(as_images(images), subjects)


def _format(path: Path) -> tuple[str, Callable[[Path], _Arrays]]:
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith((b"\x93NUMPY", b"PK")):
        return "NumPy data", _read_numpy
    if start.startswith(b"\x89HDF"):
        return "HDF5", _read_hdf5
    if start.startswith((_GZIP, b"\0\0")):
        return "IDX", _read_idx
    cause = "this is not a .npy, .npz, IDX or HDF5 file" if start else "the file is empty"
    raise InputError(f"{cause}. Save the images as one array with numpy.save.")


def _read_numpy(path: Path) -> _Arrays:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        return loaded[_images_key(loaded.files)], loaded.get("subject")


def _read_hdf5(path: Path) -> _Arrays:
    with h5py.File(path, "r") as file:
        names = [name for name in file if isinstance(file[name], h5py.Dataset)]
        return file[_images_key(names)][()], file["subject"][()] if "subject" in names else None


def _images_key(names: list[str]) -> str:
    others = [name for name in names if name != "subject"]
    if "images" in others or len(others) == 1:
        return "images" if "images" in others else others[0]
    raise InputError(
        f"no array is called 'images' (found: {', '.join(names[:8]) or 'none'}). Give the images that name."
    )


def _read_idx(path: Path) -> _Arrays:
    content = path.read_bytes()
    if content.startswith(_GZIP):
        content = gzip.decompress(content)
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise InputError("this is not a .npy, .npz, IDX or HDF5 file. Save the images as one array with numpy.save.")
    dtype, axes = np.dtype(_IDX_TYPES[content[2]]), content[3]
    shape = tuple(np.frombuffer(content, ">u4", axes, offset=4).tolist())
    body = memoryview(content)[4 + 4 * axes :]
    if len(body) != math.prod(shape) * dtype.itemsize:
        raise InputError(
            f"it is truncated or damaged: it declares {dimensions(shape)} values but has {len(body)} bytes."
        )
    return np.frombuffer(body, dtype).reshape(shape), None
