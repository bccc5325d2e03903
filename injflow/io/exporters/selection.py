"""The images of a result that are to be exported, read a few at a time."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, about, dimensions, reading
from injflow.core.limits import check_stack_shape
from injflow.io.readers.source import batches
from injflow.io.storage import hdf5
from injflow.io.storage.result import result_shape

MAPS = ("mean", "std", "lower", "upper")
_DIAGNOSTICS = ("misfit", "converged", "out_of_distribution", "ood_score", "gain")


@dataclass(frozen=True)
class Selection:
    path: Path
    summary: h5py.Group
    rows: np.ndarray
    per_image: dict[str, np.ndarray]
    """`image_id`, the diagnostics and, if the result has one, `affine`."""
    facts: dict[str, Any]
    """What the maps mean: `level`, `calibrated`, `point_estimate` and `provenance`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.summary["mean"].shape[1:])

    def blocks(self, name: str, channels: slice = slice(None)) -> Iterator[np.ndarray]:
        """One of `MAPS`, as little-endian float32 (b, C, H, W)."""
        stored = self.summary[name]
        for batch in batches(self.shape):
            rows = self.rows[batch]
            runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
            # Named here, since the writer around this would take a failed read for its own failure.
            with about(self.path), reading("HDF5"):
                block = np.concatenate([stored[run[0] : run[-1] + 1, channels] for run in runs], dtype="<f4")
            yield block

    def description(self) -> str:
        """All but the maps, as JSON, for a format that holds only one array."""
        per_image = {name: values.tolist() for name, values in self.per_image.items()}
        return json.dumps({"maps": MAPS, **self.facts, **per_image})


def chosen_rows(images: Sequence[int] | None, count: int) -> np.ndarray:
    if images is not None and not (len(images) and min(images) >= 0 and max(images) < count):
        raise InputError(f"it has {count} images, so --images takes numbers from 0 to {count - 1}.")
    return np.arange(count) if images is None else np.array(images)


def checked_shape(path: Path) -> tuple[int, ...]:
    shape = result_shape(path)
    with about(path):
        check_stack_shape(shape)
    return shape


@contextmanager
def select(path: Path, images: Sequence[int] | None) -> Iterator[Selection]:
    """The file stays open, so that an export holds one result even if a new one takes its name meanwhile."""
    checked_shape(path)
    with hdf5.open_file(path, "result") as file:
        summary, diagnostics = file["summary"], file["diagnostics"]
        count = len(summary["mean"])
        rows = chosen_rows(images, count)
        names = file["image_id"][()][rows].tolist() if "image_id" in file else rows.tolist()
        per_image = {"image_id": np.array([n.decode(errors="replace") if type(n) is bytes else str(n) for n in names])}
        per_image |= {name: hdf5.numeric(diagnostics, name)[rows] for name in _DIAGNOSTICS if name in diagnostics}
        if "affine" in file:
            if (shape := hdf5.dataset(file, "affine").shape or ()) != (count, 4, 4):
                raise InputError(f"/affine is {dimensions(shape)}, but it must be {count}×4×4.")
            affines = hdf5.numeric(file, "affine")
            real(affines, "/affine")
            per_image["affine"] = affines[rows].astype(float)
        facts = {
            "level": hdf5.number(summary, "level"),
            "calibrated": bool(hdf5.number(summary, "calibrated")),
            "point_estimate": "posterior" not in file,
            "provenance": hdf5.read_provenance(file),
        }
        yield Selection(path, summary, rows, per_image, facts)
