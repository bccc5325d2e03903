"""The embedding gap and W2 fall as capacity grows (Theorem 1)."""

import logging
import math

import torch
from matplotlib.figure import Figure
from torch import Tensor

from injflow.core.architecture import ActNormSpec, Architecture, CouplingSpec, LayerSpec, LinearSpec
from injflow.evaluation import flow_fit
from injflow.model.build import build_flow
from injflow.model.flow import InjectiveFlow
from injflow.research.studies.common import Outcome, Runs, minimise, plot_seeds

log = logging.getLogger(__name__)

# Theorem 1 asks for 3n + 1 dimensions around a surface.
_SHAPE = (1, 1, 7)
_STEPS = 1200
_BATCH = 256
_TEST_POINTS = 4000
_CAPACITIES = {
    "linear": (0, 0),
    "2 couplings, width 4": (2, 4),
    "4 couplings, width 12": (4, 12),
    "6 couplings, width 64": (6, 64),
}


def surface(count: int) -> Tensor:
    """Points of a rippled square in R⁷, crowded towards its corners."""
    a, b = (1.5 * (2 * torch.rand(2, count) - 1)).sin()
    ripples = [(3 * a).sin(), (3 * b).cos(), (2 * a + 2 * b).sin(), (4 * a).cos() * b, (3 * a * b).sin()]
    return torch.stack([2 * a, 2 * b, *(0.6 * ripple for ripple in ripples)], 1).view(count, *_SHAPE)


def _fit(couplings: int, width: int, steps: int) -> InjectiveFlow:
    def stack(spline: bool) -> list[LayerSpec]:
        return [
            CouplingSpec(hidden=[width, width], transform="spline" if spline else "affine") for _ in range(couplings)
        ]

    architecture = Architecture(
        latent_dim=2, density=[*stack(spline=True), ActNormSpec()], manifold=[LinearSpec(), *stack(spline=False)]
    )
    flow = build_flow(architecture, _SHAPE)

    def projection_loss() -> Tensor:
        x = surface(_BATCH)
        return (flow.project(x) - x).square().mean().sqrt()

    with torch.no_grad():
        flow.manifold.initialise(surface(_TEST_POINTS))
    minimise(flow.manifold, projection_loss, steps, 1e-2)
    codes = flow.encode(surface(50_000))
    with torch.no_grad():
        flow.density.initialise(codes)
    minimise(
        flow.density, lambda: -flow.code_log_prob(codes[torch.randint(len(codes), (_BATCH,))]).mean(), steps // 2, 5e-3
    )
    return flow


def run(seeds: int, effort: float) -> Outcome:
    """Fit the surface with flows of growing size, `seeds` times each. `effort` multiplies the steps."""
    runs: Runs = {name: [] for name in _CAPACITIES}
    for name, (couplings, width) in _CAPACITIES.items():
        for seed in range(seeds):
            torch.manual_seed(seed)
            points = surface(math.ceil(min(effort, 1) * _TEST_POINTS) + 2)
            flow = _fit(couplings, width, math.ceil(effort * _STEPS))
            gap = flow_fit.embedding_gap(flow, points)
            to_samples, between_halves = flow_fit.wasserstein_beside_floor(
                flow_fit.sample(flow, len(points) // 2, seed), points
            )
            log.info("%s, seed %d: gap about %.3f, W2 %.3f", name, seed, gap.below, to_samples)
            runs[name].append(
                {
                    "gap, from below": gap.below,
                    "gap, from above": gap.above,
                    "W2 to samples": to_samples,
                    "W2 between halves": between_halves,
                }
            )
    figure = Figure((11, 4), layout="constrained")
    plot_seeds(figure, runs, [["gap, from above", "gap, from below"], ["W2 to samples", "W2 between halves"]])
    return Outcome(runs, figure)
