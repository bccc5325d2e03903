"""Checks on the arrays that users bring, and digests of their content."""

import hashlib
import math

import numpy as np
from numpy.typing import ArrayLike

from injflow.core.errors import InputError, dimensions

Shape = tuple[int, ...]

MAX_COLOUR_CHANNELS = 4
"""RGBA. An axis no longer than this may be the channels."""


def real(values: ArrayLike, name: str) -> np.ndarray:
    """The values as float32, all real and finite."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        found = "complex numbers" if array.dtype.kind == "c" else f"values of type {array.dtype}"
        raise InputError(f"{name} holds {found}, but real numbers are needed.")
    with np.errstate(over="ignore"):
        array = np.asarray(array, dtype=np.float32, order="C")
    finite = np.isfinite(array)
    if not finite.all():
        first = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
        where = f", first at index {first}" if first else ""
        raise InputError(f"{name} holds NaN or infinite values{where}. Remove or repair them.")
    return array


def finite_complex(values: np.ndarray, name: str) -> np.ndarray:
    """The values as complex64, all finite. They are not copied if they are so already."""
    if values.dtype == np.complex64 and values.flags.c_contiguous and np.isfinite(values.ravel().view("f4")).all():
        return values
    parts = real(values.real, name), real(values.imag, name)
    return np.stack(parts, -1).view(np.complex64)[..., 0]


def as_images(values: ArrayLike) -> np.ndarray:
    """A stack of images as float32 (B, C, H, W). uint8 is divided by 255; all else keeps its values."""
    array, name = np.asarray(values), "the image array"
    if array.ndim not in (3, 4) or array.size == 0:
        raise InputError(f"{name} is {dimensions(array.shape)}, but images must be (B, H, W) or (B, C, H, W).")
    if array.shape[-1] <= MAX_COLOUR_CHANNELS < array.shape[-3] and array.shape[-2] > MAX_COLOUR_CHANNELS:
        raise InputError(
            f"{name} is {dimensions(array.shape)}, which looks like channels last.\n"
            "Save it as (B, C, H, W), for example with numpy.moveaxis(images, -1, 1)."
        )
    images = real(array, name)
    if array.dtype == np.uint8:
        images /= 255
    return images[:, None] if images.ndim == 3 else images


def digest(*parts: np.ndarray | str) -> str:
    """A SHA-256 of arrays and text: equal for equal content, wherever it was stored."""
    total = hashlib.sha256()
    for part in parts:
        array = np.ascontiguousarray(part)
        total.update(f"{array.dtype}{array.shape}".encode())
        total.update(array.reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def derived_seed(*parts: np.ndarray | str) -> int:
    """A 60-bit seed that depends on the content of the parts alone."""
    return int(digest(*parts)[:15], 16)


def hard_bounds(images: np.ndarray) -> tuple[float, float]:
    """[0, 1] for 8-bit data, [0, ∞) for other data with nothing below zero, and otherwise no bounds."""
    if images.min() < 0:
        return -math.inf, math.inf
    eight_bit = images.max() <= 1 and np.abs(images * 255 - np.round(images * 255)).max() < 1e-3
    return 0.0, 1.0 if eight_bit else math.inf


def subject_numbers(count: int, subjects: np.ndarray | None) -> np.ndarray:
    """Each image's subject, counted from 0. Unless two or more are named, each image is its own."""
    if subjects is None:
        return np.arange(count)
    if subjects.size != count:
        raise InputError(f"subject has {subjects.size} entries, but there are {count} images.")
    names, numbers = np.unique(subjects.reshape(-1), return_inverse=True)
    return numbers if len(names) > 1 else np.arange(count)
