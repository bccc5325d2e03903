"""Programs that run together, and stop together."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from injflow.errors import InputError

_SECONDS_TO_START = 300
_SECONDS_TO_STOP = 15
_SECONDS_BETWEEN_LOOKS = 0.25


class Processes:
    """Python modules as child processes. Each has a log in `logs`, which starts anew with it."""

    def __init__(self, folder: Path, logs: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._logs, self._environment = folder, logs, environment
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *arguments: str) -> None:
        with self._log(name).open("wb") as log:
            # In a session of its own it does not get the terminal's Ctrl-C, so `stop` can choose the order.
            self._running[name] = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def run(self, name: str, *arguments: str) -> None:
        self.start(name, *arguments)
        with suppress(subprocess.TimeoutExpired):
            self._running[name].wait(_SECONDS_TO_START)
        if self._running[name].returncode != 0:
            raise self._fault(name, "failed")
        del self._running[name]

    def wait_for(self, name: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not ready():
            if time.monotonic() > deadline:
                raise self._fault(name, f"did not start in {_SECONDS_TO_START} s")
            self.watch()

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
                _stop_with_descendants(self._running.popitem()[1])
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def _fault(self, name: str, what: str) -> InputError:
        lines = self._log(name).read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return InputError(f"the {name} {what}. See {self._log(name)}, which ends:\n{''.join(lines[-1:]):.300}")


def _stop_with_descendants(leader: subprocess.Popen[bytes]) -> None:
    """The descendants first: a worker that is stopping kills its runs before they can tidy up."""
    family = _family(leader.pid)
    _terminate({member for member in family if member.pid != leader.pid})
    _terminate(family)
    for member in family | _family(leader.pid):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    leader.wait()


def _terminate(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while any(map(_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _family(leader: int) -> set[psutil.Process]:
    """Its descendants, and those in its session, which are all that is left of them if it has died."""
    family = set()
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader:
                family |= {process, *process.children(recursive=True)}
    return family


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
