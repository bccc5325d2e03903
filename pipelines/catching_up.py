"""Work that a service starts without waiting for a schedule: what was interrupted, and its first training."""

import logging
import math
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx

from injflow.core.errors import InputError
from injflow.io.folders import files_under
from injflow.service import arrival, crashes
from injflow.service.folder import ServiceFolder, newest_first

log = logging.getLogger(__name__)


def resume_interrupted(api: httpx.Client, root: Path) -> None:
    """Schedule each crashed run of a deployment again, as Retry in Prefect's UI does. It goes on from its chunks.

    `api` is the server's, and `root` the folder that runs execute in. The scheduled deployments name no `out`, and
    are left to their next run.
    """
    crashed = {"state": {"type": {"any_": ["CRASHED"]}}, "deployment_id": {"is_null_": False}}
    again = {"type": "SCHEDULED", "name": "AwaitingRetry", "message": "It goes on after an interruption."}
    latest = {"flow_runs": crashed, "sort": "END_TIME_DESC"}
    for run in api.post("/flow_runs/filter", json=latest).raise_for_status().json():
        if run["run_count"] < crashes.LIMIT and _is_still_wanted(run, root):
            api.post(f"/flow_runs/{run['id']}/set_state", json={"state": again, "force": True}).raise_for_status()
            log.info("Going on with the interrupted run for %s.", run["parameters"]["out"])


def _is_still_wanted(run: dict[str, Any], root: Path) -> bool:
    """An output that was written after the crash is someone's later work, and must not be replaced."""
    if not isinstance(out := run["parameters"].get("out"), str):
        return False
    try:
        return (root / out).stat().st_mtime <= datetime.fromisoformat(run["state"]["timestamp"]).timestamp()
    except FileNotFoundError:
        return True
    except (OSError, ValueError):
        return False


class FirstTraining:
    """Starts `retraining` once images have come to rest in a folder that has no prior of its own."""

    def __init__(self, folder: ServiceFolder, seconds: float = arrival.SECONDS_TO_SETTLE) -> None:
        self._folder, self._seconds, self._looked = folder, seconds, -math.inf
        self._seen: dict[Path, arrival.Stamp | None] = {}
        self._tried = self._seen

    def look(self, api: httpx.Client) -> None:
        """To be called often. It looks every `seconds`, and starts one run for each content of the images' folder."""
        if time.monotonic() - self._looked < self._seconds:
            return
        self._looked, before = time.monotonic(), self._seen
        # Whatever is wrong with the folder or the server, the scheduled run meets and reports it.
        with suppress(InputError, OSError, httpx.HTTPError):
            if newest_first(self._folder.priors):
                return
            self._seen = {path: arrival.stamp(path) for path in files_under(self._folder.images)}
            if self._seen and self._seen == before and self._seen != self._tried:
                deployment = api.get("/deployments/name/retraining/retraining").raise_for_status().json()
                api.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).raise_for_status()
                self._tried = self._seen
                log.info("Training a first prior on the images in %s.", self._folder.images)
