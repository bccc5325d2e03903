"""The largest input that is accepted. Each check takes a shape that a file declares, so it comes before any reading."""

import math
from collections.abc import Sequence

from injflow.core.errors import InputError, dimensions

# Round numbers, far above any real use, that keep a damaged or mistaken header from exhausting memory.
MAX_SIDE = 16_384
MAX_IMAGE_VALUES = 2**28
MAX_IMAGES = 10_000_000
MAX_MATRIX_ENTRIES = 2**30
MAX_ARRAY_VALUES = 2**31
MAX_SET_VALUES = 2**38
MAX_SCAN_VALUES = 2**28
"""The real numbers that are measured of one image: 128 coils of 1024×1024, or a sinogram of 16,384×16,384."""

MAX_UNPACKING = 256
"""Measurements shrink by little more than their undersampling, and one value repeated by about a thousand."""
SMALL_BYTES, SMALL_SPARSE_BYTES = 2**27, 2**30
"""An array up to this size may come from any file. The second is for what is mostly zeros by nature."""

MAX_ENLARGEMENT, MAX_PIXELS_PER_VALUE = 4, 512
SMALL_SIDE = 1024
"""An image up to this side may come from any scan."""


def check_image_shape(shape: Sequence[int], name: str = "an image") -> None:
    """One image, as (H, W) or (C, H, W)."""
    sides = _plain(shape)
    if max(sides, default=0) > MAX_SIDE or math.prod(sides) > MAX_IMAGE_VALUES:
        raise InputError(
            f"{name} is {dimensions(sides)}, above the limit of {MAX_SIDE:,} pixels a side and "
            f"{MAX_IMAGE_VALUES:,} values. Crop it or cut it into tiles."
        )


def check_image_count(count: int, name: str = "it") -> None:
    if count > MAX_IMAGES:
        raise InputError(f"{name} holds {count:,} images, above the limit of {MAX_IMAGES:,}. Use a part of them.")


def check_stack_shape(shape: Sequence[int]) -> None:
    """A stack of images, as (B, H, W) or (B, C, H, W), which need not fit in memory."""
    sides = _plain(shape)
    check_image_count(sides[0])
    check_image_shape(sides[1:])
    if math.prod(sides) > MAX_SET_VALUES:
        raise InputError(
            f"it holds {dimensions(sides)} values, above the limit of {MAX_SET_VALUES:,}. Use a part of them."
        )


def check_matrix_shape(shape: Sequence[int], name: str = "the matrix") -> None:
    """A dense measurement matrix."""
    sides = _plain(shape)
    if math.prod(sides) > MAX_MATRIX_ENTRIES:
        raise InputError(
            f"{name} is {dimensions(sides)}, above the limit of {MAX_MATRIX_ENTRIES:,} entries.\n"
            "Use smaller images, or an operator that needs no dense matrix."
        )


def check_array_shape(shape: Sequence[int], name: str = "the array") -> None:
    """Any other array that is about to be read into memory whole."""
    sides = _plain(shape)
    if math.prod(sides) > MAX_ARRAY_VALUES:
        raise InputError(
            f"{name} is {dimensions(sides)}, above the limit of {MAX_ARRAY_VALUES:,} values for an array that is "
            "read whole. Split it into several files."
        )


def check_scan_shape(shape: Sequence[int], name: str, is_complex: bool = False) -> None:
    """All that is measured of one image, which is held in memory several times over."""
    sides, most = _plain(shape), MAX_SCAN_VALUES // (1 + is_complex)
    if math.prod(sides) > most:
        raise InputError(
            f"{name} is {dimensions(sides)}, above the limit of {most:,} values for one image.\n"
            "Bin its detectors or compress its coils, or use a part of it."
        )


def check_unpacked(shape: Sequence[int], itemsize: int, file_bytes: int, name: str, sparse: bool = False) -> None:
    """An array that a file of `file_bytes` declares. Its values may be compressed, or never have been written."""
    sides, small = _plain(shape), SMALL_SPARSE_BYTES if sparse else SMALL_BYTES
    if (size := math.prod(sides) * itemsize) > max(small, MAX_UNPACKING * file_bytes):
        declared = f"{dimensions(sides)}, or " * (len(sides) > 1)
        raise InputError(
            f"{name} is {declared}{size:,} bytes, in a file of {file_bytes:,}: above the limit of "
            f"{MAX_UNPACKING} times the file's size, for arrays over {small >> 20:,} MiB.\n"
            "It is blank, or was never written in full. If it is meant so, save all of it without compression."
        )


def check_enlargement(size: int | None, sides: Sequence[int]) -> None:
    """A --size, for data that has these sides."""
    most = max(SMALL_SIDE, MAX_ENLARGEMENT * max(sides))
    if size is not None and size > most:
        raise InputError(
            f"--size {size} is above the limit of {most:,} for its {dimensions(_plain(sides))} pixels.\n"
            f"A finer grid adds no detail, so the limit is {MAX_ENLARGEMENT} times the longer side, "
            f"or {SMALL_SIDE:,} if that is more."
        )


def check_measured(image_shape: Sequence[int], measurement_shape: Sequence[int]) -> None:
    """An image that is to be found from measurements of this shape."""
    sides, values = _plain(image_shape), math.prod(_plain(measurement_shape))
    if math.prod(sides) > max(SMALL_SIDE**2, MAX_PIXELS_PER_VALUE * values):
        raise InputError(
            f"its image would be {dimensions(sides)}, from {values:,} measured values: above the limit of "
            f"{MAX_PIXELS_PER_VALUE} pixels for each.\nAsk for a smaller image."
        )


def _plain(shape: Sequence[int]) -> tuple[int, ...]:
    """As Python's integers, whose product cannot overflow."""
    return tuple(map(int, shape))
