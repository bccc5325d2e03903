"""The Prefect server that the dashboard launches its runs on."""

import injflow.tasks  # noqa: F401  (it turns Prefect's telemetry off, which must precede Prefect's import)
from injflow.dashboard.runs import Prefect


def configured_server() -> Prefect | None:
    """From Prefect's environment variables or its active profile, as for every other command."""
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if not settings.api.url:
        return None
    key, login = (
        secret.get_secret_value() if secret else None for secret in (settings.api.key, settings.api.auth_string)
    )
    return Prefect(settings.api.url, settings.ui_url, key, login)
