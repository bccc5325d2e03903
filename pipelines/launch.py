"""Running a flow from a process that exits right after it."""

from collections.abc import Callable
from typing import Any, TypeVar

from prefect.settings import get_current_settings

from injflow.core.errors import InputError

T = TypeVar("T")


def server_configured() -> bool:
    return get_current_settings().api.url is not None


def launch(flow: Callable[..., T], *arguments: Any) -> T:
    """Run a flow on the configured server or a temporary one, and wait until its records are stored."""
    from prefect.client.orchestration import get_client

    from injflow.tasks.tracking import flush_records

    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            raise InputError(
                f"the Prefect server at {client.api_url.copy_with(userinfo=b'')} does not answer.\n"
                "Start it, or unset PREFECT_API_URL to run without it."
            )
    try:
        return flow(*arguments)
    finally:
        flush_records()
