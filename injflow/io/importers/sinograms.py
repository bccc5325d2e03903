"""Line integrals from Data Exchange files, the Helsinki laboratory's structs, and plain arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.limits import check_array_shape
from injflow.core.settings import ImportSettings
from injflow.io.importers.files import HDF5, Arrays
from injflow.io.importers.scan import Report, check_axes, refuse_flags

EXCHANGE = "exchange/data"
_AXES = {"angle": (1, 1), "slice": (0, 1), "detector": (1, 1)}
_LEAST_TRANSMISSION = 1e-4
_MOST_STARVED = 0.2
_CHALLENGE_DETECTORS, _CHALLENGE_SIDE = 560, 512


@dataclass(frozen=True)
class Sinograms:
    """Lengths are in units of the distance between neighbouring rays at the axis."""

    count: int
    degrees: np.ndarray
    detectors: int
    read: Callable[[int, int], np.ndarray]
    """The line integrals (b, detectors, angles) of the slices from a first up to a last."""
    field: int
    """The side of the field of view."""
    centre: float | None = None
    """The detector on which the axis falls, where the format says."""
    source_distance: float | None = None
    detector_distance: float | None = None
    unit_mm: float | None = None
    packed_slices: int = 1
    """How many slices are compressed together, and so are best read at once."""


def likely_sinograms(arrays: Arrays) -> list[str]:
    return [EXCHANGE] if EXCHANGE in arrays else arrays.called("sinogram", "sinograms", "sino")


def read_sinograms(arrays: Arrays, settings: ImportSettings, report: Report) -> Sinograms:
    planes = [name for name in arrays.numeric() if sum(side > 1 for side in arrays[name].shape) >= 2]
    name = arrays.choose(settings.variable, likely_sinograms(arrays) or planes, "a sinogram")
    if arrays[name].dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers, but a sinogram is real. For k-space, give --kind mri.")
    parameters = f"{name.rpartition('.')[0]}.parameters."
    if arrays.form == HDF5 and name.startswith("exchange") and name.endswith("/data"):
        return _exchange(arrays, name, settings, report)
    if any(other.startswith(parameters) for other in arrays):
        return _helsinki(arrays, name, parameters, settings, report)
    return _plain(arrays, name, settings, report)


def _exchange(arrays: Arrays, name: str, settings: ImportSettings, report: Report) -> Sinograms:
    data, theta = arrays[name], name.removesuffix("data") + "theta"
    axes = settings.axes or _exchange_axes(data)
    views, count, detectors = _layout(data, axes)
    report.found(f"Data Exchange: {name}, {dimensions(data.shape)}, with the axes {', '.join(axes)}.")
    if theta in arrays:
        degrees = _degrees(arrays, theta, views, _text(arrays[theta].attrs.get("units", "")), report)
    else:
        degrees = np.arange(views) * 180 / views
        report.doubt(f"there is no {theta}, so the views were assumed to be spread evenly over 180 degrees.")
    if f"{name}_white" not in arrays:
        raise InputError(
            f"there is no flat field {name}_white, so counts cannot be turned into line integrals.\n"
            "If they are line integrals already, save them as sinogram, beside angles."
        )
    frames = {kind: f"{name}_{kind}" for kind in ("dark", "white") if f"{name}_{kind}" in arrays}
    frame_axes = {kind: _frame_axes(arrays[stored], axes, data) for kind, stored in frames.items()}
    for kind, stored in frames.items():
        if _layout(arrays[stored], frame_axes[kind])[1:] != (count, detectors):
            raise InputError(
                f"{stored} is {dimensions(arrays[stored].shape)}, which does not fit {dimensions(data.shape)}."
            )
    dark_note = "the mean dark and white frames" if "dark" in frames else "the mean white frame, and no dark frame"
    report.did(f"Counts become −ln((data − dark)/(white − dark)), with {dark_note}.")
    warned = False

    def read(first: int, last: int) -> np.ndarray:
        nonlocal warned
        mean = {
            kind: _rows(arrays[stored], frame_axes[kind], first, last, stored).mean(2, float, keepdims=True)
            for kind, stored in frames.items()
        }
        beam, through = mean["white"] - mean.get("dark", 0), _rows(data, axes, first, last, name) - mean.get("dark", 0)
        # A dead detector has no beam to compare with. It is read as if nothing were in the way.
        transmission = np.divide(through, beam, out=np.ones_like(through, float), where=beam > 0)
        starved = (transmission < _LEAST_TRANSMISSION) | (beam <= 0)
        if starved.mean() > _MOST_STARVED:
            raise InputError(
                f"{starved.mean():.0%} of its counts are no brighter than the dark frame. Check the frames."
            )
        if starved.any() and not warned:
            warned = True
            report.doubt(
                "some counts are no brighter than the dark frame, and were interpolated from their neighbours."
            )
        return _repaired(-np.log(transmission.clip(min=_LEAST_TRANSMISSION)), starved).astype(np.float32)

    packed = data.chunks[axes.index("slice")] if data.compression and "slice" in axes else 1
    return Sinograms(count, degrees, detectors, read, detectors, packed_slices=packed)


def _repaired(integrals: np.ndarray, missing: np.ndarray) -> np.ndarray:
    for row, view in np.argwhere(missing.any(1) & ~missing.all(1)):
        known = np.flatnonzero(~missing[row, :, view])
        integrals[row, :, view] = np.interp(np.arange(missing.shape[1]), known, integrals[row, known, view])
    return integrals


def _exchange_axes(dataset: Any) -> list[str]:
    usual = "theta:y:x" if len(dataset.shape) == 3 else "theta:x"
    names = {"theta": "angle", "y": "slice", "x": "detector"}
    axes = [names.get(axis.partition("_")[0]) for axis in _text(dataset.attrs.get("axes", usual)).split(":")]
    if None in axes or len(axes) != len(dataset.shape):
        raise InputError(
            f"{dataset.name} is {dimensions(dataset.shape)}, and its axes are not theta, y and x.\n"
            "Name them with --axes, for example --axes angle,slice,detector."
        )
    return list(filter(None, axes))


def _frame_axes(frames: Any, axes: Sequence[str], data: Any) -> Sequence[str]:
    """A single dark or white frame may be stored with no axis of frames."""
    if len(frames.shape) == len(data.shape) - 1:
        return [axis for axis in axes if axis != "angle"]
    return _exchange_axes(frames) if "axes" in frames.attrs and list(axes) == _exchange_axes(data) else axes


def _helsinki(arrays: Arrays, name: str, parameters: str, settings: ImportSettings, report: Report) -> Sinograms:
    refuse_flags(settings, "a Helsinki struct, whose axes are angle and detector", "axes")
    sinogram, axes = arrays[name], ("angle", "detector")
    if len(sinogram.shape) != 2:
        raise InputError(f"{name} is {dimensions(sinogram.shape)}, a cone beam. Only one slice's fan can be imported.")
    views, _, detectors = _layout(sinogram, axes)
    degrees = _degrees(arrays, parameters + "angles", views, "degrees", report)
    pitch = parameters + ("pixelSizePost" if parameters + "pixelSizePost" in arrays else "pixelSize")
    source, across = (arrays.number(f"{parameters}distanceSource{end}") for end in ("Origin", "Detector"))
    if not 0 < source <= across or arrays.number(pitch) <= 0:
        raise InputError("its distances and pixel size must be positive, with the axis between source and detector.")
    unit = arrays.number(pitch) * source / across
    report.found(
        f"a Helsinki fan beam: {name}, {dimensions(sinogram.shape)}, with the source {source:g} mm before the axis, "
        f"the detector {across - source:g} mm behind it, and a pitch of {arrays.number(pitch):g} mm."
    )
    report.assumed("that the flat field, the logarithm and the centring are already applied, as this format has them.")
    return Sinograms(
        1,
        degrees,
        detectors,
        lambda first, last: _rows(sinogram, axes, first, last, name),
        _CHALLENGE_SIDE if detectors == _CHALLENGE_DETECTORS else detectors,
        centre=(detectors - 1) / 2,
        source_distance=source / unit,
        detector_distance=(across - source) / unit,
        unit_mm=unit,
    )


def _plain(arrays: Arrays, name: str, settings: ImportSettings, report: Report) -> Sinograms:
    sinogram, shape = arrays[name], tuple(arrays[name].shape)
    if not (angles := arrays.called("angles", "theta")):
        raise InputError(
            "it has no array called angles or theta. Save the sinogram beside its angles, in .npz or .mat."
        )
    views, axes = math.prod(arrays[angles[0]].shape), settings.axes
    if axes is None:
        if len(shape) != 2 or shape.count(views) != 1:
            raise InputError(
                f"{name} is {dimensions(shape)} and there are {views} angles, which does not settle its axes.\n"
                "Name them with --axes, from angle, detector and slice."
            )
        axes = ["angle" if side == views else "detector" for side in shape]
    views, count, detectors = _layout(sinogram, axes)
    report.found(f"{name}, {dimensions(shape)}, with the axes {', '.join(axes)}.")
    report.assumed("a parallel beam, and that the values are line integrals and not counts.")
    degrees = _degrees(arrays, angles[0], views, "", report)
    return Sinograms(count, degrees, detectors, lambda first, last: _rows(sinogram, axes, first, last, name), detectors)


def _layout(array: Any, axes: Sequence[str]) -> tuple[int, int, int]:
    """The numbers of views, slices and detectors."""
    check_axes(axes, tuple(array.shape), _AXES | ({"angle": (0, 1)} if len(axes) < 3 else {}))
    length = dict(zip(axes, array.shape, strict=True))
    views, count, detectors = (length.get(axis, 1) for axis in _AXES)
    if 0 in array.shape:
        raise InputError(f"an array is {dimensions(array.shape)}, and so holds no measurements.")
    check_array_shape((views, detectors), "one sinogram")
    return views, count, detectors


def _rows(array: Any, axes: Sequence[str], first: int, last: int, name: str) -> np.ndarray:
    block = real(array[tuple(slice(first, last) if axis == "slice" else slice(None) for axis in axes)], name)
    absent = [axis for axis in _AXES if axis not in axes]
    order = [[*axes, *absent].index(axis) for axis in ("slice", "detector", "angle")]
    return block.reshape(*block.shape, *[1] * len(absent)).transpose(order)


def _degrees(arrays: Arrays, name: str, views: int, units: str, report: Report) -> np.ndarray:
    angles = real(arrays.whole(name), name).ravel()
    if len(angles) != views:
        raise InputError(f"{name} has {len(angles):,} angles, but the sinogram has {views:,} views.")
    narrow = views > 2 and 0 < np.ptp(angles) <= 2 * np.pi + 0.01
    if units.lower().startswith("rad"):
        return np.rad2deg(angles)
    if narrow and not units.lower().startswith("deg"):
        report.assumed(f"that {name} is in radians, since it spans only {np.ptp(angles):.2f}.")
        return np.rad2deg(angles)
    if narrow:
        report.doubt(f"{name} is said to be in degrees, but spans only {np.ptp(angles):.2f}. Is it in radians?")
    return angles


def _text(attribute: Any) -> str:
    value = np.asarray(attribute).ravel()[0]
    return value.decode() if isinstance(value, bytes) else str(value)
