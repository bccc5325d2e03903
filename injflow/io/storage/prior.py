"""Prior files: the architecture as JSON, and the weights as plain datasets."""

from __future__ import annotations

import filecmp
import json
from pathlib import Path
from typing import TYPE_CHECKING

from injflow.io.storage import hdf5
from injflow.io.storage.protocol import json_object
from injflow.io.storage.weights import check_values, has_its_layout, is_grid, seal_layout, write_tensors

if TYPE_CHECKING:
    from injflow.model.grid.prior import GridPrior
    from injflow.model.prior import Prior

BUILTIN = Path(__file__).parents[2] / "model" / "builtin.h5"
"""The prior that the package ships."""


def prior_file(path: Path | None) -> Path:
    """The file that a user means: the built-in prior for None or the word `builtin`."""
    return BUILTIN if path is None or Path(path) == Path("builtin") else path


def write_prior(path: Path, prior: Prior | GridPrior, origin: hdf5.Provenance) -> None:
    """Write a prior file, atomically."""
    with hdf5.create(path, "prior", origin) as file:
        file.attrs.update(
            architecture=prior.architecture.model_dump_json(),
            image_shape=prior.image_shape,
            training=json.dumps(prior.report),
        )
        write_tensors(file.create_group("weights"), prior.state_dict())
        seal_layout(file)


def read_prior(path: Path) -> Prior | GridPrior:
    """Read and check a prior file, on the CPU."""
    from injflow.io.storage.models import prior_in

    with hdf5.open_file(path, "prior") as file:
        return prior_in(file, BUILTIN)


def check_prior(path: Path) -> None:
    """Raise what `read_prior` would. Its networks are built only where nothing else vouches for the weights' layout."""
    with hdf5.open_file(path, "prior") as file:
        if has_its_layout(file) or filecmp.cmp(path, BUILTIN, shallow=False):
            check_values(file)
            json_object(file, "training")
            return
    read_prior(path)


def served_shape(path: Path) -> tuple[int, ...] | None:
    """The one shape (C, H, W) that a prior's file serves, or None if it serves any size. No weight is read."""
    with hdf5.open_file(path, "prior") as file:
        return None if is_grid(file) else hdf5.image_shape(file)
