"""Prefect tasks. Each wraps one step of `injflow.jobs`."""

import os

OFFLINE = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}

# Prefect reads these when it is imported. Its telemetry is on unless told otherwise, and its temporary server
# can need more than its default 20 s to start on a busy machine.
for _name, _value in (OFFLINE | {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120"}).items():
    os.environ.setdefault(_name, _value)
