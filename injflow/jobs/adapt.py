"""From images, a prior and a measurement file to a guide for that file's protocol."""

import json
import logging
from pathlib import Path
from typing import Any

import torch

from injflow.core.arrays import digest
from injflow.core.devices import choose_device
from injflow.core.settings import AdaptSettings, ReconstructSettings
from injflow.io.readers import read_images
from injflow.io.storage import hdf5
from injflow.io.storage.access import derived_from
from injflow.io.storage.atomic import check_output
from injflow.io.storage.guide import write_guide
from injflow.io.storage.prior import read_prior
from injflow.jobs.checkpoints import checkpoint_of, resume_and_save
from injflow.jobs.like import about_images, scans_like
from injflow.jobs.solve import Models
from injflow.training.choice import guide_for

log = logging.getLogger(__name__)


def adapt(
    images: Path,
    prior: Path,
    like: Path,
    out: Path,
    settings: AdaptSettings,
    device: str,
    flow_run_id: str | None = None,
) -> dict[str, Any]:
    """Train, going on from `OUT.checkpoint` where one fits, and return the guide's report."""
    inputs, checkpoint = {"images": images, "prior": prior, "like": like}, checkpoint_of(out)
    for path in (out, checkpoint):
        check_output(path, inputs.values())
    chosen = choose_device(device)
    model = read_prior(prior).to(chosen)
    scans = scans_like(like, model, Models(prior), ReconstructSettings(), chosen)
    data = read_images(images, settings.size, settings.variable)
    origin = hdf5.provenance(settings.model_dump(mode="json"), inputs, flow_run_id)
    contents = [facts["sha256"] for facts in origin["inputs"].values()]
    origin |= {
        "fingerprint": digest(json.dumps([contents, origin["settings"], origin["version"]])),
        "device": chosen.type,
    }
    with derived_from(*inputs.values()):
        with about_images(images, prior):
            stack = torch.from_numpy(data.images)
            guide = guide_for(model, stack, data.subjects, scans, settings, *resume_and_save(checkpoint, origin))
        write_guide(out, guide, origin)
    checkpoint.unlink(missing_ok=True)
    log.info("Wrote %s.", out)
    return guide.report
