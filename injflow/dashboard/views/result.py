"""The page of one result: the viewer above, and Ask, Check and Decide below it."""

from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.results import version
from injflow.dashboard.views import ask, check, decide, parts, viewer


def page(catalogue: Catalogue, name: str) -> Component:
    seen = version(catalogue.workspace, name)
    entry = catalogue.entry(name, "result")
    labels = {"ask": "Ask the posterior", "check": html.Span(["Check ", parts.only_first()])}
    options: Any = [{"value": value, "label": label} for value, label in labels.items()]
    tabs = dcc.RadioItems(options, "ask", id="tab", inline=True)
    below = [html.Section([tabs, ask.layout(), check.layout()], className="card grow"), decide.layout()]
    return html.Div(
        [
            dcc.Store(id="opened", data={"name": name, "version": seen}),
            viewer.layout(catalogue, entry),
            html.Div(below, className="below"),
        ],
        # Another result starts afresh, with no zoom, question or note left over.
        key=f"{name} {seen}",
    )
