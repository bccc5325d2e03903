"""Queue: every result, the most doubtful first."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dash import ALL, Dash, Input, Output, State, ctx, dcc, html
from dash.development.base_component import Component
from dash.exceptions import PreventUpdate

from injflow.core.errors import InputError, dimensions
from injflow.dashboard import decisions
from injflow.dashboard.catalogue import Catalogue, Entry
from injflow.dashboard.triage import HIGH_UNCERTAINTY, POOR_MISFIT, Summary
from injflow.dashboard.views import parts

PAGE_ROWS = 25
_POLL_MILLISECONDS = 3000


@dataclass(frozen=True)
class Row:
    name: str
    modified: int
    summary: Summary
    standing: str

    @property
    def intervals(self) -> str:
        return parts.interval_kind(self.summary.draws, self.summary.calibrated)

    def matches(self, search: str) -> bool:
        standing = parts.STANDINGS.get(self.standing, self.standing)
        return _matches(search, self.name, self.intervals, standing, *self.summary.concerns(), *self.summary.names)


@dataclass(frozen=True)
class _Column:
    key: Callable[[Row], Any]
    descending: bool
    help: str


_COLUMNS = {
    "Result": _Column(lambda row: row.name.casefold(), False, "The file's name in the folder"),
    "Concerns": _Column(lambda row: row.summary.doubt(), True, "The gravest first, then by uncertainty"),
    "Misfit": _Column(
        lambda row: row.summary.misfit.max(),
        True,
        f"The worst slice's data misfit over the noise level: near 1 is good, above {POOR_MISFIT:g} is poor",
    ),
    "Uncertainty": _Column(
        lambda row: row.summary.uncertainty.max(),
        True,
        f"The worst slice's standard deviation over the range of the mean: above {HIGH_UNCERTAINTY:.0%} is high",
    ),
    "Intervals": _Column(lambda row: row.intervals, False, "Whether the error bars were calibrated"),
    "Slices": _Column(lambda row: row.summary.shape, True, "How many images, and their size"),
    "Written": _Column(lambda row: row.modified, True, "In the server's time zone"),
    "Decision": _Column(lambda row: row.standing, True, "Disputed means that reviewers disagree"),
}
_FIRST_ORDER: dict[str, Any] = {"column": "Concerns", "descending": True}


def rows(catalogue: Catalogue, entries: list[Entry], made: list[decisions.Decision]) -> list[Row]:
    """The results among `entries`, the most doubtful first."""
    decided = decisions.by_result(catalogue.workspace, (entry for entry in entries if entry.summary), made)
    found = [
        Row(entry.name, entry.stamp.modified, entry.summary, decisions.standing(decided.get(entry.name, [])))
        for entry in entries
        if entry.summary
    ]
    return sorted(found, key=_COLUMNS["Concerns"].key, reverse=True)


def next_undecided(every: list[Row], name: str) -> str | None:
    """Further down the queue and then from its top, so that a reviewer can pass over a result."""
    here = next((index for index, row in enumerate(every) if row.name == name), -1)
    return next((row.name for row in every[here + 1 :] + every[: max(here, 0)] if row.standing == "undecided"), None)


def page() -> Component:
    search = dcc.Input(
        id="search",
        type="search",
        placeholder="Search names, concerns and decisions",
        debounce=0.2,
        persistence=True,
        persistence_type="session",
    )
    toolbar = [
        html.H1("Queue"),
        search,
        html.Span(id="queue-count", className="grow"),
        html.Button("Previous", id="previous-page", disabled=True),
        html.Button("Next", id="next-page", disabled=True),
        html.A("Export decisions (CSV)", href="/decisions.csv", download="decisions.csv"),
    ]
    headings = [
        html.Th(html.Button(name, id={"sort": name}, title=column.help), scope="col")
        for name, column in _COLUMNS.items()
    ]
    return html.Div(
        [
            html.Div(toolbar, className="toolbar"),
            html.Div(id="queue-notes"),
            html.Table([html.Thead(html.Tr(headings)), html.Tbody(id="queue-rows")], id="queue", hidden=True),
            html.Div(id="queue-problems"),
            dcc.Store(id="queue-order", storage_type="session"),
            dcc.Store(id="queue-shown"),
            dcc.Interval(id="queue-clock", interval=_POLL_MILLISECONDS),
        ]
    )


def register(app: Dash, catalogue: Catalogue) -> None:
    @app.callback(
        Output("queue-order", "data"),
        Input({"sort": ALL}, "n_clicks"),
        State("queue-order", "data"),
        prevent_initial_call=True,
    )
    def sort(clicks: list[int | None], order: dict[str, Any] | None) -> dict[str, Any]:
        if not any(clicks):
            raise PreventUpdate
        column, order = ctx.triggered_id["sort"], order or _FIRST_ORDER
        again = column == order["column"]
        return {"column": column, "descending": not order["descending"] if again else _COLUMNS[column].descending}

    @app.callback(
        output={
            "rows": Output("queue-rows", "children"),
            "hidden": Output("queue", "hidden"),
            "arrows": Output({"sort": ALL}, "className"),
            "count": Output("queue-count", "children"),
            "notes": Output("queue-notes", "children"),
            "problems": Output("queue-problems", "children"),
            "ends": [Output("previous-page", "disabled"), Output("next-page", "disabled")],
            "shown": Output("queue-shown", "data"),
        },
        inputs={
            "search": Input("search", "value"),
            "order": Input("queue-order", "data"),
            "turns": [Input("previous-page", "n_clicks"), Input("next-page", "n_clicks")],
            "tick": Input("queue-clock", "n_intervals"),
            "shown": State("queue-shown", "data"),
        },
    )
    def show(
        search: str | None, order: dict[str, Any] | None, turns: list[int | None], tick: int | None, shown: Any
    ) -> dict[str, Any]:
        search, order, entries, notes = search or "", order or _FIRST_ORDER, catalogue.entries(), []
        try:
            made = decisions.load(catalogue.workspace)
        except InputError as error:
            made, notes = [], [parts.problem(error)]
        # The page is worked out from totals, so that a click that meets a tick of the clock is not lost.
        view, turned = [search, order], (turns[1] or 0) - (turns[0] or 0)
        number = shown["page"] + turned - shown["turned"] if shown and shown["view"] == view else 0
        content = str(hash((*((entry.name, entry.stamp) for entry in entries), len(made), catalogue.unread)))
        if shown == {"view": view, "page": number, "turned": turned, "content": content}:
            raise PreventUpdate
        every = rows(catalogue, entries, made)
        found = [row for row in every if row.matches(search)]
        found.sort(key=_COLUMNS[order["column"]].key, reverse=order["descending"])
        last = max(0, len(found) - 1) // PAGE_ROWS
        number = min(max(number, 0), last)
        visible = found[number * PAGE_ROWS :][:PAGE_ROWS]
        failed = [entry for entry in entries if entry.kind in ("broken", "set aside")]
        if catalogue.unread:
            notes.append(parts.hint(f"Still reading {catalogue.unread:,} files, so the order may change."))
        elif not every:
            notes.append(_welcome(catalogue))
        arrow = "descending" if order["descending"] else "ascending"
        return {
            "rows": [_cells(row) for row in visible],
            "hidden": not every,
            "arrows": [arrow if name == order["column"] else "" for name in _COLUMNS],
            "count": _count(every, len(found), number * PAGE_ROWS, len(failed)),
            "notes": notes,
            "problems": _problems(
                [entry for entry in failed if _matches(search, entry.name, entry.kind, entry.reason)]
            ),
            "ends": [number == 0, number == last],
            "shown": {"view": view, "page": number, "turned": turned, "content": content},
        }


def _matches(search: str, *texts: str) -> bool:
    whole = " ".join(texts).casefold() if search else ""
    return all(word in whole for word in search.casefold().split())


def _cells(row: Row) -> Component:
    summary = row.summary
    count, raised = summary.shape[0], {name: int(summary.flags[name].sum()) for name in summary.concerns()}
    concerns = [name if count == 1 else f"{name} ({slices} of {count})" for name, slices in raised.items()]
    unconcerned = "none" if summary.checked_distribution else "none (distribution not checked)"
    return parts.row(
        [
            dcc.Link(row.name, href=parts.result_address(row.name)),
            parts.badges(concerns, "concern") or unconcerned,
            f"{summary.misfit.max():.2f}",
            f"{summary.uncertainty.max():.1%}" if summary.draws else "–",
            row.intervals,
            f"{count:,} ({dimensions(summary.shape[2 if summary.shape[1] == 1 else 1 :])})",
            f"{datetime.fromtimestamp(row.modified / 1e9):%Y-%m-%d %H:%M}",
            parts.standing_badge(row.standing),
        ]
    )


def _count(every: list[Row], found: int, first: int, failed: int) -> list[Any]:
    total = f"{len(every):,} result{'s' * (len(every) != 1)}"
    text = f"{total}, {sum(row.standing == 'undecided' for row in every):,} undecided. " if every else ""
    if found < len(every):
        text += f"The search finds {found:,}. "
    if found > PAGE_ROWS:
        text += f"Showing {first + 1:,} to {min(first + PAGE_ROWS, found):,}. "
    return [text, html.A(f"{failed:,} unusable file{'s' * (failed > 1)}", href="#queue-problems") if failed else ""]


def _problems(failed: list[Entry]) -> list[Component]:
    lines = [parts.row([entry.name, parts.badges([entry.kind], "concern"), entry.reason]) for entry in failed]
    return [html.H2("Files that cannot be used"), html.Table(html.Tbody(lines), className="reasons")] if lines else []


def _welcome(catalogue: Catalogue) -> Component:
    root = catalogue.workspace.root
    steps: list[list[Any]] = [
        ["Copy result files into ", html.Code(str(root)), ". They appear here within seconds."],
        ["Make one there: ", html.Code("injflow reconstruct MEAS.h5 --prior PRIOR.h5 --out RESULT.h5")],
        ["Upload a measurement and start its reconstruction under ", dcc.Link("Launch", href="/launch"), "."],
        ["With no data at hand, ", html.Code("injflow demo --out DIR"), " makes a prior, a measurement and a result."],
    ]
    return html.Section(
        [html.H2("No results yet"), html.P("Any of these gives you one:"), html.Ul([html.Li(step) for step in steps])],
        className="card",
    )
