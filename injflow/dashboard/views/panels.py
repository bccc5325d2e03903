"""The viewer's figure: a row of linked panels for each result."""

import base64
import io
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from plotly.colors import hex_to_rgb, sequential

from injflow.dashboard.results import ResultFile
from injflow.dashboard.views.parts import FONT, Figure

_MARGINS = {"l": 0, "r": 0, "t": 22, "b": 32, "autoexpand": False}
_ROW_GAP = 0.12
_MARK = {"color": "#22d3ee", "width": 2}
_STOPS = list(zip(np.linspace(0, 1, len(sequential.Magma)).tolist(), sequential.Magma, strict=True))
_GREY = [(0, "#000"), (1, "#fff")]
# Clear where the uncertainty is low, so that the mean shows through.
_VEIL = [
    (stop, "rgba({}, {}, {}, {:.2f})".format(*hex_to_rgb(colour), min(0.8, 1.3 * stop))) for stop, colour in _STOPS
]


@dataclass(frozen=True)
class Panel:
    title: str
    values: np.ndarray | None
    """None leaves only the title, which then says why."""
    spread: bool = False
    colours: np.ndarray | None = None
    """(3, H, W), shown in place of the values, which the pointer still reads."""


def read_panels(result: ResultFile, index: int, channel: int, draw: int, in_colour: bool) -> list[Panel]:
    """Naive reconstruction, mean or a draw (counted from 1), uncertainty and, where known, error."""

    def picture(title: str, read: Callable[[int], np.ndarray]) -> Panel:
        return Panel(title, read(channel), colours=np.stack([read(each) for each in range(3)]) if in_colour else None)

    row = [picture("Naive reconstruction", partial(result.plane, "naive", index))]
    if 0 < draw <= result.draw_count:
        row.append(picture(f"Draw {draw} of {result.draw_count}", partial(result.draw, draw - 1, index)))
    else:
        row.append(picture("Posterior mean" if result.draw_count else "Estimate", partial(result.plane, "mean", index)))
    if result.draw_count:
        row.append(Panel("Uncertainty (std)", result.plane("std", index, channel), spread=True))
    else:
        row.append(Panel("A point estimate has no uncertainty", None))
    if (truth := result.truth(index, channel)) is not None:
        row.append(Panel("Error |mean − truth|", np.abs(result.plane("mean", index, channel) - truth), spread=True))
    return row


def figure(
    rows: Sequence[Sequence[Panel]],
    grey: tuple[float, float],
    overlay: bool,
    mark: dict[str, Any] | None,
    drag: str,
) -> Figure:
    """All grey panels share one scale, and all panels of uncertainty and error another, so that they compare."""
    spreads = [panel.values for row in rows for panel in row if panel.spread and panel.values is not None]
    top = max((float(np.percentile(np.nan_to_num(each, posinf=0), 99.5)) for each in spreads), default=0) or 1
    scales = {False: {"colorscale": _GREY, "zmin": grey[0], "zmax": grey[1]}}
    scales[True] = {"colorscale": _STOPS, "zmin": 0, "zmax": top}
    columns, pitch = max(map(len, rows)), (1 + _ROW_GAP) / len(rows)
    traces, titles, shapes, pictures = [], [], [], []
    axes: dict[str, Any] = {}
    for line, row in enumerate(rows):
        ceiling = 1 - line * pitch
        floor = max(0, ceiling - pitch + _ROW_GAP)
        for column, panel in enumerate(row):
            left, right = (column + 0.02) / columns, (column + 0.98) / columns
            title = f"<b>{'AB'[line]}</b>  {panel.title}" if len(rows) > 1 else panel.title
            place = {"x": (left + right) / 2, "y": (ceiling + floor) / 2 if panel.values is None else ceiling}
            anchors = {"xref": "paper", "yref": "paper", "xanchor": "center", "yanchor": "bottom"}
            titles.append({"text": title, "showarrow": False, "font": {"size": 13}, **place, **anchors})
            if panel.values is None:
                continue
            suffix = str(len(axes) // 2 + 1) if axes else ""
            axes |= _axes(suffix, panel.values.shape, [left, right], [floor, ceiling])
            bar = {"x": place["x"], "y": floor, "len": min(0.17, 0.8 / columns), "yanchor": "top", "ypad": 4, "xpad": 0}
            bar |= {"orientation": "h", "thickness": 8, "outlinewidth": 0, "nticks": 5, "tickangle": 0}
            traces.append(_heatmap(panel.values, suffix) | scales[panel.spread] | {"colorbar": bar})
            if panel.colours is not None:
                traces[-1]["opacity"] = 0
                pictures.append(_picture(panel.colours, grey, suffix))
            if overlay and column == 1 and (std := row[2].values) is not None:
                titles[-1]["text"] = f"{title}, under its uncertainty"
                veil = {"colorscale": _VEIL, "showscale": False, "hoverinfo": "skip", "hovertemplate": None}
                traces.append(_heatmap(std, suffix) | scales[True] | veil)
            if mark:
                shapes.append(_outline(mark) | {"xref": f"x{suffix}", "yref": f"y{suffix}", "line": _MARK})
    layout = {
        "annotations": titles,
        "shapes": shapes,
        "images": pictures,
        "margin": _MARGINS,
        "font": FONT,
        "dragmode": drag,
        "modebar": {"orientation": "v"},
        "newshape": {"line": _MARK},
        # The zoom outlives a step to another slice or draw.
        "uirevision": "kept",
        # A shape that was drawn by hand does not: it would stay beside the outline of the next question.
        "editrevision": uuid.uuid4().hex,
    }
    return {"data": traces, "layout": layout | axes}


def message(text: str) -> Figure:
    """In place of the panels. The text is the product's own."""
    hidden = {"visible": False}
    note = {"text": text, "showarrow": False, "xref": "paper", "yref": "paper"}
    return {"data": [], "layout": {"xaxis": hidden, "yaxis": hidden, "annotations": [note]}}


def _heatmap(values: np.ndarray, suffix: str) -> dict[str, Any]:
    content = base64.b64encode(values.astype("<f4").tobytes()).decode()
    return {
        "type": "heatmap",
        "z": {"dtype": "f4", "bdata": content, "shape": "{},{}".format(*values.shape)},
        "xaxis": f"x{suffix}",
        "yaxis": f"y{suffix}",
        "hovertemplate": "row %{y}, column %{x}: %{z:.4g}<extra></extra>",
    }


def _picture(colours: np.ndarray, window: tuple[float, float], suffix: str) -> dict[str, Any]:
    """Plotly's image trace cannot share its axes with heat maps, so this lies beneath a clear one."""
    levels = np.interp(np.nan_to_num(colours), window, (0, 255)).round().astype(np.uint8)
    content = io.BytesIO()
    Image.fromarray(levels.transpose(1, 2, 0)).save(content, "png")
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    place = {"xref": f"x{suffix}", "yref": f"y{suffix}", "x": -0.5, "y": -0.5, "layer": "below", "sizing": "stretch"}
    return {"source": source, "sizex": colours.shape[2], "sizey": colours.shape[1], **place}


def _axes(suffix: str, shape: tuple[int, ...], across: list[float], up: list[float]) -> dict[str, Any]:
    """The first panel keeps pixels square, and the others follow its zoom."""
    common = {"visible": False, "constrain": "domain"}
    x = {"domain": across, "anchor": f"y{suffix}", "range": [-0.5, shape[1] - 0.5], **common}
    y = {"domain": up, "anchor": f"x{suffix}", "range": [shape[0] - 0.5, -0.5], **common}
    if suffix:
        return {f"xaxis{suffix}": x | {"matches": "x"}, f"yaxis{suffix}": y | {"matches": "y"}}
    return {"xaxis": x, "yaxis": y | {"scaleanchor": "x"}}


def _outline(mark: dict[str, Any]) -> dict[str, Any]:
    points = mark["points"]
    if mark["kind"] == "pixel":
        ((x, y),) = points
        return {"type": "rect", "x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5}
    path = "M" + "L".join(f"{round(x, 3):g},{round(y, 3):g}" for x, y in points)
    return {"type": "path", "path": path + "Z" * (mark["kind"] == "region")}
