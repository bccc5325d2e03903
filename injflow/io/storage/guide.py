"""Guide files."""

import json
from pathlib import Path

import torch

from injflow.core.architecture import UnrolledSpec
from injflow.core.settings import checked
from injflow.inference.guide import Guide
from injflow.io.storage import hdf5
from injflow.io.storage.prior import check_weights, read_tensors, write_tensors
from injflow.io.storage.protocol import json_object, read_protocol, write_protocol


def write_guide(path: Path, guide: Guide, origin: hdf5.Provenance) -> None:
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


def read_guide(path: Path) -> Guide:
    """Read and check a guide file, on the CPU."""
    with hdf5.open_file(path, "guide") as file:
        architecture = checked(UnrolledSpec, json_object(file, "architecture"))
        weights = read_tensors(hdf5.group(file, "weights"))
        with torch.random.fork_rng([]):
            guide = Guide(architecture, hdf5.image_shape(file), hdf5.text(file, "prior"), read_protocol(file))
        check_weights(weights, guide.state_dict())
        guide.to(weights["mean.position"].dtype).load_state_dict(weights)
        guide.report = json_object(file, "report")
    return guide.requires_grad_(False).eval()
