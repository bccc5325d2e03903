"""Keeping a training run's checkpoint beside its output."""

import logging
import time
from pathlib import Path

from injflow.core.errors import InputError
from injflow.io.storage import hdf5
from injflow.io.storage.checkpoint import read_checkpoint, write_checkpoint
from injflow.training.schedule import Checkpoint, Save

log = logging.getLogger(__name__)

_SHARE_OF_TIME = 0.02
"""The most of a run's time that writing checkpoints may take. A round number, not tuned."""


def checkpoint_of(out: Path) -> Path:
    """The path `OUT.checkpoint`."""
    return out.with_name(f"{out.name}.checkpoint")


def resume_and_save(path: Path, origin: hdf5.Provenance) -> tuple[Checkpoint | None, Save]:
    """The checkpoint at `path`, if it has the origin's fingerprint, and a function that renews it now and then."""
    due = 0.0

    def save(run: Checkpoint) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            write_checkpoint(path, run, origin)
            due = now + (time.monotonic() - now) / _SHARE_OF_TIME

    try:
        return read_checkpoint(path, origin["fingerprint"]) if path.exists() else None, save
    except InputError as error:
        log.warning("Starting afresh, not from %s", error)
        return None, save
