"""The /protocol group of guide and calibration files."""

import json
from typing import Any

import h5py
import torch

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.io.storage import hdf5
from injflow.physics.protocol import SIGNATURE_SIZE, Protocol


def write_protocol(file: h5py.File, protocol: Protocol) -> None:
    """Write `/protocol`: the operators' signatures, and the range of relative noise."""
    group = file.create_group("protocol")
    group.create_dataset("signatures", data=protocol.signatures.numpy(), fletcher32=True)
    low, high = protocol.noise
    group.attrs.update(least_noise=low, most_noise=high, parts=json.dumps(dict(protocol.parts)))


def read_protocol(file: h5py.File) -> Protocol:
    """Read and check `/protocol`."""
    group = hdf5.group(file, "protocol")
    stored = hdf5.dataset(group, "signatures")
    if stored.ndim != 2 or stored.shape[1] != SIGNATURE_SIZE or not len(stored):
        raise InputError(f"{stored.name} is {dimensions(stored.shape)}, but it must be B×{SIGNATURE_SIZE}.")
    noise = hdf5.number(group, "least_noise"), hdf5.number(group, "most_noise")
    if not 0 < noise[0] <= noise[1]:
        raise InputError("the noise levels of /protocol must be positive, with the least first.")
    signatures = torch.from_numpy(real(hdf5.numeric(group, "signatures"), stored.name))
    return Protocol(signatures, noise, json_object(group, "parts"))


def json_object(node: h5py.HLObject, name: str) -> dict[str, Any]:
    """An attribute that must be the text of a JSON object, parsed."""
    value = json.loads(hdf5.text(node, name))
    if not isinstance(value, dict):
        raise InputError(f"the attribute {name} of {node.name} must be a JSON object.")
    return value
