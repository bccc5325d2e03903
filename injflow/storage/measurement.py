"""Measurement files. The true images are read apart from the measurements, so that inference never has them."""

from pathlib import Path

import h5py
import numpy as np

from injflow.arrays import real
from injflow.errors import InputError, dimensions
from injflow.measurements import Measurements
from injflow.operators import OPERATORS, Operator
from injflow.storage import hdf5

# These change what y means, so to pass over them would give a wrong image without a word.
_UNSUPPORTED = (
    "coil_maps",
    "detector_count",
    "detector_spacing",
    "centre_offset",
    "source_distance",
    "detector_distance",
)


def save_measurements(path: Path, measurements: Measurements, truth: np.ndarray, origin: hdf5.Provenance) -> None:
    operator = measurements.operator
    with hdf5.create(path, "measurement", origin) as file:
        file["y"], file["x_true"] = measurements.y, truth
        if measurements.noise_std.ndim:
            file["noise_std"] = measurements.noise_std
        else:
            file["y"].attrs["noise_std"] = measurements.noise_std
        group = file.create_group("operator")
        group.attrs.update(kind=operator.kind, image_shape=operator.image_shape, gain=measurements.gain)
        group[operator.dataset] = operator.array


def load_measurements(path: Path) -> Measurements:
    with hdf5.open_file(path, "measurement") as file:
        group = hdf5.group(file, "operator")
        operator = _operator(group)
        y = hdf5.dataset(file, "y")
        if "noise_std" in file:
            noise_std = real(hdf5.dataset(file, "noise_std")[()], "/noise_std")
        else:
            noise_std = np.array(hdf5.number(y, "noise_std"))
        gain = hdf5.number(group, "gain") if "gain" in group.attrs else 1.0
        return Measurements(real(y[()], "/y"), noise_std, operator, gain)


def load_companions(path: Path, count: int, image_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """What a result carries over unchanged: the true images, names and affines that the file has."""
    shapes = {"x_true": (count, *image_shape), "image_id": (count,), "affine": (count, 4, 4)}
    with hdf5.open_file(path, "measurement") as file:
        found = {name: np.asarray(hdf5.dataset(file, name)[()]) for name in shapes if name in file}
        if "x_true" in found:
            found["x_true"] = _truth(hdf5.numeric(file, "x_true"))
        for name, array in found.items():
            if array.shape != shapes[name]:
                raise InputError(f"/{name} is {dimensions(array.shape)}, but it must be {dimensions(shapes[name])}.")
        return found


def _truth(array: np.ndarray) -> np.ndarray:
    truth = array.astype(np.float32) / (255 if array.dtype == np.uint8 else 1)
    return truth[:, None] if truth.ndim == 3 else truth


def _operator(group: h5py.Group) -> Operator:
    name = hdf5.text(group, "kind")
    if name not in OPERATORS:
        raise InputError(f"the operator's kind is '{name}', which is none of {', '.join(OPERATORS)}.")
    for feature in _UNSUPPORTED:
        if feature in group or feature in group.attrs:
            raise InputError(f"/operator has {feature}, which this version of injflow cannot model.")
    kind = OPERATORS[name]
    array = real(hdf5.dataset(group, kind.dataset)[()], f"/operator/{kind.dataset}")
    return kind(hdf5.image_shape(group), array)
