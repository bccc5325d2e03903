"""Viewer: the panels of a result, or of two, and the controls that choose what they show."""

import math
from typing import Any

from dash import Dash, Input, Output, State, dcc, html
from dash.development.base_component import Component

from injflow.core.errors import InputError
from injflow.dashboard.catalogue import Catalogue, Entry
from injflow.dashboard.results import open_result, version
from injflow.dashboard.triage import Summary
from injflow.dashboard.views import panels, parts

PLACE = {
    "opened": Input("opened", "data"),
    "other": Input("other", "data"),
    "index": Input("slice", "value"),
    "channel": Input("channel", "value"),
}
"""What is being looked at, for every callback that follows it."""

_DRAGS = {"pixel": "zoom", "line": "drawline", "box": "drawrect", "outline": "drawclosedpath", "move": "pan"}
_GRAPH: Any = {
    "displaylogo": False,
    "modeBarButtons": [["zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]],
    "doubleClick": "reset",
    "showTips": False,
}


def layout(catalogue: Catalogue, entry: Entry) -> Component:
    summary = entry.summary
    assert summary is not None
    count, channels = summary.shape[:2]
    alike = [
        other.name
        for other in catalogue.entries()
        if other.summary and other.image_shape == entry.image_shape and other.name != entry.name
    ]
    compare = dcc.Dropdown(
        alike,
        id="compare",
        placeholder="another result" if alike else "no other result of this size",
        disabled=not alike,
    )
    level, window = _grey_sliders(summary, 0, in_colour=channels == 3)
    slices = _stepper("slice", count - 1, summary.most_doubtful_slice())
    controls = [
        parts.field(f"Slice, 0 to {count - 1} (keys ← →)", slices, hidden=count == 1),
        parts.field("Channel", _stepper("channel", channels - 1), hidden=channels == 1),
        parts.field("Draw (Shift ← →); 0 is the mean", _stepper("draw", summary.draws), hidden=not summary.draws),
        parts.field("Level (middle grey)", dcc.Slider(id="level", marks=None, **level)),
        parts.field("Window (black to white)", dcc.Slider(id="window", marks=None, **window)),
        html.Div(dcc.Checklist({"on": "In colour"}, ["on"] * (channels == 3), id="colour"), hidden=channels != 3),
        html.Div(dcc.Checklist({"on": "Overlay uncertainty"}, [], id="overlay"), hidden=not summary.draws),
    ]
    waiting = panels.message("Reading…")
    heading = [html.Div(id="captions", className="grow"), parts.field("Compare with", compare, "beside")]
    return html.Section(
        [
            dcc.Store(id="other"),
            html.Div(heading, className="toolbar"),
            html.Div(controls, className="controls"),
            html.Div(dcc.Graph(id="panels", figure=waiting, config=_GRAPH, responsive=True), id="frame"),
        ],
        className="card",
    )


def register(app: Dash, catalogue: Catalogue) -> None:
    workspace = catalogue.workspace

    @app.callback(Output("other", "data"), Input("compare", "value"), prevent_initial_call=True)
    def compare(name: str | None) -> dict[str, str] | None:
        return {"name": name, "version": version(workspace, name)} if name else None

    @app.callback(
        output=[
            {name: Output(slider, name) for name in ("min", "max", "step", "value")} for slider in ("level", "window")
        ],
        inputs=[Input("channel", "value"), Input("colour", "value"), State("opened", "data")],
        prevent_initial_call=True,
    )
    def rescale(channel: int | None, colour: list[str], opened: dict[str, str]) -> list[dict[str, float]]:
        summary = _summary(catalogue, opened["name"])
        return list(_grey_sliders(summary, within(channel, summary.shape[1]), bool(colour)))

    @app.callback(
        output=[Output("panels", "figure"), Output("frame", "className"), Output("captions", "children")],
        inputs={
            **PLACE,
            "draw": Input("draw", "value"),
            "grey": [Input("level", "value"), Input("window", "value")],
            "colour": Input("colour", "value"),
            "overlay": Input("overlay", "value"),
            "tool": Input("tool", "value"),
            "question": Input("question", "data"),
        },
    )
    def show(
        opened: dict[str, str],
        other: dict[str, str] | None,
        index: int | None,
        channel: int | None,
        draw: int | None,
        grey: list[float | None],
        colour: list[str],
        overlay: list[str],
        tool: str,
        question: dict[str, Any] | None,
    ) -> list[Any]:
        rows, captions = [], []
        try:
            own = _summary(catalogue, opened["name"])
            index, channel = within(index, own.shape[0]), within(channel, own.shape[1])
            for letter, each in zip("AB", filter(None, (opened, other)), strict=False):
                summary = _summary(catalogue, each["name"])
                captions.append(_caption(letter if other else "", each["name"], summary, index))
                with open_result(workspace, each["name"], each["version"]) as result:
                    if index < result.count:
                        rows.append(panels.read_panels(result, index, channel, int(draw or 0), bool(colour)))
        except InputError as error:
            return [panels.message("Nothing to show"), "", parts.problem(error)]
        level, window = (
            slider["value"] if given is None else given
            for given, slider in zip(grey, _grey_sliders(own, channel, bool(colour)), strict=True)
        )
        shown = panels.figure(rows, (level - window / 2, level + window / 2), bool(overlay), question, _DRAGS[tool])
        return [shown, "compared" if len(rows) > 1 else "", captions]


def within(index: float | None, count: int) -> int:
    """A slider's box takes any typed number, or none."""
    return min(max(int(index or 0), 0), count - 1)


def _summary(catalogue: Catalogue, name: str) -> Summary:
    summary = catalogue.entry(name, "result").summary
    assert summary is not None
    return summary


def _stepper(name: str, last: int, value: int = 0) -> Component:
    return dcc.Slider(0, max(last, 1), 1, value=value, id=name, marks=None, updatemode="drag")


def _grey_sliders(summary: Summary, channel: int, in_colour: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Level and window, set to span the mean in every slice, in steps that are round numbers."""
    ranges = summary.ranges if in_colour else summary.ranges[channel]
    low, high = float(ranges.min()), float(ranges.max())
    span, digits = high - low, 3 - round(math.log10(high - low))
    level = {"min": low, "max": high, "value": (low + high) / 2}
    window = {"min": 10**-digits, "max": 2 * span, "value": span}
    level, window = ({name: round(value, digits) for name, value in each.items()} for each in (level, window))
    return level | {"step": 10**-digits}, window | {"step": 10**-digits}


def _caption(letter: str, name: str, summary: Summary, index: int) -> Component:
    if index >= summary.shape[0]:
        facts = parts.badges([f"has no slice {index}"], "concern")
    else:
        label = f"slice {index}" + (f": {summary.names[index]}" if summary.names else "")
        facts = [html.Span(label), *parts.badges(summary.concerns(index), "concern")]
    kind = parts.badges([parts.interval_kind(summary.draws, summary.calibrated)], "")
    return html.Div([*parts.badges(letter, f"side-{letter}"), html.H1(name), *facts, *kind], className="caption")
