"""A linear expansion followed by flows cannot tie a knot in R³, but can in more dimensions (Lemma 2)."""

import logging
import math
from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import Tensor

from injflow.core.architecture import CouplingSpec, LayerSpec, LinearSpec, MixSpec
from injflow.layers.base import Chain
from injflow.model.build import build_chain
from injflow.research.studies.common import Outcome, Runs, minimise, plot_seeds

log = logging.getLogger(__name__)

_STEPS = 3000
_BATCH = 256
_CHECKED_POINTS = 100_000


def trefoil(t: Tensor) -> Tensor:
    """The (2, 3) torus knot."""
    radius = 2 + (3 * t).cos()
    return torch.stack([radius * (2 * t).cos(), radius * (2 * t).sin(), (3 * t).sin()], 1) / 2


def unknot(t: Tensor) -> Tensor:
    """The (1, 3) curve on the same torus, which winds as often round the tube but is not knotted."""
    radius = 2 + (3 * t).cos()
    return torch.stack([radius * t.cos(), radius * t.sin(), (3 * t).sin()], 1) / 2


_VARIANTS = {
    "unknot, in R³": (unknot, 3),
    "trefoil, in R³": (trefoil, 3),
    "trefoil, in R⁴": (trefoil, 4),
    "trefoil, in R⁷": (trefoil, 7),
}


def _circle(t: Tensor) -> Tensor:
    return torch.stack([t.cos(), t.sin()], 1)


def _lifted(points: Tensor, dimensions: int) -> Tensor:
    return torch.nn.functional.pad(points, (0, dimensions - 3))


def _fit(curve: Callable[[Tensor], Tensor], dimensions: int, steps: int) -> Chain:
    step: list[LayerSpec] = [CouplingSpec(hidden=[48, 48], repeat=2), MixSpec()]
    network = build_chain("manifold", [LinearSpec(learn=True), *step * 3], (2,), (dimensions,))
    with torch.no_grad():
        # From a plane of the axes, the gradient would never move the circle into the added dimensions.
        network.layers[0].initialise(torch.randn(64, dimensions))  # type: ignore[operator]

    def loss() -> Tensor:
        t = 2 * math.pi * (torch.arange(_BATCH) + torch.rand(())) / _BATCH
        return (network(_circle(t)) - _lifted(curve(t), dimensions)).square().sum(1).mean().sqrt()

    minimise(network, loss, steps, 5e-3)
    return network


def _measure(network: Chain, curve: Callable[[Tensor], Tensor]) -> tuple[dict[str, float], Tensor]:
    """Errors, and lower bounds on the Lipschitz constants from the chords between points of the circle."""
    t = torch.linspace(0, 2 * math.pi, _CHECKED_POINTS, dtype=torch.float64)
    circle = _circle(t)
    fitted = network.double()(circle)
    errors = (fitted - _lifted(curve(t), fitted.shape[1])).norm(dim=1)
    few = slice(0, -1, _CHECKED_POINTS // 4000)
    return {
        "rms error": float(errors.square().mean().sqrt()),
        "largest error": float(errors.max()),
        "Lipschitz constant": float((fitted.diff(dim=0).norm(dim=1) / circle.diff(dim=0).norm(dim=1)).max()),
        "that of the inverse": float((torch.pdist(circle[few]) / torch.pdist(fitted[few])).max()),
    }, fitted[::20, :3]


def run(seeds: int, effort: float) -> Outcome:
    """Fit each curve in each dimension, `seeds` times. `effort` multiplies the steps."""
    runs: Runs = {name: [] for name in _VARIANTS}
    figure = Figure((12, 7), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    target = torch.linspace(0, 2 * math.pi, 400)
    for column, (name, (curve, dimensions)) in enumerate(_VARIANTS.items(), 1):
        fits = []
        for seed in range(seeds):
            torch.manual_seed(seed)
            figures, fitted = _measure(_fit(curve, dimensions, math.ceil(effort * _STEPS)), curve)
            log.info("%s, seed %d: largest error %.3f", name, seed, figures["largest error"])
            runs[name].append(figures)
            fits.append((figures["largest error"], fitted))
        axes = top.add_subplot(1, len(_VARIANTS), column, projection="3d", title=f"{name} (best seed)")
        axes.plot(*curve(target).T.numpy(), color="0.75", linewidth=5, label="target")
        axes.plot(*min(fits, key=lambda fit: fit[0])[1].T.numpy(), color="firebrick", linewidth=1.2, label="fit")
        axes.view_init(elev=60)
        axes.set_axis_off()
    top.legend(*axes.get_legend_handles_labels(), loc="lower center", ncols=2)
    plot_seeds(
        bottom, runs, [["rms error", "largest error"], ["Lipschitz constant", "that of the inverse"]], log_scale=True
    )
    return Outcome(runs, figure)
