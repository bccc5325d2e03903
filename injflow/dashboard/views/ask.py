"""Ask the posterior: a pixel's distribution, a line's profile, a region's mean."""

import re
from typing import Any

import numpy as np
from dash import Dash, Input, Output, State, ctx, dcc, html
from dash.development.base_component import Component
from dash.exceptions import PreventUpdate
from plotly.colors import hex_to_rgb

from injflow.core.errors import InputError
from injflow.dashboard import questions
from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.results import ResultFile, open_result
from injflow.dashboard.views import parts
from injflow.dashboard.views.parts import number, percent
from injflow.dashboard.views.viewer import PLACE, within

_TOOLS = {"pixel": "Pixel", "line": "Line", "box": "Box", "outline": "Free outline", "move": "Move"}
_HELP = {
    "pixel": "Click a pixel. Drag to zoom in; double-click to reset.",
    "line": "Drag a line across any panel.",
    "box": "Drag a box on any panel.",
    "outline": "Drag around a feature on any panel.",
    "move": "Drag to move a zoomed image.",
}
_WELCOME = (
    "Is a feature real? Choose Box or Free outline, draw around it in a panel above, and type a threshold: "
    "the answer counts the posterior draws in which the region's mean exceeds it."
)
_REGIONS_ARE_NOT_CALIBRATED = (
    "Calibration covers single pixels, not regions. This interval and probability come from the draws alone, "
    "and may be too confident."
)
_BINS = 16

Traces = list[dict[str, Any]]
Pixels = tuple[np.ndarray, np.ndarray]


def layout() -> Component:
    threshold = dcc.Input(id="threshold", type="number", step="any", debounce=0.3)
    tools = [
        dcc.RadioItems(_TOOLS, "pixel", id="tool", inline=True),
        html.Span(id="tool-help", className="hint grow"),
        parts.field("Threshold", threshold, "beside"),
    ]
    return html.Div([dcc.Store(id="question"), html.Div(tools, className="toolbar"), html.Div(id="answer")], id="ask")


def register(app: Dash, catalogue: Catalogue) -> None:
    @app.callback(Output("tool-help", "children"), Input("tool", "value"))
    def explain(tool: str) -> str:
        return _HELP[tool]

    @app.callback(
        Output("question", "data"),
        Output("tab", "value"),
        Input("panels", "clickData"),
        Input("panels", "relayoutData"),
        State("tool", "value"),
        prevent_initial_call=True,
    )
    def listen(click: dict[str, Any] | None, change: dict[str, Any] | None, tool: str) -> tuple[dict[str, Any], str]:
        if "panels.relayoutData" in ctx.triggered_prop_ids and change and change.get("shapes"):
            return question_of(change["shapes"][-1]), "ask"
        if "panels.clickData" in ctx.triggered_prop_ids and click and tool == "pixel":
            return {"kind": "pixel", "points": [[click["points"][0][axis] for axis in "xy"]]}, "ask"
        raise PreventUpdate

    @app.callback(
        output=Output("answer", "children"),
        inputs={**PLACE, "question": Input("question", "data"), "threshold": Input("threshold", "value")},
    )
    def answer(
        opened: dict[str, str],
        other: dict[str, str] | None,
        index: int | None,
        channel: int | None,
        question: dict[str, Any] | None,
        threshold: float | None,
    ) -> Any:
        if not question:
            return parts.hint(_WELCOME)
        kind, lines = question["kind"], []
        traces: Traces = []
        try:
            shape = catalogue.entry(opened["name"], "result").image_shape
            find = questions.pixels_inside if kind == "region" else questions.pixels_along
            pixels = find(question["points"], shape[1:])
            for side, each in enumerate(filter(None, (opened, other))):
                with open_result(catalogue.workspace, each["name"], each["version"]) as result:
                    index = within(index, result.count) if side == 0 else int(index or 0)
                    if index < result.count:
                        place = result, index, within(channel, shape[0]), pixels, parts.COLOURS[side]
                        text, drawn = _line(*place) if kind == "line" else _value(*place, kind, threshold)
                        lines.append(html.P([*parts.badges("AB"[side] if other else "", f"side-{'AB'[side]}"), text]))
                        traces += [trace | {"showlegend": False} for trace in drawn] if side else drawn
        except InputError as error:
            return parts.problem(error)
        words = [html.H3(_where(kind, *pixels)), *lines]
        if kind == "region":
            words.append(parts.hint(_REGIONS_ARE_NOT_CALIBRATED))
        return [html.Div(words, className="words"), _chart(kind, traces, threshold)]


def question_of(shape: dict[str, Any]) -> dict[str, Any]:
    """What a shape that Plotly reports asks for. A box grows or shrinks to whole pixels."""
    if shape["type"] == "path":
        values = [float(value) for value in re.findall(r"-?[\d.]+(?:e[-+]?\d+)?", shape["path"])]
        return {"kind": "region", "points": list(zip(values[::2], values[1::2], strict=True))}
    if shape["type"] == "line":
        return {"kind": "line", "points": [[round(shape[f"{axis}{end}"]) for axis in "xy"] for end in "01"]}
    (left, right), (top, bottom) = (sorted(round(shape[f"{axis}{end}"]) for end in "01") for axis in "xy")
    left, right, top, bottom = left - 0.5, right + 0.5, top - 0.5, bottom + 0.5
    return {"kind": "region", "points": [[left, top], [right, top], [right, bottom], [left, bottom]]}


def _where(kind: str, rows: np.ndarray, columns: np.ndarray) -> str:
    if kind == "pixel":
        return f"Row {rows[0]}, column {columns[0]}"
    if kind == "line":
        return f"From row {rows[0]}, column {columns[0]} to row {rows[-1]}, column {columns[-1]}"
    return f"{len(rows):,} pixels in rows {rows.min()} to {rows.max()}, columns {columns.min()} to {columns.max()}"


def _value(
    result: ResultFile, index: int, channel: int, pixels: Pixels, colour: str, kind: str, threshold: float | None
) -> tuple[str, Traces]:
    """A pixel's mean and interval are the stored ones, which a calibration covers. A region's come from the draws."""
    found = questions.average(result, index, channel, *pixels)
    truth = "" if found.truth is None else f" The truth is {number(found.truth)}."
    if not result.draw_count:
        return f"Estimate {number(found.estimate)}. A point estimate has no draws, so no interval.{truth}", []
    if not np.isfinite(found.draws).all():
        return "Some draws hold NaN here, so there is no answer.", []
    if kind == "pixel":
        stored = questions.profile(result, index, channel, *pixels)
        mean, (low, high) = found.estimate, (float(stored.lower[0]), float(stored.upper[0]))
        source = parts.interval_kind(result.draw_count, result.calibrated)
    else:
        mean, (low, high), source = found.draws.mean(), found.interval(result.level), f"from {len(found.draws)} draws"
    text = f"Mean {number(mean)}, {percent(result.level)} interval {number(low)} to {number(high)} ({source}).{truth}"
    if threshold is None:
        text += " Type a threshold for the probability of exceeding it."
    else:
        above, count = found.exceeding(threshold), len(found.draws)
        text += f" Probability above {threshold:g}: {above / count:.0%} ({above} of {count} draws)."
    traces: Traces = [
        {"type": "histogram", "x": found.draws.tolist(), "name": "draws", "nbinsx": _BINS, "opacity": 0.65}
        | {"marker": {"color": colour}},
        _band([low, high], [0, 0], [1, 1], colour, result.level) | {"yaxis": "y2"},
    ]
    return text, traces + ([] if found.truth is None else [_upright(found.truth, "truth", parts.TRUTH_COLOUR, "dot")])


def _line(result: ResultFile, index: int, channel: int, pixels: Pixels, colour: str) -> tuple[str, Traces]:
    found = questions.profile(result, index, channel, *pixels)
    along = found.distance.tolist()
    traces: Traces = [
        {"x": along, "y": found.mean.tolist(), "name": "mean", "mode": "lines", "line": {"color": colour}}
    ]
    if found.truth is not None:
        line = {"color": parts.TRUTH_COLOUR, "dash": "dot", "width": 1.5}
        traces.append({"x": along, "y": found.truth.tolist(), "name": "truth", "mode": "lines", "line": line})
    if not result.draw_count:
        return "A point estimate has no band.", traces
    kind = parts.interval_kind(result.draw_count, result.calibrated)
    text = (
        f"The band is each pixel's own {percent(result.level)} interval ({kind}), not one for the whole line at once."
    )
    return text, [_band(along, found.lower.tolist(), found.upper.tolist(), colour, result.level), *traces]


def _band(x: list[float], lower: list[float], upper: list[float], colour: str, level: float) -> dict[str, Any]:
    fill = {"fill": "toself", "fillcolor": "rgba({}, {}, {}, 0.18)".format(*hex_to_rgb(colour))}
    name = f"{percent(level)} interval"
    return {"x": x + x[::-1], "y": lower + upper[::-1], "name": name, "mode": "none", "hoverinfo": "skip", **fill}


def _upright(x: float, name: str, colour: str, dash: str) -> dict[str, Any]:
    line = {"color": colour, "dash": dash}
    return {"x": [x, x], "y": [0, 1], "yaxis": "y2", "name": name, "mode": "lines", "line": line, "hoverinfo": "x+name"}


def _chart(kind: str, traces: Traces, threshold: float | None) -> Component | None:
    if not traces:
        return None
    if kind == "line":
        return parts.chart(traces, {"title": "distance along the line (pixels)"}, {"title": "value"})
    if threshold is not None:
        traces = [*traces, _upright(threshold, "threshold", "#b42318", "dash")]
    whole_height = {"overlaying": "y", "range": [0, 1], "visible": False}
    across = {"title": "value" if kind == "pixel" else "mean of the region"}
    return parts.chart(traces, across, {"title": "draws"}, yaxis2=whole_height, barmode="overlay", bargap=0.05)
