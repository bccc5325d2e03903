"""From sources of any sizes to one float32 stack."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from injflow.core.arrays import hard_bounds
from injflow.core.errors import InputError, about, dimensions
from injflow.core.limits import check_enlargement, check_image_count, check_stack_shape
from injflow.io.readers.damage import decoding
from injflow.io.readers.resampling import fit, fitted_sides, pixel_map, unpadded
from injflow.io.readers.scratch import collect
from injflow.io.readers.source import Source, batches, printable


@dataclass(frozen=True)
class ImageSet:
    images: np.ndarray
    """float32 (B, C, H, W). A large set is a `np.memmap`."""
    subjects: np.ndarray | None = None
    """(B,), where the files tell subjects apart: numbers from 0, so that no name leaves the readers."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """The `hard_bounds` of the images before they were resampled."""
    names: list[str] | None = None
    """One for each image, unless all come from one array."""
    affines: np.ndarray | None = None
    """(B, 4, 4), where every image has one: from (row, column, 0, 1) to NIfTI's millimetres, after resampling."""
    sides: list[tuple[int, int]] | None = None
    """Each image's own height and width, where a set of mixed sizes was read as it is."""

    def each(self) -> list[np.ndarray]:
        """Each image (C, h, w), without the canvas that `images` centres it on."""
        if self.sides is None:
            return list(self.images)
        return [unpadded(image, sides) for image, sides in zip(self.images, self.sides, strict=True)]


def assemble(sources: list[Source], size: int | None, mixed: bool = False) -> ImageSet:
    count = checked_count(sources)
    sides = _common_sides(sources, size, mixed)
    channels = common_channels(sources)
    shape = (count, channels, *sides)
    check_stack_shape(shape)
    bounds: set[tuple[float, float]] = set()
    eight_bit: dict[bool, Source] = {}

    def pieces() -> Iterator[np.ndarray]:
        for source in sources:
            first = 0
            for block in checked_blocks(source):
                # Enlarged images are taken fewer at a time.
                for rows in batches((len(block), *shape[1:])):
                    values = physical(block[rows, :channels], source, first + rows.start)
                    bounds.add((0.0, 1.0) if block.dtype == np.uint8 else hard_bounds(values))
                    if block.dtype == np.uint8 or values.max() > 2:
                        eight_bit.setdefault(block.dtype == np.uint8, source)
                    yield np.broadcast_to(fit(values, size, sides), (len(values), *shape[1:])).copy()
                first += len(block)

    images = collect(pieces(), shape, np.dtype(np.float32))
    if len(eight_bit) > 1:
        eight_bit[True].notes.add(
            f"8-bit images were divided by 255, but {eight_bit[False].path.name} keeps its larger values. "
            "The set may mix units."
        )
    widest = (min(low for low, _ in bounds), max(high for _, high in bounds))
    own = [(shape[2], shape[3]) for source in sources for shape in source.shapes for _ in range(shape[0])]
    kept = own if size is None and len(set(own)) > 1 else None
    return ImageSet(images, subjects_of(sources), widest, _names(sources), _affines(sources, size, sides), kept)


def checked_count(sources: list[Source]) -> int:
    count = sum(source.count for source in sources)
    check_image_count(count)
    return count


def checked_blocks(source: Source) -> Iterator[np.ndarray]:
    with about(source.path), decoding(source.form):
        declared = (shape[1:] for shape in source.shapes for _ in range(shape[0]))
        for block in source.blocks():
            if any(next(declared, None) != block.shape[1:] for _ in block):
                raise ValueError("its images are not those that its header declares")
            yield block
        if next(declared, None):
            raise ValueError("it has fewer images than its header declares")


def physical(block: np.ndarray, source: Source, first: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.array(block, np.float32, order="C")
    if block.dtype == np.uint8:
        values /= 255
    elif not (finite := np.isfinite(values)).all():
        image, _, row, column = np.unravel_index(finite.argmin(), values.shape)
        with about(source.path):
            raise InputError(
                f"it holds NaN or infinite values, first in image {first + image} at row {row}, column {column}. "
                "Remove or repair them."
            )
    return values


def _common_sides(sources: list[Source], size: int | None, mixed: bool) -> tuple[int, int]:
    found = {shape[2:]: source.path for source in sources for shape in source.shapes}
    if size is None and len(found) > 1 and not mixed:
        examples = " and ".join(f"{dimensions(sides)} ({path.name})" for sides, path in list(found.items())[:2])
        raise InputError(
            f"its images have {len(found)} different sizes, such as {printable(examples)}.\n"
            "Give --size N, to resample each so that its longer side has N pixels."
        )
    check_enlargement(size, max(found, key=max))
    heights, widths = zip(*(fitted_sides(sides, size) for sides in found), strict=True)
    return max(heights), max(widths)


def common_channels(sources: list[Source]) -> int:
    """Grey pictures are often saved as RGB, so a set has colour only if some pixel has."""
    found = {shape[1]: source for source in sources for shape in source.shapes}
    coloured = [source for source in sources if any(shape[1] > 1 for shape in source.shapes)]
    if coloured and found.keys() <= {1, 3} and all(source.rgb for source in coloured):
        if not any((block != block[:, :1]).any() for source in coloured for block in checked_blocks(source)):
            for source in coloured:
                source.notes.add("red, green and blue are equal everywhere, so they were read as one grey channel.")
            return 1
        for source in sources:
            if any(shape[1] == 1 for shape in source.shapes):
                source.notes.add("grey was repeated in three channels, because other images have colour.")
        return 3
    if len(found) > 1:
        examples = " and ".join(f"{number} ({source.path.name})" for number, source in list(found.items())[:2])
        raise InputError(f"its images have different numbers of channels: {printable(examples)}. Keep one kind.")
    return next(iter(found))


def subjects_of(sources: list[Source]) -> np.ndarray | None:
    """Among several sources, one that names no subjects is a subject of its own."""
    if len(sources) == 1:
        return None if sources[0].subjects is None else np.unique(sources[0].subjects, return_inverse=True)[1]
    if all(source.subjects is None and source.count == 1 for source in sources):
        return None
    names = [
        np.full(source.count, f"file {index}") if source.subjects is None else source.subjects.astype(str)
        for index, source in enumerate(sources)
    ]
    return np.unique(np.concatenate(names), return_inverse=True)[1]


def _names(sources: list[Source]) -> list[str] | None:
    if sources[0].label is None:
        return None
    labelled = [(printable(str(source.label)), source.count) for source in sources]
    return [f"{label}:{index}" if count > 1 else label for label, count in labelled for index in range(count)]


def _affines(sources: list[Source], size: int | None, sides: tuple[int, int]) -> np.ndarray | None:
    affines = [source.affines for source in sources if source.affines is not None]
    if len(affines) < len(sources):
        return None
    shapes = [shape for source in sources for shape in source.shapes]
    maps = np.array([pixel_map(shape[2:], size, sides) for shape in shapes])
    return np.concatenate(affines) @ maps.repeat([shape[0] for shape in shapes], axis=0)
