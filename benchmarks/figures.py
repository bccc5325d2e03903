"""Scores and pictures that treat every method alike. Images have values from 0 to 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import avg_pool2d

from injflow.evaluation.scores import psnr

Z_90 = 1.6448536
BLOCK = 8
OBJECT = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: Tensor
    std: Tensor | None = None
    draws: Tensor | None = None

    @classmethod
    def from_draws(cls, draws: Tensor) -> "Estimate":
        return cls(draws.mean(1), draws.std(1), draws)

    def save(self, path: Path, seconds: float) -> None:
        np.savez(path, seconds=seconds, **{name: part.numpy() for name, part in vars(self).items() if part is not None})

    @classmethod
    def load(cls, path: Path) -> tuple["Estimate", float]:
        with np.load(path) as file:
            parts = {name: torch.from_numpy(file[name]) for name in file if name != "seconds"}
            return cls(**parts), float(file["seconds"])


def scores(estimate: Estimate, truth: np.ndarray) -> dict[str, object]:
    """Where a method gives no draws, a block's interval can only take its pixels to be independent."""
    mean, x = estimate.mean.clamp(0, 1), torch.from_numpy(truth)
    row: dict[str, object] = {"PSNR": f"{psnr(mean.numpy(), truth):.2f}"}
    if estimate.std is None:
        return row | dict.fromkeys(("coverage", "interval score", "regions"), "–")
    lower, upper = (mean - Z_90 * estimate.std).clamp(0, 1), (mean + Z_90 * estimate.std).clamp(0, 1)
    miss = (lower - x).clamp(min=0) + (x - upper).clamp(min=0)
    if estimate.draws is None:
        centre, spread = _blocks(estimate.mean), _blocks(estimate.std.square()).sqrt() / BLOCK
    else:
        spread, centre = torch.std_mean(_blocks(estimate.draws), 1)
    held = (centre - _blocks(x)).abs() <= Z_90 * spread
    return row | {
        "coverage": f"{(miss == 0)[x > OBJECT].float().mean():.3f}",
        "interval score": f"{(upper - lower + 20 * miss).mean():.4f}",
        "regions": f"{held[_blocks(x) > OBJECT].float().mean():.3f}",
    }


def _blocks(images: Tensor) -> Tensor:
    return avg_pool2d(images.flatten(0, -4), BLOCK).unflatten(0, images.shape[:-3])


def draw_side_by_side(path: Path, truth: np.ndarray, estimates: Mapping[str, Estimate], credit: str) -> None:
    """The first image: each method's mean, its error and its standard deviation, the last two on one scale."""
    figure = Figure((1.7 * (len(estimates) + 1) + 0.9, 5.9), layout="constrained")
    grid, x = figure.subplots(3, len(estimates) + 1), truth[0, 0]
    grey = grid[0, 0].imshow(x, "gray", vmin=0, vmax=1)
    grid[0, 0].set_title("truth", fontsize=9)
    for column, (name, estimate) in zip(grid.T[1:], estimates.items(), strict=True):
        mean = estimate.mean[0, 0].clamp(0, 1).numpy()
        column[0].imshow(mean, "gray", vmin=0, vmax=1)
        column[0].set_title(name.replace(", ", ",\n"), fontsize=9)
        heat = column[1].imshow(np.abs(mean - x), "magma", vmin=0, vmax=0.15)
        if estimate.std is not None:
            column[2].imshow(estimate.std[0, 0], "magma", vmin=0, vmax=0.15)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, label in zip(grid[1:, 0], ("absolute error", "standard deviation"), strict=True):
        axes.text(0.95, 0.5, label, ha="right", va="center", transform=axes.transAxes)
    figure.colorbar(grey, ax=grid[0], pad=0.01)
    figure.colorbar(heat, ax=grid[1:], pad=0.01, aspect=40)
    figure.supxlabel(credit, fontsize=8)
    figure.savefig(path, dpi=100)
