"""The /protocol group of guide and calibration files."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.io.storage import hdf5

if TYPE_CHECKING:
    from injflow.physics.protocol import Protocol

SIGNATURE_SIZE = 16
"""Numbers in each row of `/protocol/signatures`, in every version of the format."""


def write_protocol(file: h5py.File, protocol: Protocol) -> None:
    """Write `/protocol`: the operators' signatures, and the range of relative noise."""
    group = file.create_group("protocol")
    group.create_dataset("signatures", data=protocol.signatures.numpy(), fletcher32=True)
    low, high = protocol.noise
    group.attrs.update(least_noise=low, most_noise=high, parts=json.dumps(dict(protocol.parts)))


def protocol_fields(file: h5py.File) -> tuple[np.ndarray, tuple[float, float], dict[str, Any]]:
    """The checked signatures, range of noise and parts of `/protocol`."""
    group = hdf5.group(file, "protocol")
    stored = hdf5.dataset(group, "signatures")
    if stored.ndim != 2 or stored.shape[1] != SIGNATURE_SIZE or not len(stored):
        raise InputError(f"{stored.name} is {dimensions(stored.shape)}, but it must be B×{SIGNATURE_SIZE}.")
    noise = hdf5.number(group, "least_noise"), hdf5.number(group, "most_noise")
    if not 0 < noise[0] <= noise[1]:
        raise InputError("the noise levels of /protocol must be positive, with the least first.")
    return real(hdf5.numeric(group, "signatures"), stored.name), noise, json_object(group, "parts")


def json_object(node: h5py.HLObject, name: str) -> dict[str, Any]:
    """An attribute that must be the text of a JSON object, parsed."""
    value = json.loads(hdf5.text(node, name))
    if not isinstance(value, dict):
        raise InputError(f"the attribute {name} of {node.name} must be a JSON object.")
    return value
