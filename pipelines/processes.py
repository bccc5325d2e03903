"""Programs that run together, and stop together."""

import hashlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from injflow.core.errors import InputError
from injflow.service.access import keep_private

_MARK = "INJFLOW_PROCESS"
_WATCHDOG = "watchdog"
_SECONDS_TO_START = 300
_SECONDS_TO_STOP = 15
_SECONDS_BETWEEN_LOOKS = 0.25


class Processes:
    """Python modules as child processes. Each has a log in `logs`, which starts anew with it."""

    def __init__(self, folder: Path, logs: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._logs, self._environment = folder, logs, environment
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._identity = _identity(logs)

    def start(self, name: str, *arguments: str) -> None:
        """Start a child process. It ends with this one, even if that is killed outright."""
        if _WATCHDOG not in self._running:
            self._spawn(_WATCHDOG, ["injflow.pipelines.watchdog"], subprocess.PIPE)
        if marks := self._running[_WATCHDOG].stdin:
            marks.write(f"{self._identity}{name}\n".encode())
        self._spawn(name, arguments, subprocess.DEVNULL)

    def _spawn(self, name: str, arguments: Sequence[str], stdin: int) -> None:
        with self._log(name).open("wb") as log:
            keep_private(self._log(name))
            # In a session of its own it does not get the terminal's Ctrl-C, so `stop` can choose the order.
            self._running[name] = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                bufsize=0,
                cwd=self._folder,
                env={**self._environment, _MARK: self._identity + name},
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def run(self, name: str, *arguments: str) -> None:
        """Run a child process to its end, and raise if it fails or takes too long."""
        self.start(name, *arguments)
        with suppress(subprocess.TimeoutExpired):
            self._running[name].wait(_SECONDS_TO_START)
        if self._running[name].returncode != 0:
            raise self._fault(name, "failed")
        del self._running[name]

    def wait_for(self, name: str, ready: Callable[[], bool]) -> None:
        """Wait until `ready()` holds, and raise if that takes too long or a child ends."""
        deadline = time.monotonic() + _SECONDS_TO_START
        while not ready():
            if time.monotonic() > deadline:
                raise self._fault(name, f"did not start in {_SECONDS_TO_START} s")
            self.watch()

    def listens(self, name: str, port: int) -> bool:
        """Whether it is this child process that listens on the port."""
        with suppress(psutil.Error):
            connections = psutil.Process(self._running[name].pid).net_connections("tcp")
            return any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in connections)
        return False

    def watch(self) -> None:
        """Wait a moment, and raise if one of them has ended."""
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        for name, process in self._running.items():
            if process.poll() is not None:
                raise self._fault(name, f"stopped with status {process.returncode}")

    def stop(self) -> None:
        """The last first, so that the server hears how the runs ended. A second Ctrl-C must not leave any behind."""
        handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            while self._running:
                name, process = self._running.popitem()
                stop_family(self._identity + name)
                with process:
                    process.kill()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def _fault(self, name: str, what: str) -> InputError:
        lines = self._log(name).read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return InputError(f"the {name} {what}. See {self._log(name)}, which ends:\n{''.join(lines[-1:]):.300}")


def stop_leftovers(logs: Path, *names: str) -> None:
    """Stop, in this order, the processes of these names that the last owner of `logs` left. That owner must be gone."""
    for name in (_WATCHDOG, *names):
        stop_family(_identity(logs) + name)


def _identity(logs: Path) -> str:
    return hashlib.sha256(os.fsencode(logs.resolve())).hexdigest()


def stop_family(mark: str) -> None:
    """Stop the processes with this mark, descendants first: a stopping worker would kill its runs abruptly."""
    family = _family(mark)
    _terminate({member for member in family if _parent(member) in family})
    _terminate(family)
    for member in family | _family(mark):
        with suppress(psutil.NoSuchProcess):
            member.kill()


def _parent(process: psutil.Process) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess):
        return process.parent()
    return None


def _terminate(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while any(map(_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _family(mark: str) -> set[psutil.Process]:
    """Those that inherited the mark. A run has a session of its own, and loses its parent if the worker is killed."""
    family = set()
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if process.environ().get(_MARK) == mark:
                family.add(process)
    return family


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
