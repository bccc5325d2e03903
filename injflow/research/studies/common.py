"""What the studies share."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch
from matplotlib.figure import Figure, FigureBase
from torch import Tensor, nn

Runs = dict[str, list[dict[str, float]]]
"""For each variant, the figures of each seed."""


@dataclass(frozen=True)
class Outcome:
    """A study's figures for each variant and seed, and their picture."""

    runs: Runs
    figure: Figure


def minimise(module: nn.Module, loss: Callable[[], Tensor], steps: int, learning_rate: float) -> None:
    """Adam at a rate that falls to zero, with no validation: the studies' data has no end."""
    parameters = list(module.parameters())
    optimiser = torch.optim.Adam(parameters, learning_rate, betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = learning_rate * min(1, (step + 1) / 30) * (1 - step / steps)
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
    module.requires_grad_(False)


def table(runs: Runs) -> str:
    """Markdown, with the median and the range over the seeds."""
    names = list(next(iter(runs.values()))[0])
    lines = [["", *names], ["---"] * (len(names) + 1)]
    for variant, seeds in runs.items():
        columns = ([seed[name] for seed in seeds] for name in names)
        lines.append([variant, *(f"{_short(median(c))} ({_short(min(c))} to {_short(max(c))})" for c in columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _short(value: float) -> str:
    return f"{value:.3g}" if value < 10 else f"{value:.4g}" if value < 100 else f"{value:.0f}"


def plot_seeds(figure: FigureBase, runs: Runs, panels: list[list[str]], log_scale: bool = False) -> None:
    """A panel for each list of figures, with a dot for each seed over each variant."""
    for axes, names in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for name in names:
            points = [(index, seed[name]) for index, seeds in enumerate(runs.values()) for seed in seeds]
            axes.scatter([index for index, _ in points], [value for _, value in points], alpha=0.7, label=name)
        axes.set_xticks(range(len(runs)), [variant.replace(", ", "\n") for variant in runs])
        axes.set(xlim=(-0.5, len(runs) - 0.5), yscale="log" if log_scale else "linear")
        axes.legend()
