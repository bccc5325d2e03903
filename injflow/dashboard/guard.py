"""Who may talk to the dashboard."""

import hmac
import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from flask import Flask, Response, request

from injflow.core.errors import InputError

PASSWORD_VARIABLE = "INJFLOW_DASHBOARD_PASSWORD"


def is_loopback(host: str) -> bool:
    """No name is looked up: whoever owns one can point it anywhere."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(host: str, password: str | None) -> None:
    """Refuse to listen on any address but loopback without a password."""
    if not password and not is_loopback(host):
        raise InputError(
            f"--host {host} would open the results to other machines, so it needs a password.\n"
            f"Set one in the environment variable {PASSWORD_VARIABLE}."
        )


def protect(server: Flask, password: str | None, script_hashes: Sequence[str]) -> None:
    """Admit only loopback or the password, refuse other sites' requests, and run only the page's own scripts."""
    policy = (
        f"default-src 'self'; script-src 'self' {' '.join(script_hashes)}; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data: blob:; frame-ancestors 'none'"
    )

    def admit() -> Response | None:
        # Without a password, a page from elsewhere could get in by pointing its own name at this machine.
        if not password and not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
            return _refusal(403, f"Open this page as localhost, or set {PASSWORD_VARIABLE}.")
        if request.method not in ("GET", "HEAD") and request.origin not in (None, *_origins(request.host)):
            return _refusal(403, "Requests from other web pages are refused.")
        if password and not _logged_in(password):
            refusal = _refusal(401, "The dashboard needs its password. Any user name will do.")
            refusal.headers["WWW-Authenticate"] = 'Basic realm="injflow", charset="UTF-8"'
            return refusal
        return None

    # First, so that none of Dash's own hooks runs for a stranger.
    server.before_request_funcs.setdefault(None, []).insert(0, admit)

    @server.after_request
    def restrict(response: Response) -> Response:
        response.headers.update({"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"})
        return response


def _origins(host: str) -> tuple[str, str]:
    """A proxy in front may have added TLS."""
    return f"http://{host}", f"https://{host}"


def _logged_in(password: str) -> bool:
    given = request.authorization and request.authorization.password
    return hmac.compare_digest((given or "").encode(), password.encode(errors="surrogateescape"))


def _refusal(status: int, text: str) -> Response:
    return Response(text, status, mimetype="text/plain")
