"""Non-Cartesian samples and their trajectory, from ISMRMRD's records or from arrays."""

import math
from collections.abc import Callable

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, about, dimensions
from injflow.core.limits import check_unpacked
from injflow.core.scan_info import ScanInfo
from injflow.core.settings import ImportSettings
from injflow.io.importers.files import BART, Arrays
from injflow.io.importers.kspace import OTHER_AXES, check_complex, likely_kspace, named_lengths
from injflow.io.importers.mri_axes import Stack, bart_others
from injflow.io.importers.mri_header import non_cartesian
from injflow.io.importers.mri_source import Shots, check_layout
from injflow.io.importers.records import Records, kept
from injflow.io.importers.scan import Report
from injflow.physics.specs.non_cartesian import check_size

TRAJECTORY_NAMES = ("traj", "trajectory", "ktraj", "coord", "coords")
_AXES = OTHER_AXES | {"shot": (0, 1), "sample": (1, 1)}
_NEAR = 1.45
"""A trajectory reaches the edge of k-space to within this factor: a little over √2, for the corners."""


def array_shots(arrays: Arrays, holder: Arrays, settings: ImportSettings, report: Report) -> Shots:
    """The samples in `arrays`, on the trajectory in `holder`, which may be the same file."""
    named = holder.called(*TRAJECTORY_NAMES)
    likely = [name for name in likely_kspace(arrays) or arrays.numeric() if holder is not arrays or name not in named]
    name = arrays.choose(settings.variable, likely, "k-space")
    shape = tuple(arrays[name].shape)
    check_complex(arrays, name, settings)
    points = _stored_points(holder)
    axes = settings.axes or _axes(shape, points.shape[:-1], arrays.form)
    length = named_lengths(axes, shape, _AXES)
    stack, coils = Stack(arrays[name], axes, ("coil", "shot", "sample")), length.get("coil", 1)
    trajectory = _matched(
        points, [(axis, n) for axis, n in zip(axes, shape, strict=True) if axis not in ("coil", "part")]
    )
    sides, scale = _grid(points, settings, report)
    check_size(coils, length.get("shot", 1) * length["sample"], sides)
    check_layout(coils, sides)
    check_unpacked((coils, *sides), 8, 8 * math.prod(shape), "the grid that its trajectory spans")
    report.found(f"{name}, {dimensions(shape)}, with the axes {', '.join(axes)}, on a trajectory.")
    return Shots(
        count=stack.count,
        coils=coils,
        sides=sides,
        read=stack.read,
        trajectory=lambda number: trajectory(number) * scale,
        index=stack.index,
        info=ScanInfo(bart_axes={"row": 0, "column": 1} | stack.places if arrays.form == BART else {}),
    )


def ismrmrd_shots(records: Records, holder: Arrays | None, settings: ImportSettings, report: Report) -> Shots:
    """Each record is a shot. Its points come with it unless `holder` has them, as x (columns) and y (rows)."""
    header, heads = records.header, records.heads[np.concatenate(records.images)]
    if header.matrix[2] > 1 or np.ptp(heads["idx"]["kspace_encode_step_2"]):
        raise _three_dimensional()
    if holder is None and heads["trajectory_dimensions"].min() < 2:
        raise non_cartesian(f"its trajectory is {header.trajectory}")
    lengths = {len(range(2**16)[kept(head)]) for head in heads}
    if len(lengths) > 1 or len({len(numbers) for numbers in records.images}) > 1:
        raise InputError("its shots or its images differ in their numbers of samples, which cannot be imported.")
    shots, samples = len(records.images[0]), lengths.pop()
    check_size(records.coils, shots * samples, (1, 1))

    def stored(number: int) -> np.ndarray:
        each = records.each(records.images[number])
        points = [
            line["traj"].reshape(-1, line["head"]["trajectory_dimensions"])[kept(line["head"]), :2] for line in each
        ]
        return real(np.stack(points), "its trajectory")

    points: Callable[[int], np.ndarray] = stored
    if holder is not None:
        points = _matched(
            _stored_points(holder), [("slice", len(records.images)), ("shot", shots), ("sample", samples)]
        )
    matrix = header.shown_matrix if all(header.shown_matrix[:2]) else header.matrix
    field = header.shown_mm if all(header.shown_mm[:2]) else header.field_mm
    if not all(matrix[:2]):
        raise InputError("its header states no matrix, so the trajectory's unit is unknown.")
    scale = _unit(points(0), np.array(matrix[:2]), np.array(field[:2]), header.oversampling[0], report)
    sides = _stated_sides(settings) or (matrix[1], matrix[0])
    check_size(records.coils, shots * samples, sides)
    check_layout(records.coils, sides)
    records.check_grid(1, sides)
    return Shots(
        count=len(records.images),
        coils=records.coils,
        sides=sides,
        read=lambda number: np.stack(list(map(records.samples, records.each(records.images[number]))), 1),
        trajectory=lambda number: (points(number) * scale)[..., ::-1],
        field_mm=(field[1], field[0], header.thickness_mm),
        placement=records.placement("phase", "read", "slice"),
        index=records.index,
        info=ScanInfo(identifiers=header.identifiers),
        noise=records.noise(),
    )


def _three_dimensional() -> InputError:
    return InputError("its trajectory is three-dimensional, and only one in a plane can be imported.")


def _stored_points(holder: Arrays) -> np.ndarray:
    """(…, 2). The coordinates are BART's first axis, any first or last axis of 2 or 3, or a complex number's parts."""
    with about(holder.path):
        if len(names := holder.called(*TRAJECTORY_NAMES) or holder.numeric()) != 1:
            raise InputError("it must hold one array, or one that is called trajectory.")
        stored = holder.whole(names[0])
        if stored.dtype.kind == "c" and holder.form != BART and stored.imag.any():
            return real(np.stack([stored.real, stored.imag], -1), "the trajectory")
        if stored.ndim < 2 or not {stored.shape[0], stored.shape[-1]} & {2, 3} or stored.size == 0:
            raise InputError(f"the trajectory is {dimensions(stored.shape)}, with no first or last axis of 2 or 3.")
        last = holder.form != BART and stored.shape[-1] in (2, 3)
        points = real(stored.real if last else np.moveaxis(stored.real, 0, -1), "the trajectory")
        if points[..., 2:].any():
            raise _three_dimensional()
        return points[..., :2]


def _axes(shape: tuple[int, ...], points: tuple[int, ...], form: str) -> list[str]:
    """The trajectory's own axes are the shots and the longer, their samples. One more is the coils'."""
    if form == BART:
        return ["slice", "sample", "shot", *bart_others(shape)]
    wanted, long = [side for side in points if side > 1], [place for place, side in enumerate(shape) if side > 1]
    for places in (long[-len(wanted) :], long[: len(wanted)]):
        if len(wanted) <= 2 and len(long) <= len(wanted) + 1 and sorted(shape[p] for p in places) == sorted(wanted):
            names = dict(zip(sorted(places, key=shape.__getitem__)[::-1], ("sample", "shot"), strict=False))
            return [names.get(place, "coil" if side > 1 else "slice") for place, side in enumerate(shape)]
    raise InputError(
        f"the array is {dimensions(shape)} and its trajectory has {dimensions(points)} points, which does not settle "
        "its axes.\nName them with --axes, from slice, frame, coil, shot and sample."
    )


def _matched(points: np.ndarray, axes: list[tuple[str, int]]) -> Callable[[int], np.ndarray]:
    """Each image's (shots, samples, 2). The points have the samples' long axes, or leave out some axes of images."""
    given, axes = points.reshape(*(side for side in points.shape[:-1] if side > 1), 2), [a for a in axes if a[1] > 1]
    inner = [place for place, (name, _) in enumerate(axes) if name in ("shot", "sample")]
    outer = [place for place in range(len(axes)) if place not in inner]
    for places in (range(len(axes)), inner, *(sorted([*inner, place]) for place in outer), inner[::-1]):
        if given.shape[:-1] != tuple(axes[place][1] for place in places):
            continue
        ordered = given.transpose(*np.argsort(places), -1)
        spread = ordered.reshape(*(side if place in places else 1 for place, (_, side) in enumerate(axes)), 2)
        whole = np.broadcast_to(spread, (*(side for _, side in axes), 2))
        return Stack(whole, [*(name for name, _ in axes), "axis"], ("shot", "sample", "axis")).read
    raise InputError(
        f"its trajectory has {dimensions(given.shape[:-1])} points, but each coil has "
        f"{dimensions(tuple(side for _, side in axes))} samples."
    )


def _stated_sides(settings: ImportSettings) -> tuple[int, ...] | None:
    if settings.image_shape and len(settings.image_shape) != 2:
        raise InputError("--image-shape takes H W for non-Cartesian MRI, whose image is complex.")
    if settings.image_shape:
        return tuple(settings.image_shape)
    return None if settings.size is None else (settings.size, settings.size)


def _grid(points: np.ndarray, settings: ImportSettings, report: Report) -> tuple[tuple[int, ...], np.ndarray]:
    """The image's sides, and the factor that gives cycles per field of view."""
    reach, sides = np.abs(points).reshape(-1, 2).max(0), _stated_sides(settings)
    if reach.max() > np.pi * _NEAR:
        if sides is None:
            # Spokes and arms reach a circle, though none need lie along an axis.
            radius = np.linalg.norm(points, axis=-1).max()
            if reach.min() > 0.8 * reach.max():
                reach = np.full(2, radius if radius < 1.05 * reach.max() else reach.max())
            sides = tuple(2 * math.ceil(extent - 1e-3) for extent in reach)
            report.assumed(f"images of {dimensions(sides)}, as far as the trajectory reaches (--size changes this).")
        return sides, np.ones(2)
    if sides is None:
        raise InputError(
            f"its trajectory reaches only {reach.max():.3g}, so it is not in cycles per field of view.\n"
            "Give the image's side with --size, if it is in cycles or radians per pixel."
        )
    cycles = reach.max() < 0.5 * _NEAR
    if not cycles and reach.max() < np.pi / _NEAR:
        raise InputError(
            f"its trajectory reaches {reach.max():.3g}, which fits no unit. Give it in cycles per field of view."
        )
    report.assumed(
        f"that the trajectory is in {'cycles' if cycles else 'radians'} per pixel, as it reaches {reach.max():.3g}."
    )
    return sides, np.array(sides) / (1 if cycles else 2 * np.pi)


def _unit(
    points: np.ndarray, matrix: np.ndarray, field_mm: np.ndarray, oversampling: float, report: Report
) -> np.ndarray:
    """ISMRMRD prescribes no unit, so it is the one in which the trajectory reaches the edge of the image's band."""
    units = {
        "cycles per pixel": matrix,
        "radians per pixel": matrix / (2 * np.pi),
        "cycles per field of view": np.ones(2),
        "cycles per encoded field of view": np.ones(2) / oversampling,
        "cycles per metre": field_mm / 1000,
    }
    reach = {name: np.linalg.norm(points * scale / matrix, axis=-1).max() * 2 for name, scale in units.items()}
    name = min(reach, key=lambda name: abs(np.log(reach[name] or 1e-30)))
    if not 1 / _NEAR < reach[name] < _NEAR:
        raise InputError(
            f"its trajectory reaches {np.abs(points).max():.3g}, which fits no unit for a matrix of "
            f"{dimensions(tuple(matrix))}.\nGive it in cycles per field of view, with --trajectory."
        )
    report.assumed(f"that the trajectory is in {name}, in which it reaches the edge of k-space.")
    return units[name]
