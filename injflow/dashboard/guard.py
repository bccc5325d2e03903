"""Who may talk to the dashboard."""

import ipaddress
from collections.abc import Sequence

from flask import Flask, Response, request

from injflow.core.errors import InputError
from injflow.dashboard.login import Login
from injflow.service.access import PASSWORD_VARIABLE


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


def protect(server: Flask, secret: str, script_hashes: Sequence[str]) -> None:
    """Admit only those who have the secret, refuse other sites' requests, and run only the page's own scripts."""
    policy = (
        f"default-src 'self'; script-src 'self' {' '.join(script_hashes)}; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data: blob:; form-action 'self'; frame-ancestors 'none'"
    )
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        # A page on another port of this host counts as the same site, so its requests come with the cookie.
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    login = Login(secret)

    def admit() -> Response | None:
        if request.method not in ("GET", "HEAD") and request.origin not in (None, *_origins(request.host)):
            return Response("Requests from other web pages are refused.", 403, mimetype="text/plain")
        return login.check()

    # First, so that none of Dash's own hooks runs for a stranger.
    server.before_request_funcs.setdefault(None, []).insert(0, admit)

    @server.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(headers)
        return login.remember(response)


def _origins(host: str) -> tuple[str, str]:
    """A proxy in front may have added TLS."""
    return f"http://{host}", f"https://{host}"
