"""A whole service on this machine: a Prefect server, a worker and the dashboard, on loopback."""

import base64
import logging
import os
import re
import shlex
import signal
import socket
import sys
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import httpx

from injflow.core.errors import InputError
from injflow.io.storage.atomic import write_text, writing
from injflow.io.storage.locks import exclusive
from injflow.pipelines.catching_up import FirstTraining, hold_back_overtaken, resume_interrupted
from injflow.pipelines.prefect_login import accept_token_links
from injflow.pipelines.processes import Processes, stop_leftovers
from injflow.service.access import (
    PASSWORD_VARIABLE,
    keep_database_private,
    keep_output_private,
    keep_private,
    kept_secret,
)
from injflow.service.folder import ServiceFolder
from injflow.tasks import OFFLINE

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_POOL = "local"
_PREFECT_SECRET = "prefect.secret"
_RUNS_AT_ONCE = 4
_EXAMPLE_FILES = re.compile(r" +parameters:\n( +\w+: data/.*\n)+")


def serve(folder: Path, port: int, prefect_port: int) -> None:
    """Until Ctrl-C, or until one of the three stops. Port 0 takes any that is free."""
    service, home = ServiceFolder(folder), folder.absolute() / ".prefect"
    with exclusive(home / "serve") as alone:
        if not alone:
            raise InputError(f"{folder} is being served already. Stop that service first.")
        # A service that was killed may still hold the ports and the database.
        stop_leftovers(home, "registration", "worker", "dashboard", "server")
        port, prefect_port = _free_ports({"--port": port, "--prefect-port": prefect_port})
        dashboard, prefect = f"http://{_HOST}:{port}", f"http://{_HOST}:{prefect_port}"
        _copy_deployments(folder / "prefect.yaml")
        keep_private(home)
        keep_database_private(home)
        # Two secrets, since a reviewer who is given the dashboard's must not be able to run commands.
        login = kept_secret(home / _PREFECT_SECRET, prefix="injflow:")
        password = os.environ.get(PASSWORD_VARIABLE)
        secret = password or kept_secret(home / "dashboard.secret")
        processes = Processes(folder, home, _environment(home, prefect, login) | {PASSWORD_VARIABLE: secret})
        signal.signal(signal.SIGHUP, lambda number, frame: sys.exit(128 + number))
        log.info("Starting the service. Its logs are in %s.", folder / home.name)
        authorization = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        try:
            with httpx.Client(base_url=f"{prefect}/api", headers=authorization, trust_env=False, timeout=30) as api:
                with writing(home):
                    _start(processes, api, folder, port, prefect_port)
                accept_token_links(home / "ui")
                _announce(service, home, dashboard if password else f"{dashboard}/?token={secret}", prefect, login)
                resume_interrupted(api, folder)
                first_training = FirstTraining(service)
                while True:
                    processes.watch()
                    first_training.look(api)
        except KeyboardInterrupt:
            log.info("Stopping the service.")
        finally:
            processes.stop()


def _announce(service: ServiceFolder, home: Path, dashboard: str, prefect: str, login: str) -> None:
    keep_output_private()
    link = f"{prefect}/?token={quote(login, safe=':')}"
    log.info("Dashboard   %s\nPrefect     %s\nInbox       %s", dashboard, link, service.inbox)
    exported = (
        f'PREFECT_API_URL={prefect}/api PREFECT_API_AUTH_STRING="$(cat {shlex.quote(str(home / _PREFECT_SECRET))})"'
    )
    log.info("To reach it from another terminal: export %s", exported)
    if not any(service.priors.glob("*.h5")):
        log.info("The built-in prior serves until %s has one, or %s images.", service.priors, service.images)
    facts = {"dashboard": dashboard, "prefect": prefect, "prefect_link": link, "inbox": service.inbox}
    log.info("The service is ready. Ctrl-C stops it.", extra={"facts": facts})


def _start(processes: Processes, api: httpx.Client, folder: Path, port: int, prefect_port: int) -> None:
    processes.start("server", "prefect", "server", "start", "--host", _HOST, "--port", str(prefect_port))
    processes.start("dashboard", "injflow", "dashboard", ".", "--host", _HOST, "--port", str(port))
    # The secret is sent only once our own server has the port, which another user's program could have taken.
    processes.wait_for("server", lambda: processes.listens("server", prefect_port) and _answers(api, "/health"))
    _close_abandoned_runs(api)
    hold_back_overtaken(api, folder)
    # The worker makes its own pool, which `prefect work-pool create` cannot do offline.
    worker = "--pool", _POOL, "--type", "process", "--install-policy", "never", "--limit", str(_RUNS_AT_ONCE)
    processes.start("worker", "prefect", "worker", "start", *worker)
    processes.wait_for("worker", lambda: _answers(api, f"/work_pools/{_POOL}"))
    processes.run("registration", "prefect", "--no-prompt", "deploy", "--all")
    processes.wait_for("dashboard", lambda: processes.listens("dashboard", port))


def _answers(api: httpx.Client, place: str) -> bool:
    try:
        return api.get(place).is_success
    except httpx.TransportError:
        return False


def _close_abandoned_runs(api: httpx.Client) -> None:
    """A run whose process was killed with the last service would be shown as running for ever."""
    unfinished = {"flow_runs": {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}}
    crashed = {"state": {"type": "CRASHED", "message": "The service stopped during this run."}, "force": True}
    for run in api.post("/flow_runs/filter", json=unfinished).raise_for_status().json():
        api.post(f"/flow_runs/{run['id']}/set_state", json=crashed)


def _free_ports(wanted: dict[str, int]) -> list[int]:
    sockets: list[socket.socket] = []
    try:
        for flag, port in wanted.items():
            try:
                sockets.append(socket.create_server((_HOST, port)))
            except (OSError, OverflowError) as error:
                cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
                raise InputError(f"cannot listen on {_HOST}:{port}: {cause}\nChoose another {flag}.") from None
        return [each.getsockname()[1] for each in sockets]
    finally:
        for each in sockets:
            each.close()


def _copy_deployments(path: Path) -> None:
    """The copy is the user's to edit. Runs execute in its folder, where the demo's files are not."""
    if not path.exists():
        text = files("injflow.pipelines").joinpath("prefect.yaml").read_text(encoding="utf-8")
        deployments = _EXAMPLE_FILES.sub("", text[text.index("name: injflow") :].replace("data/service", "."))
        write_text(path, f"# `injflow serve` registers these each time it starts. Edit them here.\n{deployments}")


def _environment(home: Path, address: str, login: str) -> dict[str, str]:
    """The service has its own records and settings, whichever other server this user's profile names."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    search = [str(Path(part).absolute()) for part in inherited.get("PYTHONPATH", "").split(os.pathsep) if part]
    proxied = {name: f"{_HOST},{inherited.get(name, '')}".rstrip(",") for name in ("no_proxy", "NO_PROXY")}
    return (
        inherited
        | proxied
        | OFFLINE
        | {
            "PYTHONPATH": os.pathsep.join(search),
            "PYTHONUNBUFFERED": "1",
            # A file in the service's folder must not be imported in place of a module.
            "PYTHONSAFEPATH": "1",
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": f"{address}/api",
            "PREFECT_SERVER_API_AUTH_STRING": login,
            "PREFECT_API_AUTH_STRING": login,
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # By default any page in the user's browser may call the API.
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"{address},{address.replace(_HOST, 'localhost')}",
            # By default an hour of runs is scheduled ahead, and after a pause all sixty would be started.
            "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT3M",
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "PREFECT_WORKER_PREFETCH_SECONDS": "0",
        }
    )
