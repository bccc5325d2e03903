"""Checkpoints of a training run that has not finished."""

import json
from pathlib import Path

from injflow.core.errors import InputError
from injflow.io.storage import hdf5
from injflow.io.storage.models import read_tensors
from injflow.io.storage.weights import write_tensors
from injflow.training.loop import PhaseState
from injflow.training.schedule import Checkpoint


def write_checkpoint(path: Path, run: Checkpoint, origin: hdf5.Provenance) -> None:
    """Write the weights, the optimiser's moments and the run's place, atomically."""
    state = run.state
    with hdf5.create(path, "checkpoint", origin) as file:
        file.attrs["run"] = json.dumps({"phase": run.phase, "seconds": run.seconds, "finished": run.finished})
        file.attrs["state"] = json.dumps({"step": state.step, "done": state.done, "history": state.history})
        write_tensors(file.create_group("weights"), run.weights)
        write_tensors(file.create_group("best"), state.best)
        moments = file.create_group("moments")
        for index, tensors in state.moments.items():
            write_tensors(moments.create_group(str(index)), tensors)


def read_checkpoint(path: Path, fingerprint: str) -> Checkpoint:
    """Read a checkpoint, and refuse it unless it was made from the inputs with that `fingerprint`."""
    with hdf5.open_file(path, "checkpoint") as file:
        if hdf5.read_provenance(file).get("fingerprint") != fingerprint:
            raise InputError("it was made from other images or settings.")
        state = PhaseState(
            **json.loads(hdf5.text(file, "state")),
            best=read_tensors(file["best"]),
            moments={int(index): read_tensors(group) for index, group in file["moments"].items()},
        )
        return Checkpoint(**json.loads(hdf5.text(file, "run")), state=state, weights=read_tensors(file["weights"]))
