"""The pictures of a result, a prior and a calibration."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from injflow.core.errors import InputError
from injflow.core.stored import StoredResult

_DEFAULT_ROWS = 6
MAX_ROWS = 48
_PANEL_INCHES = 1.9


def draw_result(result: StoredResult, images: Sequence[int] | None = None) -> Figure:
    """A row for each channel of each chosen image: naive reconstruction, mean, uncertainty, and error if known."""
    count, channels, height, width = result.maps["mean"].shape
    if images is None:
        images = range(min(count, max(1, _DEFAULT_ROWS // channels)))
    elif not all(0 <= index < count for index in images):
        raise InputError(f"it has {count} images, so --images takes numbers from 0 to {count - 1}.")
    elif len(images) * channels > MAX_ROWS:
        raise InputError(f"a picture holds {MAX_ROWS} rows, one for each channel of each image. Choose fewer --images.")
    rows = [(index, channel) for index in images for channel in range(channels)][:MAX_ROWS]
    columns = 3 if result.truth is None else 4
    row_inches = _PANEL_INCHES * min(max(height / width, 0.5), 2)
    figure = Figure((columns * (_PANEL_INCHES + 0.7), len(rows) * row_inches + 0.7), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for axes, (index, channel) in zip(grid, rows, strict=True):
        _draw_row(figure, axes, result, index, channel)
    estimate = "Posterior mean" if result.has_posterior else "Point estimate"
    titles = ("Naive reconstruction", estimate, "Uncertainty (std)", "Absolute error")
    for panel, title in zip(grid[0], titles, strict=False):
        panel.set_title(title, fontsize=11)
    state = "calibrated" if result.calibrated else "not calibrated"
    note = f"uncertainty is {state}" if result.has_posterior else "a point estimate, with no uncertainty"
    figure.suptitle(f"{len(images)} of {result.total} images; {note}", fontsize=10)
    return figure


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


def _draw_row(figure: Figure, axes: Sequence[Axes], result: StoredResult, index: int, channel: int) -> None:
    naive, mean, std = (result.maps[name][index, channel] for name in ("naive", "mean", "std"))
    spreads = [std] if result.truth is None else [std, np.abs(mean - result.truth[index, channel])]
    # The pairs share their scales, so that the eye can compare them.
    grey = {"cmap": "gray", "vmin": np.nanmin(mean), "vmax": np.nanmax(mean)}
    top = max(np.percentile(np.nan_to_num(spread, posinf=0), 99.5) for spread in spreads)
    heat = {"cmap": "magma", "vmin": 0, "vmax": top or 1}
    for panel, values, style in zip(axes, [naive, mean, *spreads], [grey, grey, heat, heat], strict=False):
        figure.colorbar(panel.imshow(values, interpolation="nearest", **style), ax=panel).ax.tick_params(labelsize=8)
        panel.set(xticks=[], yticks=[])
    label = f"image {result.names[index][:24]}" + (f", channel {channel}" if result.maps["mean"].shape[1] > 1 else "")
    doubts = [] if result.converged[index] else ["not converged"]
    if result.out_of_distribution is not None and result.out_of_distribution[index]:
        doubts.append("out of distribution")
    axes[0].set_ylabel("\n".join([label, *doubts]), color="firebrick" if doubts else "black", parse_math=False)
