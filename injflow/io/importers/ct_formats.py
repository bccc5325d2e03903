"""Which CT format a file is in, and the two that need little reading: Helsinki's structs and plain arrays."""

import math
from functools import partial

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import ImportSettings
from injflow.io.importers.angles import listed_angles, read_degrees
from injflow.io.importers.exchange import EXCHANGE, read_exchange
from injflow.io.importers.files import HDF5, Arrays
from injflow.io.importers.nxtomo import likely_stacks, read_nxtomo
from injflow.io.importers.radiographs import Radiographs, line_integrals
from injflow.io.importers.scan import Report, refuse_flags
from injflow.io.importers.sinograms import Rows, Sinograms, layout, read_rows

_CHALLENGE_DETECTORS, _CHALLENGE_SIDE = 560, 512
"""The Helsinki challenge's own reconstructions are this wide, for this many detectors."""
_FLAT_NAMES = ("flat", "flats", "white", "blank", "i0")


def likely_sinograms(arrays: Arrays) -> list[str]:
    """The arrays whose place or name says that they hold projections."""
    if EXCHANGE in arrays:
        return [EXCHANGE]
    counts = arrays.called("counts", "projections") if arrays.called(*_FLAT_NAMES) else []
    return likely_stacks(arrays) or arrays.called("sinogram", "sinograms", "sino") or counts


def read_sinograms(arrays: Arrays, settings: ImportSettings, report: Report) -> Sinograms:
    """The line integrals and the geometry, in whichever format the file has them."""
    if settings.axes:
        axes = ["slice" if axis == "frame" else axis for axis in settings.axes]
        settings = settings.model_copy(update={"axes": axes})
    planes = [name for name in arrays.numeric() if sum(side > 1 for side in arrays[name].shape) >= 2]
    name = arrays.choose(settings.variable, likely_sinograms(arrays) or planes, "a sinogram")
    if arrays[name].dtype.kind == "c":
        raise InputError(f"{name} holds complex numbers, but a sinogram is real. For k-space, give --kind mri.")
    parameters = f"{name.rpartition('.')[0]}.parameters."
    if arrays.form == HDF5 and name.startswith("exchange") and name.endswith("/data"):
        return read_exchange(arrays, name, settings, report)
    if name.endswith("/data") and f"{name.removesuffix('data')}image_key" in arrays:
        return read_nxtomo(arrays, name, settings, report)
    if any(other.startswith(parameters) for other in arrays):
        return _helsinki(arrays, name, parameters, settings, report)
    return _plain(arrays, name, settings, report)


def _helsinki(arrays: Arrays, name: str, parameters: str, settings: ImportSettings, report: Report) -> Sinograms:
    refuse_flags(settings, "a Helsinki struct, whose axes are angle and detector", "axes")
    sinogram, axes = arrays[name], ("angle", "detector")
    if len(sinogram.shape) != 2:
        raise InputError(f"{name} is {dimensions(sinogram.shape)}, a cone beam. Only one slice's fan can be imported.")
    views, _, detectors = layout(sinogram, axes)
    degrees = read_degrees(arrays, parameters + "angles", views, settings, report, "degrees")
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
        partial(read_rows, sinogram, axes, name),
        _CHALLENGE_SIDE if detectors == _CHALLENGE_DETECTORS else detectors,
        centre=(detectors - 1) / 2,
        source_distance=source / unit,
        detector_distance=(across - source) / unit,
        unit_mm=unit,
    )


def _plain(arrays: Arrays, name: str, settings: ImportSettings, report: Report) -> Sinograms:
    sinogram, shape = arrays[name], tuple(arrays[name].shape)
    angles, axes = next(iter(arrays.called("angles", "theta")), ""), settings.axes
    listed = settings.inputs.get("angles")
    if not angles and settings.angles is None:
        raise InputError(
            "it has no array called angles or theta.\n"
            "Give --angles and --axes, or save the sinogram beside its angles, in .npz or .mat."
        )
    if axes is None:
        if not angles and listed is None:
            raise InputError(
                f"{name} is {dimensions(shape)}, and a range of angles does not settle its axes.\n"
                "Name them with --axes, from angle, detector and slice."
            )
        views = math.prod(arrays[angles].shape) if listed is None else listed_angles(listed, max(shape, default=1)).size
        if len(shape) != 2 or shape.count(views) != 1:
            raise InputError(
                f"{name} is {dimensions(shape)} and there are {views} angles, which does not settle its axes.\n"
                "Name them with --axes, from angle, detector and slice."
            )
        axes = ["angle" if side == views else "detector" for side in shape]
    views, count, detectors = layout(sinogram, axes)
    report.found(f"{name}, {dimensions(shape)}, with the axes {', '.join(axes)}.")
    counted = name in arrays.called("counts", "projections") and arrays.called(*_FLAT_NAMES)
    report.assumed("a parallel beam" + ("." if counted else ", and that the values are line integrals and not counts."))
    degrees, read = read_degrees(arrays, angles, views, settings, report), partial(read_rows, sinogram, axes, name)
    if not counted:
        return Sinograms(count, degrees, detectors, read, detectors)
    flats, darks = (_frames(arrays, names, count, detectors) for names in (_FLAT_NAMES, ("dark", "darks")))
    assert flats is not None
    return line_integrals(Radiographs(count, detectors, degrees, read, flats, darks), settings, report)


def _frames(arrays: Arrays, names: tuple[str, ...], count: int, detectors: int) -> Rows | None:
    """One number, or frames that end in the detectors and, where there are several slices, in (slice, detector)."""
    if not (found := arrays.called(*names)):
        return None
    values, frame = real(arrays.whole(found[0]), found[0]), (count, detectors) if count > 1 else (detectors,)
    if values.size in (1, detectors):
        values = np.broadcast_to(values.ravel(), frame)
    if values.shape[-len(frame) :] != frame:
        raise InputError(f"{found[0]} is {dimensions(values.shape)}, but a frame must be {dimensions(frame)}.")
    return partial(read_rows, values.reshape(-1, count, detectors), ("angle", "slice", "detector"), found[0])
