"""Result files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from injflow.core.errors import InputError, dimensions
from injflow.core.stored import StoredResult
from injflow.io.storage import hdf5

_MAPS = {
    "mean": "summary/mean",
    "std": "summary/std",
    "lower": "summary/lower",
    "upper": "summary/upper",
    "projection": "reconstruction/projection",
    "naive": "reconstruction/naive",
}
_OPTIONAL = ("out_of_distribution", "ood_score", "gain")
_DIAGNOSTICS = {name: f"diagnostics/{name}" for name in ("elbo", "misfit", "converged", *_OPTIONAL)}
_DRAWS = {"draws": "posterior/image", "latent": "posterior/latent", "log_prior": "posterior/log_prior"}
_COMPANIONS = ("x_true", "image_id", "affine")
_AXES = {"image": ("channel", "row", "column"), "latent": ("latent_dim",), "log_prior": ()}


def write_result(
    path: Path,
    chunks: Iterable[Mapping[str, np.ndarray]],
    count: int,
    level: float,
    companions: Mapping[str, np.ndarray],
    origin: hdf5.Provenance,
    calibrated: bool = False,
) -> None:
    """Write each chunk of images as it comes, so that memory does not grow with their number.

    The true images, names and affines come whole in `companions`, or by rows in the chunks.
    """
    with hdf5.create(path, "result", origin) as file:
        file.create_group("summary").attrs.update(level=level, calibrated=calibrated)
        file.update(companions)
        first = 0
        for chunk in chunks:
            rows = slice(first, first + len(chunk["mean"]))
            for name, values in chunk.items():
                dtype = bool if values.dtype == bool else np.float32
                if name in _COMPANIONS:
                    file.require_dataset(name, (count, *values.shape[1:]), values.dtype)[rows] = values
                elif name in _DRAWS:
                    shape = (1, values.shape[1], count, *values.shape[2:])
                    file.require_dataset(_DRAWS[name], shape, dtype)[0, :, rows] = values.swapaxes(0, 1)
                else:
                    file.require_dataset((_MAPS | _DIAGNOSTICS)[name], (count, *values.shape[1:]), dtype)[rows] = values
            first = rows.stop
        assert first == count, "rows that were never written would read as zeros"
        if "posterior" in file:
            _name_axes(file["posterior"])


def _name_axes(posterior: h5py.Group) -> None:
    """ArviZ and xarray find axes by their dimension scales."""
    for variable, own_axes in _AXES.items():
        draws = posterior[variable]
        for index, axis in enumerate(("chain", "draw", "scan", *own_axes)):
            if axis not in posterior:
                posterior.create_dataset(axis, data=np.arange(draws.shape[index])).make_scale(axis)
            draws.dims[index].attach_scale(posterior[axis])


def result_shape(path: Path) -> tuple[int, ...]:
    """(B, C, H, W), without reading an image."""
    with hdf5.open_file(path, "result") as file:
        return _checked_shape(file)


def read_result(path: Path, rows: slice | Sequence[int] | None = None) -> StoredResult:
    """All the images, or only those in `rows`, in that order."""
    with hdf5.open_file(path, "result") as file:
        count = _checked_shape(file)[0]
        rows = slice(None) if rows is None else rows
        indices = range(count)[rows] if isinstance(rows, slice) else rows
        if not len(indices) or not (isinstance(rows, slice) or all(0 <= index < count for index in rows)):
            raise InputError(f"it has {count} images, numbered from 0 to {count - 1}.")

        def read(place: str) -> np.ndarray:
            stored = file[place]
            values = stored[rows] if isinstance(rows, slice) else np.stack([stored[index] for index in rows])
            return values.astype(values.dtype.newbyteorder("="), copy=False)

        def optional(place: str) -> np.ndarray | None:
            return read(place) if place in file else None

        labels = read("image_id").tolist() if "image_id" in file else indices
        return StoredResult(
            maps={name: read(place) for name, place in _MAPS.items()},
            truth=optional("x_true"),
            names=[label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels],
            misfit=read(_DIAGNOSTICS["misfit"]),
            converged=read(_DIAGNOSTICS["converged"]),
            level=hdf5.number(file["summary"], "level"),
            calibrated=bool(hdf5.number(file["summary"], "calibrated")),
            has_posterior="posterior" in file,
            total=count,
            **{name: optional(_DIAGNOSTICS[name]) for name in _OPTIONAL},
        )


def _checked_shape(file: h5py.File) -> tuple[int, ...]:
    maps = [*_MAPS.values(), *({"x_true"} & set(file))]
    figures = [_DIAGNOSTICS[name] for name in ("misfit", "converged")]
    figures += [_DIAGNOSTICS[name] for name in _OPTIONAL if _DIAGNOSTICS[name] in file]
    for stored in (hdf5.dataset(file, place) for place in maps + figures):
        if stored.dtype.kind not in "biuf":
            raise InputError(f"{stored.name} holds values of type {stored.dtype}, but real numbers are needed.")
    shape = file[_MAPS["mean"]].shape or ()
    needed = dict.fromkeys(maps, shape) | dict.fromkeys([*figures, *({"image_id"} & set(file))], shape[:1])
    if len(shape) != 4 or 0 in shape or any(hdf5.dataset(file, place).shape != needed[place] for place in needed):
        raise InputError(f"its maps and diagnostics do not all fit one shape B×C×H×W: the mean is {dimensions(shape)}.")
    return shape
