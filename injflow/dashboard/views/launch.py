"""Launch: choose or upload a measurement, start its reconstruction, and watch it."""

from typing import Any

from dash import Dash, Input, Output, State, dcc, html, no_update
from dash.development.base_component import Component
from dash.exceptions import PreventUpdate

from injflow.core.errors import InputError, dimensions
from injflow.dashboard.catalogue import Catalogue, Entry
from injflow.dashboard.runs import Prefect, Run, run_parameters
from injflow.dashboard.uploads import MAX_BYTES, MAX_MEGABYTES
from injflow.dashboard.views import parts

_LABELS = {
    "measurement": "Measurement",
    "prior": "Prior",
    "guide": "Guide (optional: faster)",
    "calibration": "Calibration (optional: calibrated error bars)",
}
_MAKERS = {
    "measurement": "upload one",
    "prior": "injflow train",
    "guide": "injflow adapt",
    "calibration": "injflow calibrate",
}
_STYLES = {"COMPLETED": "accept", "FAILED": "reject", "CRASHED": "reject", "CANCELLED": "rescan"}
_POLL_MILLISECONDS = 2000


def page(prefect: Prefect | None) -> Component:
    fields = [parts.field(label, dcc.Dropdown([], id=f"choose-{kind}")) for kind, label in _LABELS.items()]
    limit: Any = {"data-limit": MAX_BYTES, "data-limit-text": f"{MAX_MEGABYTES} MB"}
    upload = [
        html.Button("Upload a measurement…", id="upload", **limit),
        html.Span(f"An .h5 file of up to {MAX_MEGABYTES} MB", className="hint"),
    ]
    start = html.Button("Start the reconstruction", id="start", className="primary", disabled=prefect is None)
    form = [
        html.H1("Launch"),
        fields[0],
        html.Div(upload, className="toolbar"),
        html.Div(id="upload-state"),
        *fields[1:],
    ]
    runs = [html.H2("Runs"), html.Div(None if prefect else _no_server(), id="runs")]
    return html.Div(
        [
            html.Section([*form, start, html.Div(id="launch-problem")], className="card form"),
            html.Section(runs, className="card grow"),
            *(dcc.Store(id=name) for name in ("uploaded", "started", "choices-shown")),
            dcc.Interval(id="launch-clock", interval=_POLL_MILLISECONDS),
            dcc.Interval(id="runs-clock", interval=_POLL_MILLISECONDS, max_intervals=1, disabled=prefect is None),
        ],
        className="below",
    )


def register(app: Dash, catalogue: Catalogue, prefect: Prefect | None) -> None:
    @app.callback(
        output=[
            [[Output(f"choose-{kind}", name) for name in ("options", "placeholder", "value")] for kind in _LABELS],
            Output("choices-shown", "data"),
        ],
        inputs=[
            Input("uploaded", "data"),
            Input("launch-clock", "n_intervals"),
            State("choices-shown", "data"),
            [State(f"choose-{kind}", "value") for kind in _LABELS],
        ],
    )
    def offer(
        uploaded: str | None, tick: int | None, shown: dict[str, Any] | None, chosen: list[str | None]
    ) -> list[Any]:
        fresh = uploaded if uploaded and uploaded != (shown or {}).get("uploaded") else None
        if fresh:
            catalogue.entry(fresh, "measurement")
        entries = [entry for entry in catalogue.entries() if entry.kind in _LABELS]
        current = catalogue.current_prior()
        content = hash((current, *((each.name, each.stamp) for each in entries)))
        showing = {"uploaded": uploaded, "content": str(content)}
        if showing == shown:
            raise PreventUpdate
        choices = []
        for kind, picked in zip(_LABELS, chosen, strict=True):
            own = sorted((each for each in entries if each.kind == kind), key=lambda each: -each.stamp.modified)
            value: Any = no_update
            if kind == "measurement" and fresh:
                value = fresh
            elif not picked and any(each.name == current for each in own):
                value = current
            elif not picked and len(own) == 1 and kind in ("measurement", "prior"):
                value = own[0].name
            empty = f"None in the folder yet ({_MAKERS[kind]})"
            choices.append([[_option(entry, current) for entry in own], "Choose…" if own else empty, value])
        return [choices, showing]

    if prefect is None:
        return

    @app.callback(
        Output("started", "data"),
        Output("launch-problem", "children"),
        Input("start", "n_clicks"),
        *(State(f"choose-{kind}", "value") for kind in _LABELS),
        running=[(Output("start", "disabled"), True, False)],
        prevent_initial_call=True,
    )
    def start(
        clicks: int, measurements: str | None, prior: str | None, guide: str | None, calibration: str | None
    ) -> Any:
        try:
            prefect.start(run_parameters(catalogue, measurements, prior, guide, calibration))
        except InputError as error:
            return no_update, parts.problem(error)
        return clicks, None

    @app.callback(
        Output("runs", "children"),
        Output("runs-clock", "max_intervals"),
        Input("runs-clock", "n_intervals"),
        Input("started", "data"),
    )
    def watch(tick: int | None, started: int | None) -> tuple[Component, int]:
        """The clock waits for each answer. Otherwise a slow server's answers would all be dropped as out of date."""
        try:
            lines = [_run(run, prefect) for run in prefect.runs(catalogue.workspace)]
        except InputError as error:
            return parts.problem(error), (tick or 0) + 1
        heading = html.Thead(html.Tr([html.Th(name) for name in ("Measurement", "State", "Result", "")]))
        table = html.Table([heading, html.Tbody(lines)], className="reasons")
        return table if lines else parts.hint("Runs that you start here are listed with their state."), (tick or 0) + 1


def _option(entry: Entry, current: str | None) -> dict[str, str]:
    facts = [dimensions(entry.image_shape)] if entry.image_shape else []
    facts += [f"for {entry.prior}"] * bool(entry.prior) + ["current"] * (entry.name == current)
    return {"label": f"{entry.name} ({', '.join(facts)})" if facts else entry.name, "value": entry.name}


def _run(run: Run, prefect: Prefect) -> Component:
    outcome: Any = ""
    if run.state == "COMPLETED":
        outcome = dcc.Link("Open the result", href=parts.result_address(run.out), title=run.out)
    elif run.state == "SCHEDULED":
        outcome = "Waiting for a worker" + (": is one running?" if run.state_name == "Late" else "")
    elif run.state in _STYLES:
        outcome = run.message
    state = parts.badges([run.state_name], _STYLES.get(run.state, ""))
    link = html.A("Prefect run", href=prefect.link(run.id), target="_blank", rel="noreferrer")
    return parts.row([run.measurements, state, outcome, link])


def _no_server() -> list[Component]:
    return [
        html.P("Launching needs a Prefect server and a worker, and this dashboard was started without one."),
        html.P([html.Code("make serve"), " starts the server, a worker and the dashboard together."]),
        html.P(
            ["To use a server that runs already, set ", html.Code("PREFECT_API_URL"), " and start the dashboard again."]
        ),
    ]
