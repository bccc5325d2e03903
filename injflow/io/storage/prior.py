"""Prior files: the architecture as JSON, and the weights as plain datasets."""

from __future__ import annotations

import filecmp
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from injflow.core.architecture import Architecture, GridArchitecture
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import checked
from injflow.io.storage import hdf5
from injflow.io.storage.protocol import json_object
from injflow.io.storage.weights import check_finite, check_values, has_its_layout, seal_layout

if TYPE_CHECKING:
    from torch import Tensor

    from injflow.model.grid.prior import GridPrior
    from injflow.model.prior import Prior

BUILTIN = Path(__file__).parents[2] / "model" / "builtin.h5"
"""The prior that the package ships."""
_FIRST_WITH_FLOW = {"prior": 4, "guide": 3}


def prior_file(path: Path | None) -> Path:
    """The file that a user means: the built-in prior for None or the word `builtin`."""
    return BUILTIN if path is None or Path(path) == Path("builtin") else path


def write_tensors(group: h5py.Group, tensors: Mapping[str, Tensor]) -> None:
    """Write a dataset for each tensor, under its name."""
    for name, tensor in tensors.items():
        # The checksum turns a damaged weight into an error.
        group.create_dataset(name, data=tensor.detach().cpu().numpy(), fletcher32=tensor.numel() > 1 or None)


def read_tensors(group: h5py.Group) -> dict[str, Tensor]:
    """Each dataset of the group as a tensor, on the CPU."""
    import torch

    return {name: torch.from_numpy(hdf5.numeric(group, name)) for name in group}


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
    with hdf5.open_file(path, "prior") as file:
        prior, weights = blank_grid_prior(file) if is_grid(file) else _blank_prior(file)
        check_weights(weights, prior.state_dict())
        prior.to(weights["scale" if is_grid(file) else "codes"].dtype).load_state_dict(weights)
        prior.report = json.loads(hdf5.text(file, "training"))
    return prior.requires_grad_(False).eval()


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


def is_grid(file: h5py.File) -> bool:
    """Whether a prior's or a guide's file is of the kind that serves any size."""
    return json_object(file, "architecture").get("kind") == "grid"


def blank_grid_prior(file: h5py.File, prefix: str = "") -> tuple[GridPrior, dict[str, Tensor]]:
    """An untrained prior of the file's architecture, and the weights for it, whose names all start with `prefix`.

    Both are in the present format, whichever the file's is.
    """
    import torch

    from injflow.io.storage.migrations import migrated
    from injflow.model.grid.prior import GridPrior

    architecture, weights = _networks(file)
    if hdf5.format_version(file) < _FIRST_WITH_FLOW[hdf5.kind_of(file)]:
        with hdf5.open_file(BUILTIN, "prior") as other:
            builtin = _networks(other)
        bare = {name.removeprefix(prefix): weight for name, weight in weights.items()}
        architecture, bare = migrated(architecture, bare, builtin)
        weights = {prefix + name: weight for name, weight in bare.items()}
    with torch.random.fork_rng([]):
        return GridPrior(checked(GridArchitecture, architecture), hdf5.image_shape(file)), weights


def _networks(file: h5py.File) -> tuple[dict[str, Any], dict[str, Tensor]]:
    return json_object(file, "architecture"), read_tensors(hdf5.group(file, "weights"))


def _blank_prior(file: h5py.File) -> tuple[Prior, dict[str, Tensor]]:
    """An untrained fixed-size prior, and its weights. Version 1 held no images, so it gains an empty set of them."""
    import torch

    from injflow.model.prior import Prior

    description, weights = _networks(file)
    architecture, shape = checked(Architecture, description), hdf5.image_shape(file)
    if hdf5.format_version(file) == 1:
        weights["held_out"] = torch.zeros(0, *shape)
    with torch.random.fork_rng([]):
        return Prior(architecture, shape, _rows(weights.get("codes")), _rows(weights.get("held_out"))), weights


def _rows(weight: Tensor | None) -> int:
    return len(weight) if weight is not None and weight.ndim else 0


def check_weights(weights: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    """Raise unless the names, shapes and types are as `expected`, and finite wherever they must be."""
    for name in sorted(weights.keys() ^ expected.keys()):
        raise InputError(f"/weights/{name} is {'not in the architecture' if name in weights else 'missing'}.")
    for name, weight in weights.items():
        if weight.shape != expected[name].shape:
            shapes = dimensions(weight.shape), dimensions(expected[name].shape)
            raise InputError("/weights/{} is {}, but the architecture needs {}.".format(name, *shapes))
        if weight.is_floating_point() != expected[name].is_floating_point():
            raise InputError(f"/weights/{name} has the wrong type, {weight.dtype}.")
        check_finite(name, weight.numpy())
