"""Running a flow from a process that exits right after it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

import httpx
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_SERVER_API_AUTH_STRING,
    get_current_settings,
    temporary_settings,
)

from injflow.core.errors import InputError
from injflow.io.storage.locks import exclusive
from injflow.service.access import keep_database_private, needs_login, new_secret

T = TypeVar("T")

_TEMPORARY_LOGIN = f"injflow:{new_secret()}"
"""Only this process and its workers use its temporary server, so the secret is never stored or shown."""


def server_configured() -> bool:
    """Whether `PREFECT_API_URL` or the active profile names a server."""
    return get_current_settings().api.url is not None


@contextmanager
def connected(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Reach the configured server for the block, or start the temporary one that this process then keeps.

    That is another process, and takes many seconds, in which `meanwhile` runs.
    """
    temporary = not server_configured() and get_current_settings().server.ephemeral.enabled
    logins = (PREFECT_SERVER_API_AUTH_STRING, PREFECT_API_AUTH_STRING) if temporary else ()
    with temporary_settings(dict.fromkeys(logins, _TEMPORARY_LOGIN)):
        if temporary:
            _start_temporary_server(meanwhile)
        _check_server()
        yield


def _start_temporary_server(meanwhile: Callable[[], object]) -> None:
    from prefect.server.api.server import SubprocessASGIServer

    home = get_current_settings().home
    # It makes or upgrades the database in Prefect's home, and two servers that do so at once collide.
    with exclusive(home / "injflow", wait=True), ThreadPoolExecutor(1) as pool:
        keep_database_private(home)
        started = pool.submit(copy_context().run, SubprocessASGIServer().start)
        meanwhile()
        started.result()


def _check_server() -> None:
    from prefect.client.orchestration import get_client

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


def launch(flow: Callable[..., T], *arguments: Any) -> T:
    """Run a flow, and wait until its records are stored."""
    from injflow.tasks.tracking import flush_records

    try:
        return flow(*arguments)
    finally:
        flush_records()
