"""NeXus's NXtomo: one stack of frames, in which a key tells projections from flat and dark fields."""

from dataclasses import replace

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import ImportSettings
from injflow.io.importers.angles import given_degrees, in_degrees, stated_unit
from injflow.io.importers.files import HDF5, Arrays
from injflow.io.importers.radiographs import Radiographs, line_integrals
from injflow.io.importers.scan import Report, counted, refuse_flags
from injflow.io.importers.sinograms import Rows, Sinograms, layout

_PROJECTION, _FLAT, _DARK = 0, 1, 2
"""NXtomo's image keys. It has 3 for an invalid frame, and the ESRF's image_key_control has −1 for an alignment view."""
_PREFIXES = {"": 1e3, "c": 10, "centi": 10, "m": 1, "milli": 1, "n": 1e-6, "nano": 1e-6}
_PREFIXES |= dict.fromkeys(("u", "µ", "μ", "micro"), 1e-3)
_MILLIMETRES = {prefix + word: size for prefix, size in _PREFIXES.items() for word in ("m", "meter", "metre")}
_MILLIMETRES["micron"] = 1e-3


def likely_stacks(arrays: Arrays) -> list[str]:
    """The stacks that have image keys. An entry links to its stack from several groups, which counts as one."""
    groups = [name.removesuffix("image_key") for name in arrays if arrays.form == HDF5 and name.endswith("/image_key")]
    names = sorted((f"{group}data" for group in groups if f"{group}data" in arrays), key=len, reverse=True)
    stacks = {name.partition("/")[0]: name for name in reversed(names)}
    return sorted(stacks.values())


def read_nxtomo(arrays: Arrays, name: str, settings: ImportSettings, report: Report) -> Sinograms:
    """The stack in `name`, as (frame, row, detector). Invalid frames and alignment views are left out."""
    refuse_flags(settings, "NXtomo, whose axes are frame, row and detector", "axes")
    stack, group = arrays[name], name.removesuffix("data")
    if stack.ndim != 3:
        raise InputError(f"{name} is {dimensions(stack.shape)}, but NXtomo's stack is frames × rows × detectors.")
    frames, count, detectors = layout(stack, ("angle", "slice", "detector"))
    keys = _each_frame(arrays, _field(arrays, group, "image_key_control") or f"{group}image_key", frames)
    views, flats, darks = (np.flatnonzero(keys == key) for key in (_PROJECTION, _FLAT, _DARK))
    others = frames - len(views) - len(flats) - len(darks)
    report.found(
        f"NXtomo: {name}, with {counted(len(views), 'projection')}, {counted(len(flats), 'flat frame')} and "
        f"{counted(len(darks), 'dark frame')}.{f' Left out, as invalid or for alignment: {others}.' * bool(others)}"
    )
    if len(views) == 0 or len(flats) == 0:
        lacking = "flat field (image key 1)" if len(views) else "projection (image key 0)"
        raise InputError(f"it has no {lacking}.\nIf it holds line integrals, save them as sinogram, beside angles.")
    if settings.angles is not None:
        degrees = given_degrees(len(views), settings, report)
    elif turns := _field(arrays, group, "rotation_angle"):
        angles = real(_each_frame(arrays, turns, frames, views), turns)
        degrees = in_degrees(angles, turns, stated_unit(arrays, turns), settings, report)
    else:
        raise InputError("it has no rotation_angle. Give --angles.")
    _check_exposure(arrays, _field(arrays, group, "count_time"), keys)
    report.assumed("a parallel beam.")

    def rows(chosen: np.ndarray) -> Rows:
        runs = np.split(chosen, np.flatnonzero(np.diff(chosen) != 1) + 1)
        return lambda first, last: real(
            np.concatenate([stack[run[0] : run[-1] + 1, first:last] for run in runs]), name
        ).transpose(1, 2, 0)

    counts = Radiographs(count, detectors, degrees, rows(views), rows(flats), rows(darks) if len(darks) else None)
    counts = replace(counts, monitor=_monitor(arrays, f"{group.partition('/')[0]}/control/data", frames, views, flats))
    width, height = (_millimetres(arrays, _field(arrays, group, f"{axis}_pixel_size"), report) for axis in "xy")
    packed = stack.chunks[1] if stack.compression else 1
    return replace(line_integrals(counts, settings, report), unit_mm=width, slice_mm=height, packed_slices=packed)


def _field(arrays: Arrays, group: str, word: str) -> str | None:
    """The nearest array of this name in the stack's entry. The sample's own pixel size comes before the detector's."""
    parts = group.strip("/").split("/")
    for depth in range(len(parts), 0, -1):
        above = "/".join(parts[:depth])
        names = [name for name in arrays.numeric() if name.startswith(f"{above}/") and name.endswith(f"/{word}")]
        if names:
            sample = f"{group.partition('instrument/')[0]}sample/{word}"
            return sample if sample in arrays else names[0]
    return None


def _each_frame(arrays: Arrays, name: str, frames: int, views: np.ndarray | None = None) -> np.ndarray:
    """One value for each frame, or for each of `views`, which are all that some files list."""
    values = arrays.whole(name).ravel()
    if len(values) == frames:
        return values if views is None else values[views]
    if views is None or len(values) != len(views):
        raise InputError(f"{name} has {len(values):,} values, but there are {frames:,} frames.")
    return values


def _check_exposure(arrays: Arrays, name: str | None, keys: np.ndarray) -> None:
    if name is None or arrays[name].shape != keys.shape:
        return
    times = arrays.whole(name)[np.isin(keys, (_PROJECTION, _FLAT))]
    if times.min() > 0 and times.max() > 1.01 * times.min():
        raise InputError(
            f"its projections and flat fields were exposed for {times.min():g} to {times.max():g}, by {name}.\n"
            "Scale the frames to one exposure first."
        )


def _monitor(
    arrays: Arrays, name: str, frames: int, views: np.ndarray, flats: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The beam's strength in the views and the flat frames, where it is recorded for all of them and it varies."""
    if name not in arrays.numeric() or arrays[name].shape != (frames,) or arrays[name].dtype.kind == "c":
        return None
    strength = arrays.whole(name).astype(float)
    lit = strength[np.r_[views, flats]]
    return (strength[views], strength[flats]) if np.isfinite(lit).all() and 0 < lit.min() < lit.max() else None


def _millimetres(arrays: Arrays, name: str | None, report: Report) -> float | None:
    if name is None:
        return None
    unit, size = arrays.attribute(name, "units", "unit"), float(arrays.whole(name).ravel()[0])
    if (factor := _MILLIMETRES.get(unit.lower().removesuffix("s"))) is None or not 0 < size < np.inf:
        report.warn(f"{name} is {size:g} '{unit:.20}', which is no length, so the pixel's size is unknown.")
        return None
    return size * factor
