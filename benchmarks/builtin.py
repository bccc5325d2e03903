"""Train the prior that the package ships, or a variant of it for comparison.

Its images are IXI's T1 brains (CC BY-SA 3.0), the Colin27 head from Debian's mricron-data, clinical MRI and CT, and
generated objects. An interrupted run goes on from its checkpoint.
"""

import argparse
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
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
from injflow.training.grid.chance import happens
from injflow.training.grid.objects import dead_leaves, man_made
from injflow.training.grid.phases import plan
from injflow.training.grid.problems import Draft, Mixture, patches_in_a_batch, random_draft, simulator
from injflow.training.grid.run import fixed_problems, learning_rate
from injflow.training.grid.scenes import Example
from injflow.training.schedule import Checkpoint, Save, Schedule

CREDIT = (
    "Trained on the IXI data set (brain-development.org/ixi-dataset, CC BY-SA 3.0); on the Colin27 head, "
    "Copyright (C) 1993-2009 Louis Collins, McConnell Brain Imaging Centre, Montreal Neurological Institute, "
    "McGill University; and on clinical images from Sunnybrook Cardiac Data (Radau et al., public domain), "
    "Lesjak et al. (CC BY), Sudirman et al. (CC BY 4.0), The Cancer Imaging Archive's PROSTATEx (Litjens et al.), "
    "LIDC-IDRI (Armato et al.), TCGA-LUAD (Albertina et al.) and Soft-tissue-Sarcoma (Vallières et al.), "
    "all CC BY 3.0, Hanke et al. (PDDL), the SCI Institute, NeuroPoly and the QIM centre (MIT), FNNDSC (Apache-2.0), "
    "and Shan C Young, Paul Morgan and Chris Rorden (BSD-2-Clause). These weights are under CC BY-SA 3.0."
)
_RELEASED = ["636636eab316d4b250e5bd4271be632b005e163ff04a082c7d21caeb4403851f"]
"""The fingerprints of the built-in priors of earlier releases, whose guides go on working."""
ARCHITECTURE, IMAGE_SHAPE = GridArchitecture(any_pose=True, replaces=_RELEASED), (1, 256, 256)
_COLIN = Path("/usr/share/mricron/templates/ch2.nii.gz")
_SCANS = (
    (
        0.68,
        Mixture(varied=1, real=0.1, ct=0, mri=1, shots=0.1, any_pose=True, lesions=0.25),
        {"brains": 22, "head": 12, "mri": 44, "ct": 2, "leaves": 7, "made": 13},
    ),
    (
        0.32,
        Mixture(varied=1, real=1, ct=0.78, mri=0, any_pose=True, lesions=0.2),
        {"brains": 5, "head": 3, "mri": 12, "ct": 42, "leaves": 10, "made": 28},
    ),
)
"""For MRI and for real images: the share of the problems, what they are like, and each set's percentage of them."""
_HELD_OUT, _GENERATED = 0.12, 400
_VALIDATION_MINUTES, _MOST_VALIDATION_PATCHES = 12, 16

Sets = dict[str, list[Example]]


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("training", type=Path, help="axial T1 slices with 2 mm pixels, such as IXI's at 128×128")
    parser.add_argument("validation", type=Path, help="the same, of other subjects")
    parser.add_argument("anatomy", type=Path, help="a folder of clinical images: mri_*.npz, ct_*.npz and microct_*.npz")
    parser.add_argument("--head", type=Path, default=_COLIN, help="a 1 mm volume (default: %(default)s)")
    parser.add_argument("--device", default="auto")


def load_examples(arguments: argparse.Namespace) -> tuple[Sets, Sets]:
    """Those to train on and to validate on, which share no subject."""
    training: Sets = defaultdict(list)
    validation: Sets = defaultdict(list)
    for sets, path in (training, arguments.training), (validation, arguments.validation):
        sets["brains"] = [Example(torch.from_numpy(image[0]), 1.1, 0.9) for image in read_images(path).images]
    volume = torch.from_numpy(nibabel.nifti1.load(arguments.head).get_fdata(dtype=np.float32))
    training["head"] = [Example(plane.contiguous(), 0.85) for axis in range(3) for plane in volume.unbind(axis)[15:-20]]
    for path in sorted(arguments.anatomy.glob("*.npz")):
        with np.load(path) as file:
            images, subjects = torch.from_numpy(file["images"]).float(), file["subject"]
        # The last subjects of each file that has several are held out.
        names = list(dict.fromkeys(subjects))
        held = names[-math.ceil(_HELD_OUT * len(names)) :] if len(names) > 3 else []
        kind, adorned = ("mri", 0.4) if path.name.startswith("mri") else ("ct", 0.15)
        # Large clinical images are often interpolated, and shrinking them also averages their own noise.
        zoom = min(0.9, max(0.5, 215 / images.shape[-1]))
        for image, subject in zip(images, subjects, strict=True):
            (validation if subject in held else training)[kind].append(Example(image, zoom, adorned))
    torch.manual_seed(0)
    for sets, count in (training, _GENERATED), (validation, _GENERATED // 10):
        sets["leaves"] = [Example(dead_leaves(256), 0.55, 0.5) for _ in range(count)]
        sets["made"] = [Example(man_made(320), 0.45, 0) for _ in range(2 * count)]
    return training, validation


def mixed_drafts(sets: Sets, count: int) -> Callable[[], Draft]:
    """Of `count` patches, and of each kind in `_SCANS`."""
    sources = []
    for _, mixture, percentages in _SCANS:
        repeats = {name: round(500 * share / len(sets[name])) for name, share in percentages.items() if sets[name]}
        examples = [example for name in repeats for example in sets[name] * max(1, repeats[name])]
        sources.append(partial(random_draft, examples, mixture, count))
    return lambda: sources[0 if happens(_SCANS[0][0]) else 1]()


@torch.no_grad()
def train(
    prior: GridPrior,
    examples: tuple[Sets, Sets],
    minutes: float,
    resume: Checkpoint | None = None,
    save: Save | None = None,
    phases: Sequence[str] = (),
    batch: int | None = None,
) -> GridPrior:
    """Run the named `phases`, or all of them. The report keeps what an earlier run said of the others."""
    device, count = prior.device, batch or patches_in_a_batch(prior.device)
    source = simulator(mixed_drafts(examples[0], count), device)
    validation = mixed_drafts(examples[1], min(count, _MOST_VALIDATION_PATCHES))
    held_out = fixed_problems(lambda: validation().on(device), _VALIDATION_MINUTES)
    planned = plan(prior, source, held_out, learning_rate(minutes, trained=bool(prior.report)), [None] * 3, count)
    planned = [phase for phase in planned if not phases or phase.name in phases]
    report = Schedule(minutes, 0, resume, save).run(prior, planned)
    prior.report = report | {"phases": prior.report.get("phases", {}) | report["phases"], "credit": CREDIT}
    return prior


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flags(parser)
    parser.add_argument("--minutes", type=float, default=240)
    parser.add_argument("--from", dest="start", type=Path, help="go on from this prior")
    parser.add_argument("--batch", type=int, help="patches in a step (default: by the device)")
    parser.add_argument("--phases", nargs="+", default=(), choices=["projection", "spread", "density"])
    parser.add_argument("--out", type=Path, default=BUILTIN)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    examples = load_examples(arguments)
    prior = GridPrior(ARCHITECTURE, IMAGE_SHAPE) if arguments.start is None else read_prior(arguments.start)
    assert isinstance(prior, GridPrior)
    prior.architecture = ARCHITECTURE
    inputs = {"images": arguments.training, "validation": arguments.validation, "head": arguments.head}
    origin = hdf5.provenance({"minutes": arguments.minutes}, inputs)
    origin["fingerprint"] = digest(str([origin, arguments.start, arguments.phases]))
    checkpoint = checkpoint_of(arguments.out)
    prior.to(choose_device(arguments.device))
    train(prior, examples, arguments.minutes, *resume_and_save(checkpoint, origin), arguments.phases, arguments.batch)
    write_prior(arguments.out, prior, origin)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
