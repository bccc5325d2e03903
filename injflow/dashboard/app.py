"""The Dash application: its frame, its pages, and the two plain routes."""

import logging
from pathlib import Path
from urllib.parse import parse_qs

from dash import Dash, Input, Output, dcc, html, set_props
from dash.development.base_component import Component
from flask import Flask, Response, request

from injflow.core.errors import InputError
from injflow.dashboard import decisions, guard, uploads
from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.runs import Prefect
from injflow.dashboard.views import ask, check, decide, launch, queue, result, viewer
from injflow.dashboard.views.parts import problem
from injflow.dashboard.workspace import Workspace

log = logging.getLogger(__name__)

_PAGES = {"/": "Queue", "/launch": "Launch"}
_MAX_REQUEST_BYTES = 2 * 10**6


def create_app(catalogue: Catalogue, prefect: Prefect | None = None, password: str | None = None) -> Dash:
    app = Dash(
        __name__,
        assets_folder=str(Path(__file__).with_name("assets")),
        title="injflow",
        update_title="",
        serve_locally=True,
        suppress_callback_exceptions=True,
        add_log_handler=False,
        on_error=_report,
    )
    folder = html.Span(f"Folder: {catalogue.workspace.root.name}", className="folder")
    header = html.Header([html.Strong("injflow"), html.Nav(id="links"), folder])
    app.layout = html.Div([dcc.Location(id="address"), header, html.Div(id="banner"), html.Main(id="page")])

    @app.callback(Output("links", "children"), Input("address", "pathname"))
    def navigation(path: str) -> list[Component]:
        return [dcc.Link(name, href=to, className="current" * (to == path)) for to, name in _PAGES.items()]

    @app.callback(
        Output("page", "children"),
        Output("banner", "children"),
        Input("address", "pathname"),
        Input("address", "search"),
    )
    def route(path: str, query: str | None) -> tuple[Component, None]:
        if path == "/launch":
            return launch.page(prefect), None
        if path != "/result":
            return queue.page(), None
        try:
            return result.page(catalogue, parse_qs((query or "").removeprefix("?")).get("name", [""])[0]), None
        except InputError as error:
            return html.Div([problem(error), dcc.Link("Back to the queue", href="/")]), None

    for view in (queue, viewer, ask, decide):
        view.register(app, catalogue)
    check.register(app, catalogue, prefect)
    launch.register(app, catalogue, prefect)
    _add_routes(app.server, catalogue.workspace)
    guard.protect(app.server, password, app.csp_hashes())
    return app


def _add_routes(server: Flask, workspace: Workspace) -> None:
    server.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES

    @server.get("/decisions.csv")
    def export() -> Response:
        # The byte-order mark tells Excel that this is UTF-8.
        content = decisions.as_csv(decisions.load(workspace)).encode("utf-8-sig")
        return Response(content, mimetype="text/csv", headers={"Content-Disposition": "attachment"})

    @server.put("/upload")
    def upload() -> dict[str, str]:
        request.max_content_length = uploads.MAX_BYTES
        return {"name": uploads.save_upload(workspace, request.args.get("name", ""), request.stream)}

    @server.errorhandler(InputError)
    def refuse(error: InputError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400


def _report(error: Exception) -> None:
    """A callback that fails must not leave an old picture that passes for a new one."""
    if not isinstance(error, InputError):
        log.error("A request failed: %r", error, exc_info=error)
    shown = error if isinstance(error, InputError) else f"This view could not be updated: {error!r}"
    set_props("banner", {"children": problem(shown)})
