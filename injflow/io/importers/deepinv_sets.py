"""The data sets that deepinv's `generate_dataset` writes: HDF5, with the operator's tensors in a `.pt` beside it."""

import math
import pickle
import re
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, about, dimensions
from injflow.core.limits import (
    check_array_shape,
    check_image_shape,
    check_matrix_shape,
    check_measured,
    check_scan_shape,
    check_unpacked,
)
from injflow.core.settings import ImportSettings
from injflow.io.importers.files import HDF5, Arrays
from injflow.io.importers.scan import (
    CT_FLAGS,
    MRI_FLAGS,
    ImportedScans,
    Piece,
    Report,
    chosen_slices,
    counted,
    in_chunks,
    refuse_flags,
)
from injflow.io.readers.damage import decoding
from injflow.io.readers.source import printable
from injflow.physics.noise import CountingNoise, GaussianNoise, PoissonNoise, TransmissionNoise
from injflow.physics.projection.geometry import diagonal
from injflow.physics.scans import ScanBatch, check_measurement_shape
from injflow.physics.specs import Ct, Mask, Matrix, Mri, OperatorSpec, SinglePixel

_SPLITS = ("y_test", "y_val", "y_train")
_PER_IMAGE = ("mask", "coil_maps", "sigma", "gain")
_POOR_FIT = 2.0

State = Mapping[str, np.ndarray]
Converter = Callable[[State, tuple[int, ...], np.ndarray], tuple[OperatorSpec, np.ndarray]]
"""From the operator's tensors, the images' shape and deepinv's y, to an operator and its y."""


def is_data_set(arrays: Arrays) -> bool:
    """Whether the file holds one of deepinv's splits."""
    return arrays.form == HDF5 and any(split in arrays for split in _SPLITS)


def usual_operator_file(path: Path) -> Path:
    """dinv_dataset3.h5 goes with physics3.pt."""
    number = re.search(r"\d+$", path.stem)
    return path.with_name(f"physics{int(number[0]) if number else 0}.pt")


def import_data_set(arrays: Arrays, operator_file: Path, settings: ImportSettings, report: Report) -> ImportedScans:
    """One split's measurements and true images, with the operator and the noise that `operator_file` holds."""
    refuse_flags(settings, "a deepinv data set", "accelerate", "order", "axes", *MRI_FLAGS, *CT_FLAGS)
    name = arrays.choose(settings.variable, [split for split in _SPLITS if split in arrays][:1], "the measurements")
    stored, split = arrays[name], name.partition("_")[2]
    physics = printable(str(stored.file.attrs.get("operator", "CompressedSensing")))
    if physics not in _CONVERTERS:
        raise InputError(f"its operator is {physics:.60}, which is none of {', '.join(_CONVERTERS)}.")
    if len(stored.shape) < 2:
        raise InputError(
            f"{name} is {dimensions(stored.shape)}, but it needs an axis of images and one of measurements."
        )
    check_scan_shape(stored.shape[1:], f"one image's {name}")
    slices, state = chosen_slices(len(stored), settings), _read_state(operator_file)
    report.found(
        f"deepinv's {physics} in {operator_file.name}, and {counted(len(stored), 'image')} in {name} "
        "(--variable changes this)."
    )
    images = arrays[arrays.checked(f"x_{split}")] if f"x_{split}" in arrays else None
    if images is not None and (len(images.shape) != 4 or len(images) != len(stored)):
        raise InputError(f"x_{split} is {dimensions(images.shape)}, but it must be {len(stored)}×C×H×W.")
    shape = _image_shape(arrays, physics, stored.shape, slices, split, settings, report)
    check_measured(shape, stored.shape[1:])
    own = {part: arrays[arrays.checked(f"{part}_{split}")] for part in _PER_IMAGE if f"{part}_{split}" in arrays}
    for part in own.values():
        check_array_shape(part.shape[1:], part.name)
    counting = _counting_noise(state, report) if settings.noise_std is None else None
    level = None if counting else _noise_std(state, "sigma" in own, settings, report)
    gain = settings.gain or 1 / float(state.get("operator_norm", 1))
    if counting and own.keys() & {"sigma", "gain"}:
        raise InputError("its Poisson noise differs between images. To treat it as Gaussian, give --noise-std.")

    def pieces() -> Iterator[Piece]:
        for number, rows in enumerate(in_chunks(slices, math.prod(shape) + math.prod(stored.shape[1:]))):
            y, parts = _take(stored, rows), {part: _take(values, rows) for part, values in own.items()}
            try:
                operator, y = _CONVERTERS[physics]({**state, **parts}, shape, real(y, name))
            except KeyError as error:
                raise InputError(f"{operator_file.name} has no tensor {error}, so it is not this {physics}.") from None
            operator = _shared(operator, own)
            check_measurement_shape(y.shape, operator)
            noise = counting or GaussianNoise(
                real(parts["sigma"], "sigma").reshape(-1, *[1] * (y.ndim - 1)) if level is None else np.asarray(level)
            )
            measured = ScanBatch(y * operator.measured, noise, operator, gain)
            truth = None if images is None else real(_take(images, rows), f"x_{split}")[:, : shape[0]]
            if truth is not None and number == 0:
                _check_fit(measured, truth, operator_file, settings.noise_std is None)
            yield Piece(measured, truth)

    return ImportedScans(len(slices), pieces())


def _take(dataset: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """h5py reads rows only in rising order."""
    return dataset[np.sort(rows)][rows.argsort().argsort()]


def _read_state(path: Path) -> dict[str, np.ndarray]:
    import torch

    with about(path), decoding("PyTorch tensors"):
        try:
            loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError:
            loaded = None
        if not isinstance(loaded, Mapping):
            raise InputError("it is not a plain set of tensors, and is never unpickled. Save physics.state_dict().")
        tensors = {name: value for name, value in loaded.items() if isinstance(value, torch.Tensor)}
        for name, tensor in tensors.items():
            # A tensor with strides of 0 is stored as one value.
            check_unpacked(tensor.shape, tensor.element_size(), path.stat().st_size, name)
        return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def _image_shape(
    arrays: Arrays,
    physics: str,
    y_shape: tuple[int, ...],
    slices: np.ndarray,
    split: str,
    settings: ImportSettings,
    report: Report,
) -> tuple[int, ...]:
    images, channels = arrays.get(f"x_{split}"), y_shape[1] if len(y_shape) > 2 else 1
    if settings.image_shape is not None:
        shape = (1, *settings.image_shape)[-3:]
    elif images is not None:
        shape = tuple(images.shape[1:])
    elif physics not in ("CompressedSensing", "Tomography"):
        shape = (channels, *y_shape[-2:])
    elif settings.size is not None:
        shape = (channels, settings.size, settings.size)
    else:
        raise InputError(f"it has no x_{split} to tell the images' shape. Give --image-shape H W, or C H W.")
    check_image_shape(shape)
    if settings.size not in (None, max(shape[1:])):
        raise InputError(f"its images are {dimensions(shape)}, and --size cannot change what its operator measured.")
    if images is not None and (images.shape[2:] != shape[1:] or images.shape[1] < shape[0]):
        raise InputError(f"x_{split} is {dimensions(images.shape)}, which does not fit --image-shape.")
    if physics.endswith("MRI") and settings.image_shape is None and images is not None and shape[0] == 2:
        chunks = in_chunks(slices, math.prod(shape))
        if not any(_take(images, rows)[:, 1].any() for rows in chunks):
            report.found(
                "that the images have no imaginary part, so they get one channel (--image-shape changes this)."
            )
            return (1, *shape[1:])
    return shape


def _counting_noise(state: State, report: Report) -> CountingNoise | None:
    """deepinv's Poisson models, which are told apart by the tensors that they save."""
    stated = {
        name.removeprefix("noise_model."): value.reshape(())
        for name, value in state.items()
        if name.startswith("noise_model.") and value.size == 1
    }
    noise: CountingNoise
    if {"gain", "sigma"} <= stated.keys():
        noise = PoissonNoise(stated["gain"], stated["sigma"])
    elif {"gain", "normalize"} <= stated.keys():
        gain = stated["gain"]
        noise = PoissonNoise(gain) if stated["normalize"] else PoissonNoise(np.ones(()), scale=1 / gain)
    elif {"N0", "mu"} <= stated.keys():
        noise = TransmissionNoise(stated["N0"], attenuation=stated["mu"])
    else:
        return None
    report.found("Poisson noise.")
    return noise


def _noise_std(state: State, per_image: bool, settings: ImportSettings, report: Report) -> float | None:
    if settings.noise_std is not None:
        return settings.noise_std
    stated = {name.removeprefix("noise_model.") for name in state if name.startswith("noise_model.")}
    if stated - {"sigma", "initial_random_state"} or np.size(state.get("noise_model.sigma", 0)) != 1:
        raise InputError("its noise is not Gaussian with one level. To treat it as such, give --noise-std.")
    if per_image:
        report.found("a noise level for each image.")
        return None
    level = float(np.ravel(state.get("noise_model.sigma", 0))[0])
    report.found(f"the noise level {level:.3g}.")
    return level


def _check_fit(measured: ScanBatch, truth: np.ndarray, operator_file: Path, level_is_stored: bool) -> None:
    """A `.pt` does not hold every setting of its operator, and is replaced by the next data set in its folder."""
    import torch

    operator = measured.operator
    clean = (measured.gain or 1) * operator.as_stored(torch.zeros(())).forward(torch.from_numpy(truth)).numpy()
    taken, y, noise_std = np.broadcast_to(operator.measured, clean.shape), measured.y, measured.noise_std
    if isinstance(measured.noise, CountingNoise):
        y, noise_std = measured.noise.expansion(y)
    misfit, size, noise = (
        np.linalg.norm(np.broadcast_to(values, clean.shape)[taken].astype(float))
        for values in (y - clean, y, noise_std)
    )
    if misfit > _POOR_FIT * noise + (0.01 if level_is_stored else 0.5) * size:
        raise InputError(
            f"the operator in {operator_file.name} does not turn its images into its measurements, within the noise.\n"
            "Give the right --operator-file, or --noise-std if the noise is not Gaussian."
        )


def _shared(operator: OperatorSpec, own: Container[str]) -> OperatorSpec:
    """deepinv gives a batch axis, of length 1, to what all images share."""
    parts = operator.parts()
    shared = {name: parts[name][0] for name in operator.per_image if name not in own}
    return operator.from_parts(operator.image_shape, parts | shared) if shared else operator


def _one_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(B, H, W), from deepinv's mask for each channel."""
    mask = mask.reshape((1, 1, 1, 1, *mask.shape)[-4:])
    if (mask != mask[:, :1]).any():
        raise InputError("its mask differs between channels, which cannot be imported.")
    return np.broadcast_to(mask[:, 0], (len(mask), *shape[1:]))


def _sensing(state: State, shape: tuple[int, ...], y: np.ndarray) -> tuple[OperatorSpec, np.ndarray]:
    matrix, copies = state["_A"], shape[0] if y.ndim == 3 else 1
    check_matrix_shape([side * copies for side in matrix.shape])
    return Matrix(shape, matrix if copies == 1 else np.kron(np.eye(copies, dtype=np.float32), matrix)), y.reshape(
        len(y), -1
    )


def _inpainting(state: State, shape: tuple[int, ...], y: np.ndarray) -> tuple[OperatorSpec, np.ndarray]:
    return Mask(shape, _one_mask(state["mask"], shape)), y


def _mri(state: State, shape: tuple[int, ...], y: np.ndarray) -> tuple[OperatorSpec, np.ndarray]:
    return Mri(shape, _one_mask(state["mask"], shape), state["coil_maps"] if y.ndim == 5 else None), y


def _single_pixel(state: State, shape: tuple[int, ...], y: np.ndarray) -> tuple[OperatorSpec, np.ndarray]:
    if "vh" in state:
        return _sensing({"_A": state["u"] * state["mask"] @ state["vh"]}, shape, y)
    indices = np.flatnonzero(_one_mask(state["mask"], shape)[0])
    return SinglePixel(shape, indices), y.reshape(*y.shape[:2], -1)[..., indices]


def _tomography(state: State, shape: tuple[int, ...], y: np.ndarray) -> tuple[OperatorSpec, np.ndarray]:
    """With `circle`, deepinv turns the image's inscribed circle, and not an image padded to its diagonal."""
    side = shape[1]
    if y.shape[2:3] == (side,):
        return Ct(shape, state["angles"], side, axis_position=(side - 1) / 2, circle=True), y
    if y.shape[2:3] != (diagonal(side),):
        raise InputError("it looks like a fan beam, whose geometry deepinv does not save, so it cannot be imported.")
    return Ct(shape, state["angles"]), y


_CONVERTERS: dict[str, Converter] = {
    "CompressedSensing": _sensing,
    "SinglePixelCamera": _single_pixel,
    "Inpainting": _inpainting,
    "Denoising": _inpainting,
    "MRI": _mri,
    "MultiCoilMRI": _mri,
    "Tomography": _tomography,
}
