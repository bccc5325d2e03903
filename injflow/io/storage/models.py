"""Building a prior, a guide or a calibration from its open file.

Importing this loads torch. Each kind's own module writes and checks its files without, and imports this to read one.
"""

import json
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor

from injflow.core.architecture import Architecture, GridArchitecture, UnrolledSpec
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import checked
from injflow.inference.calibration import Calibration, width_settings
from injflow.inference.guide import AnyGuide, GridGuide, Guide
from injflow.io.storage import hdf5
from injflow.io.storage.migrations import migrated
from injflow.io.storage.protocol import json_object, protocol_fields
from injflow.io.storage.weights import check_finite, is_grid
from injflow.model.grid.prior import GridPrior
from injflow.model.prior import Prior
from injflow.physics.protocol import Protocol

_FIRST_WITH_FLOW = {"prior": 4, "guide": 3}


def read_tensors(group: h5py.Group) -> dict[str, Tensor]:
    """Each dataset of the group as a tensor, on the CPU."""
    return {name: torch.from_numpy(hdf5.numeric(group, name)) for name in group}


def prior_in(file: h5py.File, builtin: Path) -> Prior | GridPrior:
    """The file's prior. One of any size from an earlier format takes its flow from the `builtin` prior's file."""
    prior, weights = _blank_grid_prior(file, builtin) if is_grid(file) else _blank_prior(file)
    _check_weights(weights, prior.state_dict())
    prior.to(weights["scale" if is_grid(file) else "codes"].dtype).load_state_dict(weights)
    prior.report = json.loads(hdf5.text(file, "training"))
    return prior.requires_grad_(False).eval()


def guide_in(file: h5py.File, builtin: Path) -> AnyGuide:
    """The file's guide. `builtin` is as in `prior_in`."""
    made_for = hdf5.text(file, "prior"), _protocol(file)
    guide: AnyGuide
    if is_grid(file):
        adapted, weights = _blank_grid_prior(file, builtin, "adapted.")
        guide = GridGuide(adapted, *made_for)
    else:
        architecture, weights = _networks(file)
        with torch.random.fork_rng([]):
            guide = Guide(checked(UnrolledSpec, architecture), hdf5.image_shape(file), *made_for)
    _check_weights(weights, guide.state_dict())
    guide.to(weights["adapted.scale" if is_grid(file) else "mean.position"].dtype).load_state_dict(weights)
    guide.report = json_object(file, "report")
    return guide.requires_grad_(False).eval()


def calibration_in(file: h5py.File, settings: dict[str, Any], **fields: Any) -> Calibration:
    """The file's calibration, from its checked attributes."""
    return Calibration(settings=width_settings(settings), protocol=_protocol(file), **fields)


def _protocol(file: h5py.File) -> Protocol:
    signatures, noise, parts = protocol_fields(file)
    return Protocol(torch.from_numpy(signatures), noise, parts)


def _blank_grid_prior(file: h5py.File, builtin: Path, prefix: str = "") -> tuple[GridPrior, dict[str, Tensor]]:
    """An untrained prior of the file's architecture, and the weights for it, whose names all start with `prefix`.

    Both are in the present format, whichever the file's is.
    """
    architecture, weights = _networks(file)
    if hdf5.format_version(file) < _FIRST_WITH_FLOW[hdf5.kind_of(file)]:
        with hdf5.open_file(builtin, "prior") as other:
            shipped = _networks(other)
        bare = {name.removeprefix(prefix): weight for name, weight in weights.items()}
        architecture, bare = migrated(architecture, bare, shipped)
        weights = {prefix + name: weight for name, weight in bare.items()}
    with torch.random.fork_rng([]):
        return GridPrior(checked(GridArchitecture, architecture), hdf5.image_shape(file)), weights


def _networks(file: h5py.File) -> tuple[dict[str, Any], dict[str, Tensor]]:
    return json_object(file, "architecture"), read_tensors(hdf5.group(file, "weights"))


def _blank_prior(file: h5py.File) -> tuple[Prior, dict[str, Tensor]]:
    """An untrained fixed-size prior, and its weights. Version 1 held no images, so it gains an empty set of them."""
    description, weights = _networks(file)
    architecture, shape = checked(Architecture, description), hdf5.image_shape(file)
    if hdf5.format_version(file) == 1:
        weights["held_out"] = torch.zeros(0, *shape)
    with torch.random.fork_rng([]):
        return Prior(architecture, shape, _rows(weights.get("codes")), _rows(weights.get("held_out"))), weights


def _rows(weight: Tensor | None) -> int:
    return len(weight) if weight is not None and weight.ndim else 0


def _check_weights(weights: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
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
