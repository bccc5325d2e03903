"""Writing a prior's or a guide's weights, and checking them without the seconds that torch takes to load.

A file is written with a digest of its architecture and of its weights' names, shapes and types. While that holds, the
weights still fit the architecture, and only their values are left to check.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import h5py
import numpy as np

from injflow.core.arrays import digest
from injflow.core.errors import InputError
from injflow.io.storage import hdf5
from injflow.io.storage.protocol import json_object

if TYPE_CHECKING:
    from torch import Tensor

_MAY_BE_INFINITE = ("bounds", "residual.floor")


def is_grid(file: h5py.File) -> bool:
    """Whether a prior's or a guide's file is of the kind that serves any size."""
    return json_object(file, "architecture").get("kind") == "grid"


def write_tensors(group: h5py.Group, tensors: Mapping[str, "Tensor"]) -> None:
    """Write a dataset for each tensor, under its name."""
    for name, tensor in tensors.items():
        # The checksum turns a damaged weight into an error.
        group.create_dataset(name, data=tensor.detach().cpu().numpy(), fletcher32=tensor.numel() > 1 or None)


def seal_layout(file: h5py.File) -> None:
    """Store the digest, once the architecture and the weights are written."""
    file.attrs["layout"] = _layout(file)


def has_its_layout(file: h5py.File) -> bool:
    """Whether the file holds a digest, and still agrees with it."""
    return "layout" in file.attrs and hdf5.text(file, "layout") == _layout(file)


def check_values(file: h5py.File) -> None:
    """Read every weight, which tests its checksum, and `check_finite`."""
    group = hdf5.group(file, "weights")
    for name in group:
        check_finite(name, hdf5.numeric(group, name))


def check_finite(name: str, weight: np.ndarray) -> None:
    """Raise unless the weight is finite wherever it must be."""
    if (np.isnan(weight) if name in _MAY_BE_INFINITE else ~np.isfinite(weight)).any():
        raise InputError(f"/weights/{name} holds NaN or infinite values.")


def _layout(file: h5py.File) -> str:
    group = hdf5.group(file, "weights")
    stored = [(name, hdf5.dataset(group, name)) for name in sorted(group)]
    kinds = [(name, weight.shape, weight.dtype.str) for name, weight in stored]
    return digest(hdf5.text(file, "architecture"), repr((hdf5.format_version(file), hdf5.image_shape(file), kinds)))
