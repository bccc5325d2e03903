"""Prefect flows."""

import injflow.tasks  # noqa: F401  (it turns Prefect's telemetry off, which must precede Prefect's import)
