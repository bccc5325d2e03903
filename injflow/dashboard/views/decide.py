"""Decide: accept, reject or ask for a rescan."""

from typing import Any

from dash import Dash, Input, Output, State, ctx, dcc, html, no_update
from dash.development.base_component import Component

from injflow.core.errors import InputError
from injflow.dashboard import decisions, worklist
from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.views import parts
from injflow.dashboard.workspace import Workspace

_BUTTONS = {"accept": "Accept", "reject": "Reject", "rescan": "Ask for a rescan"}
_POLL_SECONDS = 10
"""How soon another reviewer's decision shows. Each look also goes through the queue, for the next result."""


def layout(workspace: Workspace, name: str) -> Component:
    """The form for one result. The browser keeps the name, and each result's note until it is saved."""
    buttons = [html.Button(label, id=verdict, className=verdict) for verdict, label in _BUTTONS.items()]
    heading = [
        html.H2(["Decide ", parts.only_first()]),
        html.Span(id="standing", className="grow"),
        html.Span(id="onward"),
    ]
    reviewer = dcc.Input(id="reviewer", placeholder="Your name", maxLength=decisions.MAX_REVIEWER, persistence=True)
    note = dcc.Textarea(
        "",
        id="note",
        placeholder="Note (a decision covers all slices)",
        maxLength=decisions.MAX_NOTE,
        persistence=str(workspace.root / name),
    )
    return html.Section(
        [
            html.Div(heading, className="toolbar"),
            parts.field("Your name", reviewer, "unseen"),
            parts.field("Note", note, "unseen"),
            html.Div(buttons, className="toolbar"),
            html.P("This note is saved with your decision. Until then, this browser keeps it.", id="unsaved"),
            html.Div(id="decision-problem"),
            html.Div(id="history"),
            dcc.Store(id="decided"),
            parts.clock("history-clock", _POLL_SECONDS),
        ],
        className="card decide",
    )


def register(app: Dash, catalogue: Catalogue) -> None:
    """The callbacks that save a decision and list those made."""
    workspace = catalogue.workspace

    @app.callback(
        output=[Output("decided", "data"), Output("decision-problem", "children")],
        inputs=[
            [Input(verdict, "n_clicks") for verdict in _BUTTONS],
            State("opened", "data"),
            State("reviewer", "value"),
            State("note", "value"),
        ],
        # The note too, since the answer empties it.
        running=[(Output(each, "disabled"), True, False) for each in (*_BUTTONS, "note")],
        prevent_initial_call=True,
    )
    def decide(clicks: list[int | None], opened: dict[str, str], reviewer: str | None, note: str | None) -> list[Any]:
        try:
            decisions.record(workspace, opened["name"], opened["version"], ctx.triggered_id, reviewer or "", note or "")
        except InputError as error:
            return [no_update, parts.problem(f"The decision on {opened['name']} is not saved: {error}")]
        return [{"name": opened["name"], "clicks": clicks}, None]

    # A large file takes a while to hash, and by then the page may show another result, with its own note.
    app.clientside_callback(
        "(decided, opened) => decided?.name === opened.name ? '' : dash_clientside.no_update",
        Output("note", "value"),
        Input("decided", "data"),
        State("opened", "data"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output("standing", "children"),
        Output("history", "children"),
        Output("onward", "children"),
        Input("opened", "data"),
        Input("decided", "data"),
        Input("history-clock", "n_clicks"),
    )
    def history(opened: dict[str, str], *_: Any) -> tuple[Any, Any, Any]:
        name = opened["name"]
        try:
            made = decisions.load(workspace)
            current = decisions.by_result(workspace, [catalogue.entry(name, "result")], made).get(name, [])
            following = worklist.next_undecided(worklist.rows(catalogue, catalogue.entries(), made), name)
        except InputError as error:
            return None, parts.problem(error), None
        own = [_entry(each, each in current) for each in made if each in current or name == each.result]
        onward = dcc.Link("Next undecided →", href=parts.result_address(following)) if following else None
        return parts.standing_badge(decisions.standing(current)), own[::-1], onward


def _entry(decision: decisions.Decision, current: bool) -> Component:
    by = f" by {decision.reviewer}" if decision.reviewer else " with no name"
    when = f"{by}, {decision.time[:16].replace('T', ' ')} UTC" + (
        "" if current else ", on an earlier version of this file"
    )
    lines = [parts.standing_badge(decision.decision), html.Span(when, className="hint"), html.P(decision.note)]
    return html.Div(lines, className="decision" if current else "decision earlier")
