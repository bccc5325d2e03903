"""What is in a file, for `injflow inspect`."""

import json
from pathlib import Path
from typing import Any

import h5py

from injflow.storage import hdf5

_NETWORK_GROUPS = ("weights", "best", "moments")


def describe(path: Path) -> dict[str, Any]:
    """The file's kind, provenance, main facts and datasets, as plain values."""
    with hdf5.open_file(path) as file:
        kind = hdf5.kind_of(file)
        datasets: dict[str, str] = {}

        def note(name: str, node: h5py.HLObject) -> None:
            if isinstance(node, h5py.Dataset) and not node.is_scale and name.split("/")[0] not in _NETWORK_GROUPS:
                datasets[f"/{name}"] = f"{node.dtype} {node.shape}"

        file.visititems(note)
        return {
            "kind": kind,
            "format_version": hdf5.format_version(file),
            **_FACTS[kind](file),
            "datasets": datasets,
            "provenance": hdf5.read_provenance(file),
        }


def _prior(file: h5py.File) -> dict[str, Any]:
    architecture = json.loads(hdf5.text(file, "architecture"))
    return {
        "image_shape": list(hdf5.image_shape(file)),
        "latent_dim": architecture["latent_dim"],
        "stored_numbers": sum(weight.size for weight in hdf5.group(file, "weights").values()),
        "architecture": architecture,
        "training": {
            name: value for name, value in json.loads(hdf5.text(file, "training")).items() if name != "settings"
        },
    }


def _checkpoint(file: h5py.File) -> dict[str, Any]:
    return {**json.loads(hdf5.text(file, "run")), "step": json.loads(hdf5.text(file, "state"))["step"]}


def _measurement(file: h5py.File) -> dict[str, Any]:
    operator, y = hdf5.group(file, "operator"), hdf5.dataset(file, "y")
    return {
        "images": y.shape[0] if y.shape else 0,
        "image_shape": list(hdf5.image_shape(operator)),
        "operator": hdf5.text(operator, "kind"),
        "noise_std": "see /noise_std" if "noise_std" in file else hdf5.number(y, "noise_std"),
    }


def _result(file: h5py.File) -> dict[str, Any]:
    summary = hdf5.group(file, "summary")
    return {
        "image_shape": list(hdf5.dataset(summary, "mean").shape[1:]),
        "level": hdf5.number(summary, "level"),
        "calibrated": bool(hdf5.number(summary, "calibrated")),
        "not_converged": (hdf5.numeric(file, "diagnostics/converged") == 0).nonzero()[0].tolist(),
    }


_FACTS = {"prior": _prior, "checkpoint": _checkpoint, "measurement": _measurement, "result": _result}
