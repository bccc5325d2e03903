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


def check_stack_shape(shape: Sequence[int], name: str = "it") -> None:
    """A stack of images, as (B, H, W) or (B, C, H, W), which need not fit in memory."""
    sides = _plain(shape)
    check_image_count(sides[0], name)
    check_image_shape(sides[1:])
    if math.prod(sides) > MAX_SET_VALUES:
        raise InputError(
            f"{name} holds {dimensions(sides)} values, above the limit of {MAX_SET_VALUES:,}. Use a part of them."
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


def _plain(shape: Sequence[int]) -> tuple[int, ...]:
    """As Python's integers, whose product cannot overflow."""
    return tuple(map(int, shape))
