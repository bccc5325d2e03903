"""What does the work: the whole model, the model without couplings, and a free network, trained for equal times.

With --density nothing is trained: the built-in prior's `projection` and `range` run with parts of its density left out.
"""

import argparse
import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from builtin import ARCHITECTURE, IMAGE_SHAPE, add_data_flags, load_examples, train
from common import print_table
from raw_cases import Case, read_cases
from simulated import imported, raw_case
from torch import Tensor

from injflow.core.settings import ReconstructSettings, SimulateSettings
from injflow.inference.grid.estimate import plug_and_play
from injflow.inference.preparation import Preparation
from injflow.inference.reconstruct import reconstruct
from injflow.io.readers import read_images
from injflow.io.storage.prior import BUILTIN, read_prior
from injflow.layers.wavelet import Haar
from injflow.model.grid.density import ImageDensity
from injflow.model.grid.frame import channels, smooth_phase
from injflow.model.grid.prior import GridPrior
from injflow.physics.simulation import simulate

_NOISE = 0.01


class FreeNetwork(GridPrior):
    """The same network, whose outputs are added to the image. It has no gates, and no range."""

    def cleaned(
        self, x: Tensor, pyramid: Sequence[tuple[Tensor, Tensor]], outputs: Sequence[Tensor], level: Tensor
    ) -> Tensor:
        change = torch.zeros_like(pyramid[-1][0])
        for lifting, output in reversed(list(zip(self.transform, outputs, strict=True))):
            change = lifting.synthesise(change + output[:, :2], output[:, 2:8])
        return x + level * change


class WithoutLemma8(ImageDensity):
    """The density of r alone, with a flat one on the range."""

    def log_prob(self, images: Tensor, noise: Tensor) -> Tensor:
        coarse, _ = _split(images)
        latents, log_volume = self.bijection(coarse.shape[1:], noise, level=1).pull(coarse)
        return super().log_prob(images, noise) + latents.square().sum(1) / 2 + log_volume


class RangeAlone(ImageDensity):
    """No learned density: r is only noise. Tweedie's formula is then F∘F†."""

    def log_prob(self, images: Tensor, noise: Tensor) -> Tensor:
        return -_split(images)[1].square().sum((1, 2, 3)) / (2 * noise.square())


def _split(images: Tensor) -> tuple[Tensor, Tensor]:
    x = channels(images * smooth_phase(images).conj()) if images.is_complex() else images[:, None]
    return Haar(x.shape[1:]).analyse(x)


def density_rows(validation: Path, count: int) -> list[dict[str, object]]:
    """Mean PSNR on the object, and the coverage of `range`, for simulated scans of `count` validation images."""
    images = read_images(validation).images
    truths = [image / np.quantile(image, 0.999) for image in images[len(images) // (2 * count) :: len(images) // count]]
    rng = np.random.default_rng(0)
    scans = {
        "MRI": [imported(raw_case(x[0], 4, _NOISE, rng).measured, _NOISE) for x in truths],
        "CT": [simulate(x[None], SimulateSettings(operator="ct", angles=30)) for x in truths],
        "sensing": [simulate(x[None], SimulateSettings(operator="structured")) for x in truths],
    }
    builtin = read_prior(BUILTIN)
    assert isinstance(builtin, GridPrior)
    rows: list[dict[str, object]] = []
    for name, kind in {"whole": ImageDensity, "without Lemma 8": WithoutLemma8, "none": RangeAlone}.items():
        prior = copy.deepcopy(builtin)
        prior.density = kind(prior.architecture.flow_widths).requires_grad_(False)
        prior.density.load_state_dict(builtin.density.state_dict())
        for method in "projection", "range":
            row: dict[str, object] = {"density": name, "method": method}
            for operator, batches in scans.items():
                results = [reconstruct(prior, scan, ReconstructSettings(method=method, draws=16)) for scan in batches]
                errors = [(result.mean[0].numpy() - x)[x > 0.05] for result, x in zip(results, truths, strict=True)]
                row[operator] = f"{np.mean([-10 * np.log10(np.mean(error**2)) for error in errors]):.1f}"
                held = [
                    ((result.lower[0].numpy() <= x) & (x <= result.upper[0].numpy()))[x > 0.05].mean()
                    for result, x in zip(results, truths, strict=True)
                ]
                row[f"{operator} coverage"] = f"{np.mean(held):.2f}" if method == "range" else ""
            rows.append(row)
    return rows


@torch.no_grad()
def psnr(prior: GridPrior, case: Case) -> float:
    [scan] = Preparation(imported(case.measured), prior.scale)()
    found = plug_and_play(prior, scan.model, ReconstructSettings().steps, raw=True)
    display = scan.display(found.model, found.image)
    image = scan.unit * display.centre if case.added_noise else scan.filled(found.model, found.image)
    assert image is not None
    return case.psnr(image[0, 0].numpy(), case.reference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flags(parser)
    parser.add_argument("scans", type=Path, help=read_cases.__doc__)
    parser.add_argument("--minutes", type=float, default=3, help="for each (default: %(default)s)")
    parser.add_argument("--density", type=int, metavar="IMAGES", help="ablate the density, on this many images")
    arguments = parser.parse_args()
    if arguments.density:
        print_table(density_rows(arguments.validation, arguments.density))
        return
    examples, haar = load_examples(arguments), ARCHITECTURE.model_copy(update={"couplings": False})
    variants = {
        "the whole model": (GridPrior, ARCHITECTURE),
        "without couplings": (GridPrior, haar),
        "a free network": (FreeNetwork, haar),
    }
    rows: list[dict[str, object]] = []
    for name, (kind, architecture) in variants.items():
        torch.manual_seed(0)
        prior = train(kind(architecture, IMAGE_SHAPE), examples, arguments.minutes, phases=["projection"])
        phase, scores = (
            prior.report["phases"]["projection"],
            [psnr(prior, case) for case in read_cases(arguments.scans)],
        )
        validation = f"{-10 * phase['best_loss'] / np.log(10):.2f}"
        rows.append({"model": name, "steps": phase["steps"], "patches": validation, "scans": f"{np.mean(scores):.2f}"})
    print_table(rows)


if __name__ == "__main__":
    main()
