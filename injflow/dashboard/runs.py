"""Starting and watching runs of the `reconstruct` deployment, through Prefect's REST API."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx

from injflow.core.errors import InputError, dimensions
from injflow.core.settings import ReconstructSettings
from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.uploads import plain_stem
from injflow.dashboard.workspace import Workspace
from injflow.io.storage import hdf5

DEPLOYMENT = "reconstruct/reconstruct"
_TAG = "dashboard"
_RUNS_SHOWN = 20
_SECONDS_TO_ANSWER = 20


@dataclass(frozen=True)
class Run:
    id: str
    measurements: str
    out: str
    state: str
    """Prefect's type of state, such as SCHEDULED or FAILED."""
    state_name: str
    message: str


class Prefect:
    """A server, by the addresses of its API and its pages. `login` is "user:password"."""

    def __init__(
        self, api_url: str, ui_url: str | None = None, key: str | None = None, login: str | None = None
    ) -> None:
        try:
            api = httpx.URL(api_url.rstrip("/"))
        except httpx.InvalidURL as error:
            raise InputError(f"PREFECT_API_URL is not an address: {error}.") from None
        self.address = str(api.copy_with(userinfo=b""))
        self._pages = re.sub(r"//[^/]*@", "//", ui_url or self.address.removesuffix("/api")).rstrip("/")
        self._client = httpx.Client(
            base_url=api,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            auth=login.partition(":")[::2] if login else None,
            timeout=_SECONDS_TO_ANSWER,
        )

    def link(self, run_id: object) -> str | None:
        """The run's page. An id comes from a file, and may be anything."""
        try:
            return f"{self._pages}/runs/flow-run/{uuid.UUID(str(run_id))}"
        except ValueError:
            return None

    def start(self, parameters: Mapping[str, object]) -> None:
        deployment = self._call("GET", f"/deployments/name/{DEPLOYMENT}")
        self._call("POST", f"/deployments/{deployment['id']}/create_flow_run", parameters=parameters, tags=[_TAG])

    def runs(self, workspace: Workspace) -> list[Run]:
        """The latest runs that a dashboard started in this workspace, the newest first."""
        wanted = {"tags": {"all_": [_TAG]}}
        found = []
        for run in self._call(
            "POST", "/flow_runs/filter", flow_runs=wanted, sort="EXPECTED_START_TIME_DESC", limit=100
        ):
            paths = [Path(str(run["parameters"].get(role))) for role in ("measurements", "out")]
            if all(path.is_relative_to(workspace.root) for path in paths) and (state := run["state"]):
                measurements, out = (path.relative_to(workspace.root).as_posix() for path in paths)
                found.append(Run(run["id"], measurements, out, state["type"], state["name"], state["message"] or ""))
        return found[:_RUNS_SHOWN]

    def _call(self, method: str, place: str, **body: object) -> Any:
        try:
            response = self._client.request(method, place, json=body or None)
            if response.status_code == httpx.codes.NOT_FOUND and place.startswith("/deployments"):
                raise InputError(
                    f"The Prefect server at {self.address} has no deployment {DEPLOYMENT}.\n"
                    "Register it with `prefect --no-prompt deploy --all`, or start everything with `make serve`."
                )
            if not response.is_success:
                raise InputError(
                    f"The Prefect server at {self.address} refused ({response.status_code}): {response.text[:300]}"
                )
            return response.json()
        except InputError:
            raise
        except (httpx.HTTPError, ValueError):
            raise InputError(
                f"No Prefect server answers at {self.address}.\n"
                "Start one with `make serve`, or correct PREFECT_API_URL."
            ) from None


def run_parameters(
    catalogue: Catalogue, measurements: str | None, prior: str | None, guide: str | None, calibration: str | None
) -> dict[str, Any]:
    """The flow's parameters for files of the workspace, with a new name for the result."""
    if not measurements or not prior:
        raise InputError("Choose a measurement and a prior.")
    scan, model = catalogue.entry(measurements, "measurement"), catalogue.entry(prior, "prior")
    if scan.image_shape != model.image_shape:
        raise InputError(
            f"{measurements} holds {dimensions(scan.image_shape)} images, but {prior} was trained on "
            f"{dimensions(model.image_shape)}.\nChoose a prior of the same size."
        )
    names = {"measurements": measurements, "prior": prior}
    for kind, name in (("guide", guide), ("calibration", calibration)):
        if name:
            names[kind] = catalogue.entry(name, kind).name
    # The random part keeps apart the results of runs that have not written theirs yet.
    names["out"] = f"results/{plain_stem(measurements)}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}.h5"
    paths = {role: str(catalogue.workspace.path(name)) for role, name in names.items()}
    # None is sent too, or the deployment's own default would take the place of what was left empty.
    parameters: dict[str, Any] = {"guide": None, "calibration": None, **paths}
    if calibration:
        parameters["settings"] = _calibrated_settings(catalogue.workspace, calibration)
    return parameters


def _calibrated_settings(workspace: Workspace, calibration: str) -> dict[str, Any]:
    """A calibration holds only for the level and the inference settings that it was made with."""
    with workspace.open(calibration, "calibration") as file:
        match hdf5.read_provenance(file):
            case {"settings": dict(settings)}:
                return {name: value for name, value in settings.items() if name in ReconstructSettings.model_fields}
        raise InputError("its provenance has no settings. Make it again with `injflow calibrate`.")
