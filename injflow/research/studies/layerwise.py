"""Training the last block first (Corollary 1), beside training everything at once, for the same time."""

import logging
from typing import Any

import torch
from matplotlib.figure import Figure

from injflow.api import train
from injflow.core.architecture import ActNormSpec, Architecture, CouplingSpec, LinearSpec
from injflow.evaluation import flow_fit
from injflow.evaluation.scores import psnr
from injflow.phantoms import phantoms
from injflow.research.studies.common import Outcome, Runs, plot_seeds

log = logging.getLogger(__name__)

_MINUTES = 0.6
_SIDE = 16
_THREE_BLOCKS = Architecture(
    latent_dim=12,
    density=[CouplingSpec(hidden=[64], repeat=6), ActNormSpec()],
    manifold=[
        layer
        for shape in ([32], [96], None)
        for layer in (LinearSpec(shape=shape), CouplingSpec(hidden=[128], repeat=4))
    ],
    residual_width=4,
)


def run(seeds: int, effort: float) -> Outcome:
    """Train three blocks in reverse and jointly, `seeds` times each. `effort` multiplies the training."""
    images = phantoms(round(20_000 * min(effort, 1)) + 50, _SIDE, seed=0)
    unseen = torch.from_numpy(phantoms(round(2000 * min(effort, 1)) + 2, _SIDE, seed=1))[:, None] / 255
    runs: Runs = {"reverse": [], "joint": []}
    for seed in range(seeds):
        for order, figures in runs.items():
            settings: dict[str, Any] = {
                "order": order,
                "minutes": effort * _MINUTES,
                "seed": seed,
                "keep_training_codes": True,
            }
            prior = train(images, architecture=_THREE_BLOCKS, **settings)
            quality = psnr(prior.flow.project(unseen).numpy(), unseen.numpy())
            samples = prior.clip(flow_fit.sample(prior.flow, len(unseen) // 2, seed))
            to_samples, between_halves = flow_fit.wasserstein_beside_floor(samples, unseen)
            log.info("%s, seed %d: projection PSNR %.2f", order, seed, quality)
            figures.append(
                {"projection PSNR": quality, "W2 to samples": to_samples, "W2 between halves": between_halves}
            )
    figure = Figure((8, 3.5), layout="constrained")
    plot_seeds(figure, runs, [["projection PSNR"], ["W2 to samples", "W2 between halves"]])
    return Outcome(runs, figure)
