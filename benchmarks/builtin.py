"""Train the prior that the package ships, or a variant of it for comparison.

Its images are IXI's T1 brains (CC BY-SA 3.0), the Colin27 head from Debian's mricron-data, and generated dead leaves.
An interrupted run goes on from its checkpoint.
"""

import argparse
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import torch

from injflow.core.architecture import GridArchitecture
from injflow.core.arrays import digest
from injflow.core.devices import choose_device
from injflow.io.readers import read_images
from injflow.io.storage import hdf5
from injflow.io.storage.prior import BUILTIN, read_prior, write_prior
from injflow.jobs.checkpoints import checkpoint_of, resume_and_save
from injflow.model.grid.prior import GridPrior
from injflow.training.grid.phases import plan
from injflow.training.grid.problems import Mixture, patches_in_a_batch, random_problem, simulator
from injflow.training.grid.run import fixed_problems, learning_rate
from injflow.training.grid.scenes import Example, dead_leaves
from injflow.training.schedule import Checkpoint, Save, Schedule

CREDIT = (
    "Trained on the IXI data set (brain-development.org/ixi-dataset, CC BY-SA 3.0) and on the Colin27 head, "
    "Copyright (C) 1993-2009 Louis Collins, McConnell Brain Imaging Centre, Montreal Neurological Institute, "
    "McGill University. These weights are under CC BY-SA 3.0."
)
ARCHITECTURE, IMAGE_SHAPE = GridArchitecture(any_pose=True), (1, 256, 256)
_MIXTURE = Mixture(varied=1, real=0.33, mri=0.25, any_pose=True, lesions=0.35)
_COLIN = Path("/usr/share/mricron/templates/ch2.nii.gz")


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("training", type=Path, help="axial T1 slices with 2 mm pixels, such as IXI's at 128×128")
    parser.add_argument("validation", type=Path, help="the same, of other subjects")
    parser.add_argument("--head", type=Path, default=_COLIN, help="a 1 mm volume (default: %(default)s)")
    parser.add_argument("--device", default="auto")


def load_examples(arguments: argparse.Namespace) -> tuple[list[Example], list[Example]]:
    """Those to train on and to validate on. Repeats make the brains 55% of the first, the head 25% and leaves 20%."""
    brains, validation = (
        [Example(torch.from_numpy(image[0]), 1.2) for image in read_images(path).images]
        for path in (arguments.training, arguments.validation)
    )
    volume = torch.from_numpy(nibabel.nifti1.load(arguments.head).get_fdata(dtype=np.float32))
    head = [Example(plane.contiguous(), 0.85) for axis in range(3) for plane in volume.unbind(axis)[15:-20]]
    torch.manual_seed(0)
    leaves = [Example(dead_leaves(256), 0.55) for _ in range(300)]
    others = [*head * round(len(brains) * 0.45 / len(head)), *leaves * round(len(brains) * 0.36 / len(leaves))]
    return brains + others, validation


@torch.no_grad()
def train(
    prior: GridPrior,
    examples: tuple[list[Example], list[Example]],
    minutes: float,
    resume: Checkpoint | None = None,
    save: Save | None = None,
    phases: int = 3,
    batch: int | None = None,
) -> GridPrior:
    """Run the first few `phases`: the soft projection, the spread, and the code's density."""
    batch = batch or patches_in_a_batch(prior.device)
    validation = partial(random_problem, examples[1], replace(_MIXTURE, lesions=0), prior.device)
    planned = plan(
        prior,
        simulator(examples[0], _MIXTURE, prior.device, batch),
        fixed_problems(validation, 12),
        learning_rate(minutes, trained=bool(prior.report)),
        [None] * phases,
        batch,
    )
    prior.report = Schedule(minutes, 0, resume, save).run(prior, planned) | {"credit": CREDIT}
    return prior


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flags(parser)
    parser.add_argument("--minutes", type=float, default=90)
    parser.add_argument("--from", dest="start", type=Path, help="go on from this prior")
    parser.add_argument("--batch", type=int, help="patches in a step (default: by the device)")
    parser.add_argument("--out", type=Path, default=BUILTIN)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    examples = load_examples(arguments)
    prior = GridPrior(ARCHITECTURE, IMAGE_SHAPE) if arguments.start is None else read_prior(arguments.start)
    assert isinstance(prior, GridPrior)
    inputs = {"images": arguments.training, "validation": arguments.validation, "head": arguments.head}
    origin = hdf5.provenance({"minutes": arguments.minutes}, inputs)
    origin["fingerprint"] = digest(str([origin, arguments.start]))
    checkpoint = checkpoint_of(arguments.out)
    prior.to(choose_device(arguments.device))
    train(prior, examples, arguments.minutes, *resume_and_save(checkpoint, origin), batch=arguments.batch)
    write_prior(arguments.out, prior, origin)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
