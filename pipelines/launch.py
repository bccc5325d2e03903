"""Running a flow from a process that exits right after it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from prefect.settings import get_current_settings

from injflow.core.errors import InputError
from injflow.io.storage.locks import exclusive

T = TypeVar("T")


def server_configured() -> bool:
    """Whether `PREFECT_API_URL` or the active profile names a server."""
    return get_current_settings().api.url is not None


def connect(meanwhile: Callable[[], object]) -> None:
    """Reach the configured server, or start the temporary one that this process then keeps.

    That is another process, and takes many seconds, in which `meanwhile` runs.
    """
    from prefect.client.orchestration import get_client

    if not server_configured() and get_current_settings().server.ephemeral.enabled:
        from prefect.server.api.server import SubprocessASGIServer

        # It makes or upgrades the database in Prefect's home, and two servers that do so at once collide.
        with exclusive(get_current_settings().home / "injflow", wait=True), ThreadPoolExecutor(1) as pool:
            started = pool.submit(copy_context().run, SubprocessASGIServer().start)
            meanwhile()
            started.result()
    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            raise InputError(
                f"the Prefect server at {client.api_url.copy_with(userinfo=b'')} does not answer.\n"
                "Start it, or unset PREFECT_API_URL to run without it."
            )


def launch(flow: Callable[..., T], *arguments: Any) -> T:
    """Run a flow, and wait until its records are stored."""
    from injflow.tasks.tracking import flush_records

    try:
        return flow(*arguments)
    finally:
        flush_records()
