"""Run injflow beside its peers on one measurement file, print the scores, and draw the reconstructions.

Models that are already in the output folder are used again. Each method runs in a process of its own, for its peak
memory, and is timed from its loaded model to its last image.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import peers
import torch
from common import injflow, print_table, run
from figures import Estimate, draw_side_by_side, scores
from torch import Tensor

import injflow as product
from injflow.evaluation.scores import psnr
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.inference.guide import AnyGuide
from injflow.io.readers import read_images
from injflow.io.storage.measurement import load_companions, load_measurements, measurement_layout
from injflow.training.data import channel_units
from injflow.training.split import Stack, split

TV_WEIGHTS = (3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
TUNING_IMAGES = 6

Method = Callable[[], Estimate]


class Case:
    """Each public method trains or tunes what it needs, and returns the function to time."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.images, self.path, self.out, self.minutes = (
            arguments.images,
            arguments.case,
            arguments.out,
            arguments.minutes,
        )
        measured = load_measurements(self.path)
        self.y, self.noise_std = torch.from_numpy(measured.y), float(measured.noise_std)
        self.physics = measured.operator.physics()

    def pseudo_inverse(self) -> Method:
        return lambda: Estimate(self.physics.A_dagger(self.y))

    def total_variation(self) -> Method:
        def solve(y: Tensor, weight: float) -> Tensor:
            return peers.total_variation(self.physics, y, torch.full((len(y),), weight), steps=300)

        weight = max(TV_WEIGHTS, key=lambda weight: self._tried(partial(solve, weight=weight)))
        return lambda: Estimate(solve(self.y, weight))

    def diffpir(self) -> Method:
        network = peers.small_drunet(self._data[1].shape[1])
        peers.trained(network, self.out / "drunet.pt", partial(peers.denoising, network, *self._data), self.minutes)
        sample = partial(peers.diffpir, network, self.physics, noise_std=self.noise_std)
        best = max(peers.DIFFPIR_SETTINGS, key=lambda each: self._tried(lambda y: sample(y, draws=4, **each).mean(1)))
        print(f"DiffPIR's settings: {best}", file=sys.stderr)
        return lambda: Estimate.from_draws(sample(self.y, draws=peers.DIFFPIR_DRAWS, **best))

    def supervised(self, budgets: int = 1) -> Method:
        training, validation = self._data
        offset, scale = training.offset.expand(validation.shape[1:]), training.scale
        whitened = WhitenedOperator.of(self.physics.operator(scale), torch.tensor(self.noise_std), offset, scale)
        network = peers.Supervised(whitened, budgets * self.minutes)
        objective = partial(network.objective, training, validation)
        peers.trained(network, self.out / f"supervised_{budgets}.pt", objective, budgets * self.minutes)

        def estimate() -> Estimate:
            parts = [network.estimate(rows, training.mirrored) for rows in network.whitened.data(self.y).split(8)]
            mean, std = torch.cat(parts, 1).unflatten(2, offset.shape) * scale
            return Estimate(mean + offset, std)

        return estimate

    def supervised_twice_as_long(self) -> Method:
        return self.supervised(2)

    def prior(self, draws: int = 64, guide: AnyGuide | None = None) -> Method:
        prior = product.load_prior(self._prior_file)

        def estimate() -> Estimate:
            given = {"guide": guide, "noise_std": self.noise_std, "draws": draws, "device": "cpu"}
            result = product.reconstruct(self.y, self.physics, prior, **given)  # type: ignore[arg-type]
            return Estimate(result.mean, result.std, result.draws)

        return estimate

    def prior_16(self) -> Method:
        return self.prior(16)

    def guide(self) -> Method:
        if not (path := self.out / "guide.h5").exists():
            given = "--prior", self._prior_file, "--like", self.path, "--minutes", self.minutes
            injflow("adapt", self.images, *given, "--device", "cpu", "--out", path)
        return self.prior(16, product.load_guide(path))

    @property
    def _prior_file(self) -> Path:
        if not (path := self.out / "prior.h5").exists():
            injflow(
                "train", self.images, "--arch", "fixed", "--minutes", self.minutes, "--device", "cpu", "--out", path
            )
        return path

    @cached_property
    def _data(self) -> tuple[Stack, Tensor]:
        """The same training and validation images as the prior's."""
        found = read_images(self.images)
        images = torch.from_numpy(found.images)
        return split(images, found.subjects, channel_units(images), 0.1, 0, None)

    def _tried(self, solve: Callable[[Tensor], Tensor]) -> float:
        """The PSNR on simulated scans of validation images."""
        training, validation = self._data
        truth = validation[:TUNING_IMAGES] * training.scale + training.offset
        torch.manual_seed(0)
        clean = self.physics.A(truth)
        y = clean + self.noise_std * torch.randn_like(clean) * (self.y != 0).any(0)
        return psnr(solve(y).clamp(0, 1).numpy(), truth.numpy())


METHODS = {
    "pseudo_inverse": "pseudo-inverse",
    "total_variation": "TV",
    "diffpir": "DiffPIR, 16 draws",
    "supervised": "supervised",
    "supervised_twice_as_long": "supervised, twice the time",
    "prior": "injflow, 64 draws",
    "prior_16": "injflow, 16 draws",
    "guide": "injflow guide, 16 draws",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="training images, with values from 0 to 1")
    parser.add_argument("case", type=Path, help="a measurement file with /x_true, one operator and one noise level")
    parser.add_argument("--minutes", type=float, default=15, help="for each model (default: %(default)s)")
    parser.add_argument("--out", type=Path, required=True, help="a folder for this case's models and picture")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--credit", default="", help="the images' source, for the picture")
    parser.add_argument("--one", choices=METHODS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.one:
        with torch.no_grad():
            method, began = getattr(Case(arguments), arguments.one)(), time.perf_counter()
            method().save(arguments.out / f"{arguments.one}.npz", time.perf_counter() - began)
        return
    truth = load_companions(arguments.case, *measurement_layout(arguments.case))["x_true"]
    rows, estimates = [], {}
    for name in arguments.methods:
        cost = run(__file__, *sys.argv[1:], "--one", name)
        estimates[METHODS[name]], seconds = Estimate.load(arguments.out / f"{name}.npz")
        speed = {"s per image": f"{seconds / len(truth):.3g}", "peak GB": f"{cost.peak_gb:.1f}"}
        rows.append({"method": METHODS[name], **scores(estimates[METHODS[name]], np.asarray(truth)), **speed})
    print_table(rows)
    estimates.pop(METHODS["prior_16"], None)
    draw_side_by_side(arguments.out / "comparison.png", truth, estimates, arguments.credit)


if __name__ == "__main__":
    main()
