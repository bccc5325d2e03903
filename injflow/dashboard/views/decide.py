"""Decide: accept, reject or ask for a rescan."""

from typing import Any

from dash import Dash, Input, Output, State, ctx, dcc, html, no_update
from dash.development.base_component import Component

from injflow.core.errors import InputError
from injflow.dashboard import decisions
from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.views import parts, queue

_BUTTONS = {"accept": "Accept", "reject": "Reject", "rescan": "Ask for a rescan"}
_POLL_MILLISECONDS = 10_000


def layout() -> Component:
    buttons = [html.Button(label, id=verdict, className=verdict) for verdict, label in _BUTTONS.items()]
    heading = [
        html.H2(["Decide ", parts.only_first()]),
        html.Span(id="standing", className="grow"),
        html.Span(id="onward"),
    ]
    return html.Section(
        [
            html.Div(heading, className="toolbar"),
            dcc.Input(id="reviewer", placeholder="Your name", maxLength=decisions.MAX_REVIEWER, persistence=True),
            dcc.Textarea(id="note", placeholder="Note (a decision covers all slices)", maxLength=decisions.MAX_NOTE),
            html.Div(buttons, className="toolbar"),
            html.Div(id="decision-problem"),
            html.Div(id="history"),
            dcc.Store(id="decided"),
            dcc.Interval(id="history-clock", interval=_POLL_MILLISECONDS),
        ],
        className="card decide",
    )


def register(app: Dash, catalogue: Catalogue) -> None:
    workspace = catalogue.workspace

    @app.callback(
        output=[Output("decided", "data"), Output("note", "value"), Output("decision-problem", "children")],
        inputs=[
            [Input(verdict, "n_clicks") for verdict in _BUTTONS],
            State("opened", "data"),
            State("reviewer", "value"),
            State("note", "value"),
        ],
        running=[(Output(verdict, "disabled"), True, False) for verdict in _BUTTONS],
        prevent_initial_call=True,
    )
    def decide(clicks: list[int | None], opened: dict[str, str], reviewer: str | None, note: str | None) -> list[Any]:
        try:
            decisions.record(workspace, opened["name"], opened["version"], ctx.triggered_id, reviewer or "", note or "")
        except InputError as error:
            return [no_update, no_update, parts.problem(f"Not saved. {error}")]
        return [clicks, "", None]

    @app.callback(
        Output("standing", "children"),
        Output("history", "children"),
        Output("onward", "children"),
        Input("opened", "data"),
        Input("decided", "data"),
        Input("history-clock", "n_intervals"),
    )
    def history(opened: dict[str, str], *_: Any) -> tuple[Any, Any, Any]:
        name = opened["name"]
        try:
            made = decisions.load(workspace)
            sha256 = workspace.digest(name) if made else None
        except InputError as error:
            return None, parts.problem(error), None
        standing = decisions.standing([each for each in made if each.sha256 == sha256])
        own = [_entry(each, each.sha256 == sha256) for each in made if sha256 == each.sha256 or name == each.result]
        following = queue.next_undecided(queue.rows(catalogue, catalogue.entries(), made), name)
        onward = dcc.Link("Next undecided →", href=parts.result_address(following)) if following else None
        return parts.standing_badge(standing), own[::-1], onward


def _entry(decision: decisions.Decision, current: bool) -> Component:
    by = f" by {decision.reviewer}" if decision.reviewer else ""
    when = f"{by}, {decision.time[:16].replace('T', ' ')} UTC" + (
        "" if current else ", on an earlier version of this file"
    )
    lines = [parts.standing_badge(decision.decision), html.Span(when, className="hint"), html.P(decision.note)]
    return html.Div(lines, className="decision" if current else "decision earlier")
