"""The pictures of a prior and a calibration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure


def draw_prior(images: np.ndarray, projections: np.ndarray, samples: np.ndarray) -> Figure:
    """Three rows on one grey scale. An image's channels stand side by side."""
    figure = Figure((1.2 * len(images) + 1.5, 4), layout="constrained")
    grid = figure.subplots(3, len(images), squeeze=False)
    rows = {"Images": images, "Projections": projections, "Samples": samples}
    for axes, (label, stack) in zip(grid, rows.items(), strict=True):
        axes[0].set_ylabel(label)
        for panel, image in zip(axes, stack, strict=True):
            shown = panel.imshow(np.hstack(image), cmap="gray", vmin=images.min(), vmax=images.max())
            panel.set(xticks=[], yticks=[])
    figure.colorbar(shown, ax=grid)
    return figure


def draw_coverage(report: Mapping[str, Any]) -> Figure:
    """A calibration's coverage against level, on the images that it was made from."""
    figure, curve = Figure((4.8, 4.8), layout="constrained"), report["curve"]
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", label="as promised")
    axes.plot(curve["level"], curve["before"], marker="o", markersize=4, label="before")
    axes.plot(curve["level"], curve["after"], marker="s", markersize=4, label=f"after, × {report['factor']:.3g}")
    axes.axvline(report["level"], color="0.3", linewidth=0.8, label=f"calibrated at {report['level']:g}")
    axes.set(xlabel="Level", ylabel="Share of the object's pixels covered", xlim=(0, 1), ylim=(0, 1), aspect=1)
    axes.set_title(f"Coverage over {report['units']}", fontsize=11)
    axes.legend(loc="upper left")
    return figure
