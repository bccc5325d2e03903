"""Result files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from injflow.errors import InputError, dimensions
from injflow.storage import hdf5

_MAPS = {
    "mean": "summary/mean",
    "std": "summary/std",
    "lower": "summary/lower",
    "upper": "summary/upper",
    "projection": "reconstruction/projection",
    "naive": "reconstruction/naive",
}
_DIAGNOSTICS = {name: f"diagnostics/{name}" for name in ("elbo", "misfit", "converged")}
_DRAWS = {"draws": "posterior/image", "latent": "posterior/latent", "log_prior": "posterior/log_prior"}
_AXES = {"image": ("channel", "row", "column"), "latent": ("latent_dim",), "log_prior": ()}


@dataclass(frozen=True)
class StoredResult:
    """A result file without its draws. `maps` are (B, C, H, W), by the names of `Result`'s fields."""

    maps: dict[str, np.ndarray]
    truth: np.ndarray | None
    names: list[str]
    misfit: np.ndarray
    converged: np.ndarray
    level: float
    calibrated: bool
    has_posterior: bool


def write_result(
    path: Path,
    chunks: Iterable[Mapping[str, np.ndarray]],
    count: int,
    level: float,
    companions: Mapping[str, np.ndarray],
    origin: hdf5.Provenance,
) -> None:
    """Write each chunk of images as it comes, so that memory does not grow with their number."""
    with hdf5.create(path, "result", origin) as file:
        file.create_group("summary").attrs.update(level=level, calibrated=False)
        file.update(companions)
        first = 0
        for chunk in chunks:
            rows = slice(first, first + len(chunk["mean"]))
            for name, values in chunk.items():
                dtype = bool if values.dtype == bool else np.float32
                if name in _DRAWS:
                    shape = (1, values.shape[1], count, *values.shape[2:])
                    file.require_dataset(_DRAWS[name], shape, dtype)[0, :, rows] = values.swapaxes(0, 1)
                else:
                    file.require_dataset((_MAPS | _DIAGNOSTICS)[name], (count, *values.shape[1:]), dtype)[rows] = values
            first = rows.stop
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


def read_result(path: Path) -> StoredResult:
    with hdf5.open_file(path, "result") as file:
        maps = {name: hdf5.numeric(file, place) for name, place in _MAPS.items()}
        truth = hdf5.numeric(file, "x_true") if "x_true" in file else None
        misfit, converged = (hdf5.numeric(file, _DIAGNOSTICS[name]) for name in ("misfit", "converged"))
        shape = maps["mean"].shape
        shapes = {array.shape for array in (*maps.values(), truth) if array is not None}
        if len(shape) != 4 or 0 in shape or len(shapes) > 1 or {misfit.shape, converged.shape} != {shape[:1]}:
            raise InputError(
                f"its maps and diagnostics do not all fit one shape B×C×H×W: the mean is {dimensions(shape)}."
            )
        labels = hdf5.dataset(file, "image_id")[()].tolist() if "image_id" in file else range(shape[0])
        return StoredResult(
            maps=maps,
            truth=truth,
            names=[label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels],
            misfit=misfit,
            converged=converged,
            level=hdf5.number(file["summary"], "level"),
            calibrated=bool(hdf5.number(file["summary"], "calibrated")),
            has_posterior="posterior" in file,
        )
