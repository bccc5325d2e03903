"""Guide files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from injflow.io.storage import hdf5
from injflow.io.storage.prior import BUILTIN
from injflow.io.storage.protocol import json_object, protocol_fields, write_protocol
from injflow.io.storage.weights import check_values, has_its_layout, seal_layout, write_tensors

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
    from injflow.io.storage.models import guide_in

    with hdf5.open_file(path, "guide") as file:
        return guide_in(file, BUILTIN)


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
