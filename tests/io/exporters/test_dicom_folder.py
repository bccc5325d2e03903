"""A DICOM folder holds one whole export, however the next one ends, and keeps what else is the user's."""

import errno
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from permissions import mode, usual_umask  # noqa: F401

from injflow.io.storage import swap
from injflow.io.storage.result import write_result
from injflow.jobs.export import export

pytestmark = pytest.mark.usefixtures("usual_umask")
RESULT, SERIES = Path("result.h5"), Path("series")
USERS = {SERIES / ".notes": "mine", SERIES / ".settings" / "view": "mine too"}


@pytest.fixture(autouse=True)
def _earlier_export(tmp_path, monkeypatch, usual_umask):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    chunk = dict.fromkeys(("mean", "std", "lower", "upper", "projection", "naive"), np.ones((3, 1, 2, 2)))
    write_result(RESULT, [chunk | {"misfit": np.ones(3), "converged": np.ones(3, bool)}], 3, 0.9, {}, {})
    write()
    for path, text in USERS.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


@pytest.fixture(params=[True, False], ids=["exchanged", "moved in"])
def exchanges(request, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EINVAL, "as on NFS")

    if not request.param:
        monkeypatch.setattr(swap, "_exchange", unsupported)
    return request.param


def write(images=None):
    export(RESULT, SERIES, images, form="dicom")


def assert_whole():
    studies = [pydicom.dcmread(path).StudyInstanceUID for path in SERIES.glob("*.dcm")]
    assert len(studies) in (4, 6) and len(set(studies)) == 1


def assert_tidy():
    assert set(Path().iterdir()) == {RESULT, SERIES}
    assert {path.name for path in SERIES.glob(".*")} == {".notes", ".settings"}
    assert {path: path.read_text() for path in USERS} == USERS


def stop_at(patch, step, stop):
    """Call `stop` in place of that step, among those which change a folder."""
    steps = itertools.count()

    def stopping(call):
        def counted(path, *given, **options):
            if not str(path).endswith(".lock") and next(steps) == step:
                stop()
            return call(path, *given, **options)

        return counted

    for name in ("replace", "rename", "unlink", "link", "chmod"):
        patch.setattr(os, name, stopping(getattr(os, name)))


@pytest.mark.slow
def test_ctrl_c_at_any_step_leaves_one_whole_series(exchanges, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    for step in itertools.count():
        with monkeypatch.context() as patch:
            stop_at(patch, step, interrupt)
            try:
                write([0, 1])
                break
            except KeyboardInterrupt:
                pass
        assert_whole()
        assert_tidy()
        write()
    assert step > 8 and len(list(SERIES.glob("*.dcm"))) == 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_step_is_cleared_up_by_the_next_export(exchanges, monkeypatch):
    for step in itertools.count():
        if not (child := os.fork()):
            try:
                stop_at(monkeypatch, step, lambda: os._exit(9))
                write([0, 1])
            finally:
                os._exit(0)
        if not os.waitpid(child, 0)[1]:
            break
        if exchanges:
            assert_whole()
        write()
        assert_whole()
        assert_tidy()
    assert step > 8 and len(list(SERIES.glob("*.dcm"))) == 4


SIGNALLED = """
import signal, sys
from injflow import cli
from injflow.io.storage import swap

number = int(sys.argv.pop())
signal.signal(number, signal.Handlers[sys.argv.pop()])
swap.flush_to_disk = lambda path: signal.raise_signal(number)
cli.run()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "inherited", "status", "files"),
    [(signal.SIGTERM, "SIG_DFL", 143, 6), (signal.SIGHUP, "SIG_DFL", 129, 6), (signal.SIGHUP, "SIG_IGN", 0, 2)],
    ids=["kill", "closed terminal", "nohup"],
)
def test_a_request_to_stop_leaves_no_hidden_folder(number, inherited, status, files):
    line = f"export {RESULT} --format dicom --images 0 --out {SERIES} {inherited} {number}"
    assert subprocess.run([sys.executable, "-c", SIGNALLED, *line.split()]).returncode == status
    assert len(list(SERIES.glob("*.dcm"))) == files
    assert_tidy()


def test_a_repeated_export_keeps_permissions_unless_the_result_is_more_private(exchanges):
    write([0, 1])
    SERIES.chmod(0o750)
    for path in SERIES.glob("*.dcm"):
        path.chmod(0o640)
    write()
    assert mode(SERIES) == 0o750 and [mode(path) for path in SERIES.glob("*.dcm")] == [0o640] * 6
    RESULT.chmod(0o600)
    write()
    assert mode(SERIES) == 0o700 and [mode(path) for path in SERIES.glob("*.dcm")] == [0o600] * 6


def test_the_hidden_folder_of_an_earlier_release_goes_and_a_users_copy_stays():
    for name, bits in ((".k3_x9a0q", 0o700), (".previous", 0o755)):
        (SERIES / name).mkdir(bits)
        (SERIES / name / "mean_0001.dcm").touch()
    write()
    assert not (SERIES / ".k3_x9a0q").exists() and (SERIES / ".previous" / "mean_0001.dcm").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a folder away")
def test_another_users_folder_beside_the_series_is_left_alone():
    (theirs := Path(".series.swap")).mkdir()
    (theirs / "theirs.txt").touch()
    os.chown(theirs, 4321, -1)
    write([0, 1])
    assert (theirs / "theirs.txt").exists() and len(list(SERIES.glob("[!.]*"))) == 4


def test_the_current_folder_stays_the_current_folder(monkeypatch):
    monkeypatch.chdir(SERIES)
    export(".." / RESULT, Path(), [0], form="dicom")
    assert sorted(map(str, Path().glob("*.dcm"))) == ["mean_0001.dcm", "std_0001.dcm"]
