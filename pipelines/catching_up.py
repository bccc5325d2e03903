"""Work that a service starts without waiting for a schedule: what was interrupted, and its first training."""

import logging
import math
import os
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx

from injflow.core.errors import InputError
from injflow.io.folders import files_under
from injflow.io.storage import hdf5
from injflow.jobs.batch import name_results
from injflow.service import arrival, crashes
from injflow.service.folder import ServiceFolder, newest_first

log = logging.getLogger(__name__)


def resume_interrupted(api: httpx.Client, root: Path) -> None:
    """Schedule each crashed run of a deployment again, as Retry in Prefect's UI does. It goes on from its chunks.

    `api` is the server's, and `root` the folder that runs execute in. The scheduled deployments name no `out`, and
    are left to their next run. Of several runs with one output, only the latest goes on.
    """
    again = {"type": "SCHEDULED", "name": "AwaitingRetry", "message": "It goes on after an interruption."}
    latest = {os.path.realpath(root / run["parameters"]["out"]): run for run in _runs(api, "CRASHED")}
    for run in latest.values():
        if run["run_count"] >= crashes.LIMIT:
            continue
        if _is_overtaken(run, root):
            log.info("Leaving the interrupted run for %s, which has been written since.", run["parameters"]["out"])
        else:
            _set_state(api, run, again)
            log.info("Going on with the interrupted run for %s.", run["parameters"]["out"])


def hold_back_overtaken(api: httpx.Client, root: Path) -> None:
    """Before a worker starts: keep the runs that were waiting for one from replacing what was written meanwhile."""
    crashed = {"type": "CRASHED", "message": "The service stopped, and the output has been written since."}
    for run in _runs(api, "SCHEDULED"):
        is_due = datetime.fromisoformat(run["expected_start_time"]) <= datetime.now(UTC)
        if is_due and not run["auto_scheduled"] and _is_overtaken(run, root):
            _set_state(api, run, crashed)


def _runs(api: httpx.Client, state: str) -> list[dict[str, Any]]:
    """The latest runs of deployments that are in this state and name an output, the oldest first."""
    wanted = {"state": {"type": {"any_": [state]}}, "deployment_id": {"is_null_": False}}
    answer = api.post("/flow_runs/filter", json={"flow_runs": wanted, "sort": "EXPECTED_START_TIME_DESC"})
    return [run for run in answer.raise_for_status().json()[::-1] if isinstance(run["parameters"].get("out"), str)]


def _set_state(api: httpx.Client, run: dict[str, Any], state: dict[str, str]) -> None:
    api.post(f"/flow_runs/{run['id']}/set_state", json={"state": state, "force": True}).raise_for_status()


def _is_overtaken(run: dict[str, Any], root: Path) -> bool:
    """Whether the run would replace a file that was written after it began, and so may be someone's later work.

    The time of the crash cannot tell: after a power cut, that is only noted at the next start.
    """
    began = datetime.fromisoformat(run["start_time"] or run["expected_start_time"]).timestamp()
    out = root / run["parameters"]["out"]
    try:
        # A copy or a move can keep a file's time of modification, but not its time of change.
        changed = [path for path in _outputs(run["parameters"], root) if path.exists() and path.stat().st_ctime > began]
        # In a folder, a run keeps the files that it has finished.
        return any(path == out or _maker(path) != run["id"] for path in changed)
    except (InputError, OSError, TypeError, ValueError):
        return True


def _outputs(parameters: dict[str, Any], root: Path) -> list[Path]:
    """The files that a run with these parameters may replace."""
    out, scans = root / parameters["out"], parameters.get("measurements")
    if not out.is_dir():
        return [out, out.with_suffix(".png")] if "like" in parameters else [out]
    if scans is None or "images" in parameters:
        return list(files_under(out))
    given = [root / name for name in (scans if isinstance(scans, list) else [scans])]
    return [result for _, result in name_results(given, out, [])]


def _maker(path: Path) -> str | None:
    """The run that wrote one of injflow's files."""
    with hdf5.open_file(path) as file:
        return hdf5.read_provenance(file).get("flow_run_id")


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
