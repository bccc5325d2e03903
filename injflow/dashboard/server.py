"""Serving the dashboard until it is stopped."""

import logging
import os
from pathlib import Path

from waitress import create_server

from injflow.core.errors import InputError
from injflow.dashboard.app import create_app
from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.guard import PASSWORD_VARIABLE, check_exposure
from injflow.dashboard.runs import Prefect
from injflow.dashboard.uploads import MAX_BYTES
from injflow.dashboard.workspace import Workspace

log = logging.getLogger(__name__)

_THREADS = 8
"""More than the six connections that one browser opens."""
_ANSWER_BYTES_IN_MEMORY = 2**24
"""Waitress passes a longer answer through a temporary file, by default from 1 MB, which is less than most slices."""
_SECONDS_TO_READ_FIRST = 10
"""So that the queue usually opens in its final order, and a large folder does not keep it closed."""


def serve(folder: Path, host: str, port: int, prefect: Prefect | None) -> None:
    """Serve a folder until Ctrl-C. Port 0 takes any that is free."""
    password = os.environ.get(PASSWORD_VARIABLE)
    check_exposure(host, password)
    if not 0 <= port < 2**16:
        raise InputError(f"--port takes a number up to 65535, not {port}.")
    catalogue = Catalogue(Workspace(folder))
    app = create_app(catalogue, prefect, password)
    # A page asks for many files at once, and waitress would warn of each one that waits.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    catalogue.entries(_SECONDS_TO_READ_FIRST)
    host = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
    address = f"[{host}]" if ":" in host else host
    try:
        server = create_server(
            app.server,
            listen=f"{address}:{port}",
            threads=_THREADS,
            max_request_body_size=MAX_BYTES + 1,
            outbuf_overflow=_ANSWER_BYTES_IN_MEMORY,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot listen on {address}:{port}: {error}\nChoose another --port or --host.") from None
    url = f"http://{address}:{getattr(server, 'effective_port', port)}"
    log.info("The dashboard is at %s (Ctrl-C stops it).", url, extra={"facts": {"dashboard": url}})
    try:
        server.run()
    finally:
        server.close()
