"""Running a flow, on the configured server or on a temporary one that only this process can use."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, ParamSpec, TypeVar

import httpx
from prefect import Flow, get_client
from prefect.settings import get_current_settings
from pydantic import SecretStr

from injflow.core.errors import InputError
from injflow.io.storage.locks import exclusive
from injflow.service.access import keep_database_private, needs_login, new_secret
from injflow.tasks.tracking import flush_records

P = ParamSpec("P")
T = TypeVar("T")

_TEMPORARY_LOGIN = SecretStr(f"injflow:{new_secret()}")
"""Only this process and its workers use its temporary server, so the secret is never stored or shown."""


def server_configured() -> bool:
    """Whether `PREFECT_API_URL` or the active profile names a server."""
    return get_current_settings().api.url is not None


class _PrivateFlow(Flow[P, T]):
    """Called with no server configured, Prefect's own `Flow` would start one that any user of the machine can use."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        _start_temporary_server(meanwhile=lambda: None)
        return super().__call__(*arguments, **keywords)

    def with_options(self, **options: Any) -> Flow[P, T]:
        changed = super().with_options(**options)
        changed.__class__ = _PrivateFlow
        return changed


def flow(function: Callable[P, T]) -> Flow[P, T]:
    """Prefect's decorator, for a flow that has its function's name and whose temporary server has a secret."""
    return _PrivateFlow(function)


def launch(flow: Callable[..., T], *arguments: Any, meanwhile: Callable[[], object]) -> T:
    """Run a flow, and wait until its records are stored. `meanwhile` runs while any temporary server starts."""
    _start_temporary_server(meanwhile)
    _check_server()
    try:
        return flow(*arguments)
    finally:
        flush_records()


def _start_temporary_server(meanwhile: Callable[[], object]) -> None:
    """Start one unless a server is configured. It is another process, and takes many seconds."""
    settings = get_current_settings()
    if server_configured() or not settings.server.ephemeral.enabled:
        return
    from prefect.server.api.server import SubprocessASGIServer

    # The server lasts as long as this process, so the program's own flows and clients keep its login too.
    settings.api.auth_string = settings.server.api.auth_string = settings.server.api.auth_string or _TEMPORARY_LOGIN
    if (server := SubprocessASGIServer()).running:
        return
    # It makes or upgrades the database in Prefect's home, and two servers that do so at once collide.
    with exclusive(settings.home / "injflow", wait=True), ThreadPoolExecutor(1) as pool:
        keep_database_private(settings.home)
        started = pool.submit(copy_context().run, server.start)
        meanwhile()
        started.result()


def _check_server() -> None:
    with get_client(sync_client=True) as client:
        address = client.api_url.copy_with(userinfo=b"")
        if client.api_healthcheck() is not None:
            raise InputError(
                f"the Prefect server at {address} does not answer.\n"
                "Start it, or unset PREFECT_API_URL to run without it."
            )
        try:
            client.hello()
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.UNAUTHORIZED:
                raise InputError(needs_login(address)) from None
