"""The routes that give or take plain bytes, beside Dash's own."""

from flask import Flask, Response, request

from injflow.core.errors import InputError
from injflow.dashboard import decisions, slices, uploads
from injflow.dashboard.address import View
from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.results import open_result

_MAX_REQUEST_BYTES = 2 * 10**6
"""For all but an upload. A page sends only its controls' values, of which a note is the longest."""


def add_routes(server: Flask, catalogue: Catalogue) -> None:
    """`/slice`, `/decisions.csv` and `/upload`. Bad input gets status 400, with its reason as JSON."""
    workspace = catalogue.workspace
    server.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES

    @server.get("/slice")
    def one_slice() -> Response:
        view, faulty = View.of(request.query_string.decode(errors="replace"))
        if faulty:
            raise InputError(f"the request's {' and '.join(faulty)} cannot be read.")
        with open_result(workspace, view.name, request.args.get("version")) as result:
            content = slices.encode(result, catalogue.summary(view.name), view)
        # Patients' images stay out of the browser's cache on disk.
        return Response(content, mimetype="application/octet-stream", headers={"Cache-Control": "no-store"})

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
