"""Guide files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from injflow.core.architecture import UnrolledSpec
from injflow.core.settings import checked
from injflow.io.storage import hdf5
from injflow.io.storage.prior import blank_grid_prior, check_weights, is_grid, read_tensors, write_tensors
from injflow.io.storage.protocol import json_object, protocol_fields, read_protocol, write_protocol
from injflow.io.storage.weights import check_values, has_its_layout, seal_layout

if TYPE_CHECKING:
    from injflow.inference.guide import AnyGuide


def write_guide(path: Path, guide: AnyGuide, origin: hdf5.Provenance) -> None:
    """Write a guide file, atomically."""
    with hdf5.create(path, "guide", origin) as file:
        file.attrs.update(
            architecture=guide.architecture.model_dump_json(),
            image_shape=guide.image_shape,
            prior=guide.prior,
            report=json.dumps(guide.report),
        )
        write_protocol(file, guide.protocol)
        write_tensors(file.create_group("weights"), guide.state_dict())
        seal_layout(file)


def read_guide(path: Path) -> AnyGuide:
    """Read and check a guide file, on the CPU."""
    import torch

    from injflow.inference.guide import GridGuide, Guide

    with hdf5.open_file(path, "guide") as file:
        made_for = hdf5.text(file, "prior"), read_protocol(file)
        guide: AnyGuide
        if is_grid(file):
            adapted, weights = blank_grid_prior(file, "adapted.")
            guide = GridGuide(adapted, *made_for)
        else:
            weights = read_tensors(hdf5.group(file, "weights"))
            architecture = checked(UnrolledSpec, json_object(file, "architecture"))
            with torch.random.fork_rng([]):
                guide = Guide(architecture, hdf5.image_shape(file), *made_for)
        check_weights(weights, guide.state_dict())
        guide.to(weights["adapted.scale" if is_grid(file) else "mean.position"].dtype).load_state_dict(weights)
        guide.report = json_object(file, "report")
    return guide.requires_grad_(False).eval()


def check_guide(path: Path) -> None:
    """Raise what `read_guide` would. Its networks are built only where the file does not vouch for their layout."""
    with hdf5.open_file(path, "guide") as file:
        if has_its_layout(file):
            check_values(file)
            hdf5.text(file, "prior")
            protocol_fields(file)
            json_object(file, "report")
            return
    read_guide(path)
