"""PNG and PDF: a result's picture, with the ends of the interval beside it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from injflow.core.errors import InputError
from injflow.core.stored import StoredResult
from injflow.io.exporters.plots import MAX_ROWS, draw_result
from injflow.io.exporters.selection import chosen_rows
from injflow.io.storage.result import read_result

DPI = 100
_PAGE_ROWS = 6
_PAGES = 4
_MARGIN_INCHES = 0.25
_PANEL_INCHES = 1.8
_MOST_PIXELS = 2e7
_ENDS = ("lower", "upper")


def write_png(result: Path, shape: tuple[int, ...], images: Sequence[int] | None, file: IO[bytes]) -> int:
    """Returns how many images were drawn."""
    rows = _rows(shape, images, _PAGE_ROWS)
    if len(rows) > max(1, MAX_ROWS // shape[1]):
        raise InputError(
            f"a PNG holds {MAX_ROWS} rows, one for each channel of each image. Choose fewer --images, or write a PDF."
        )
    figure = draw_page(read_result(result, rows))
    figure.savefig(file, format="png", dpi=_dpi(figure, shape))
    return len(rows)


def write_pdf(result: Path, shape: tuple[int, ...], images: Sequence[int] | None, file: IO[bytes]) -> int:
    """Returns how many images were drawn."""
    rows, step = _rows(shape, images, _PAGES * _PAGE_ROWS), max(1, _PAGE_ROWS // shape[1])
    with PdfPages(file) as pages:
        for first in range(0, len(rows), step):
            figure = draw_page(read_result(result, rows[first : first + step]))
            pages.savefig(figure, dpi=_dpi(figure, shape))
    return len(rows)


def draw_page(result: StoredResult) -> Figure:
    count, channels = result.maps["mean"].shape[:2]
    figure = draw_result(result, range(count) if count > 1 else None)
    note = "a point estimate, with no uncertainty"
    if result.has_posterior:
        _add_interval(figure, result, channels)
        note = f"uncertainty is {'calibrated' if result.calibrated else 'not calibrated'}"
    figure.suptitle(f"{count} of {result.total} images; {note}", fontsize=10)
    return figure


def _dpi(figure: Figure, shape: tuple[int, ...]) -> float:
    """Enough for a panel to show every pixel of its image, unless the picture would be huge."""
    affordable = math.sqrt(_MOST_PIXELS / figure.get_size_inches().prod())
    return max(DPI, min(max(shape[2:]) / _PANEL_INCHES, affordable))


def _rows(shape: tuple[int, ...], images: Sequence[int] | None, default_rows: int) -> list[int]:
    first = range(min(shape[0], max(1, default_rows // shape[1])))
    return chosen_rows(first if images is None else images, shape[0]).tolist()


def _add_interval(figure: Figure, result: StoredResult, channels: int) -> None:
    """Two more columns, which share a scale."""
    places = {panel: spec for panel in figure.axes if panel.images and (spec := panel.get_subplotspec())}
    rows, columns = next(iter(places.values())).get_gridspec().get_geometry()
    grid = figure.add_gridspec(rows, columns + len(_ENDS))
    width = figure.get_figwidth() * grid.ncols / columns + _MARGIN_INCHES
    figure.set_figwidth(width)
    # The layout leaves too little room for a label of two lines beside panels of a fixed shape.
    figure.set_layout_engine("constrained", rect=(_MARGIN_INCHES / width, 0, 1 - _MARGIN_INCHES / width, 1))
    for panel, place in places.items():
        panel.set_subplotspec(grid[place.rowspan.start, place.colspan.start])
    for row in range(rows):
        ends = np.ma.masked_invalid([result.maps[end][divmod(row, channels)] for end in _ENDS])
        low, high = (ends.min(), ends.max()) if ends.count() else (0, 1)
        for column, (end, values) in enumerate(zip(_ENDS, ends, strict=True), columns):
            panel = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
            shown = panel.imshow(values, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
            figure.colorbar(shown, ax=panel).ax.tick_params(labelsize=8)
            if row == 0:
                panel.set_title(f"{100 * result.level:g}% interval, {end} end", fontsize=11)
