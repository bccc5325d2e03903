"""TIFF, of any depth and any number of pages."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from injflow.core.arrays import MAX_COLOUR_CHANNELS
from injflow.core.errors import InputError
from injflow.core.limits import check_stack_shape
from injflow.io.readers import scratch
from injflow.io.readers.damage import withheld_log
from injflow.io.readers.pictures import over_black, upright, upright_sides
from injflow.io.readers.source import INVERTED, NoImages, Source

FORM = "TIFF"
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_COLOUR = (PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_IMAGEJ_STRAIGHT_LINE, _IMAGEJ_NO_FUNCTION = 0, 20


def survey(path: Path) -> Source:
    notes: set[str] = set()
    with _open(path) as every:
        if not every:
            raise ValueError("it has no pages")
        shapes = [_shape(series, notes) for series in every]
        rgb = all(series.keyframe.photometric not in _GREY for series in every if "S" in series.axes)
        rgb &= all("C" not in _axes(series) for series in every)

    def blocks() -> Iterator[np.ndarray]:
        with _open(path) as every:
            for series in every:
                yield from _images(series, notes)

    return Source(path, FORM, shapes, blocks, rgb=rgb, label=path.name, notes=notes)


@contextmanager
def _open(path: Path) -> Iterator[list[Any]]:
    """The file's own series of pages, without thumbnails. A set that spans files is read one file at a time."""
    alone: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}
    with withheld_log("tifffile") as errors:
        with tifffile.TiffFile(path, **alone) as file:
            if len(set(re.findall('FileName="([^"]*)"', file.ome_metadata or ""))) > 1:
                alone["is_ome"] = False
        with tifffile.TiffFile(path, **alone) as file:
            # tifffile only logs a broken chain of pages, and gives those that it found.
            len(file.pages)
            every = [series for series in file.series if not series.keyframe.is_reduced]
            if broken := [message for message in errors if "TiffTag" not in message]:
                raise ValueError(broken[0])
            yield every


def _shape(series: Any, notes: set[str]) -> tuple[int, ...]:
    page, sizes = series.keyframe, list(zip(_axes(series), series.shape, strict=True))
    jpeg_colour = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if page.photometric not in _GREY + _COLOUR and not jpeg_colour:
        raise InputError(f"its colours are {PHOTOMETRIC(page.photometric).name}. Save it as grey or RGB.")
    if series.dtype.kind not in "biuf":
        raise NoImages(f"it holds values of type {series.dtype}, but real numbers are needed.")
    if page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample > 1:
        notes.add(INVERTED)
    count = math.prod(size for axis, size in sizes if axis not in "CSYX")
    channels = math.prod(size for axis, size in sizes if axis in "CS") - _has_alpha(page)
    sides = upright_sides((page.imagelength, page.imagewidth), _orientation(page))
    shape = (count, channels * (3 if _has_palette(page) else 1), *sides)
    if 0 in shape:
        raise ValueError("a page has no pixels")
    check_stack_shape(shape)
    return shape


def _images(series: Any, notes: set[str]) -> Iterator[np.ndarray]:
    page = series.keyframe
    values = series.asarray(out="memmap" if series.nbytes > scratch.MEMORY_BYTES else None)
    slope, intercept = _imagej_rescale(page.parent.imagej_metadata or {}, notes)
    inner = [index for axis in "CSYX" for index, name in enumerate(_axes(series)) if name == axis]
    values = np.moveaxis(values, inner, range(-len(inner), 0))
    for index in np.ndindex(values.shape[: -len(inner)]):
        image = values[index].reshape(1, -1, page.imagelength, page.imagewidth)
        if _has_alpha(page):
            image = image[:, :-1] if page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA else over_black(image, notes)
        if _has_palette(page):
            # A palette has 16 bits, though some programs fill only the lower 8.
            palette = (page.colormap >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
            image = palette[:, image[0, 0].astype(int)][None]
        if (slope, intercept) != (1, 0):
            image = image * np.float64(slope) + intercept
        yield upright(image, _orientation(page))


def _imagej_rescale(metadata: dict[str, Any], notes: set[str]) -> tuple[float, float]:
    """ImageJ keeps signed values, such as those of CT, as unsigned ones and a calibration function."""
    if metadata.get("cf") == _IMAGEJ_STRAIGHT_LINE:
        return float(metadata["c1"]), float(metadata["c0"])
    if metadata.get("cf", _IMAGEJ_NO_FUNCTION) != _IMAGEJ_NO_FUNCTION:
        notes.add("its ImageJ calibration is not a straight line, and was not applied. Convert it to 32-bit there.")
    return 1, 0


def _axes(series: Any) -> str:
    """An array that was saved with no names for its axes (Q) is (B, C, H, W), as it would be in any other format."""
    return "QCYX" if series.axes == "QQYX" and series.shape[1] <= MAX_COLOUR_CHANNELS else series.axes


def _has_alpha(page: Any) -> bool:
    return bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA


def _has_palette(page: Any) -> bool:
    """ImageJ's palette is a way to show the values, and is no part of them."""
    return page.photometric == PHOTOMETRIC.PALETTE and not page.parent.is_imagej


def _orientation(page: Any) -> int:
    return int(page.tags.valueof("Orientation", 1))
