"""Which interrupted runs go on at the next start. The server is a stand-in, which notes each crash at that start."""

import json
import os
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from injflow.io.storage import hdf5
from injflow.pipelines import catching_up


def now():
    """File times come from a clock that ticks every few milliseconds."""
    time.sleep(0.02)
    moment = datetime.now(UTC).isoformat()
    time.sleep(0.02)
    return moment


def begun(name, out, **parameters):
    times = dict.fromkeys(["start_time", "expected_start_time"], now())
    parameters = {"measurements": "scan.h5", "out": out} | parameters
    return {"id": name, "run_count": 1, "auto_scheduled": False, "parameters": parameters, **times}


def write_result(path, run):
    with hdf5.create(Path(path), "result", hdf5.provenance({}, {}, run)):
        pass


def states_set(step, *runs):
    changed, listed = {}, [run | {"state": {"timestamp": now()}} for run in reversed(runs)]

    def answer(request):
        if request.url.path.endswith("set_state"):
            changed[request.url.path.split("/")[2]] = json.loads(request.content)["state"]["type"]
        return httpx.Response(200, json=listed)

    with httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(answer)) as api:
        step(api, Path.cwd())
    return changed


def resumed(*runs):
    return set(states_set(catching_up.resume_interrupted, *runs))


@pytest.mark.parametrize("write", [shutil.copy, shutil.copy2, os.replace])
def test_work_written_between_a_power_cut_and_the_restart_is_not_replaced(workspace, write):
    for name in ("old.h5", "later.h5", "source.h5"):
        write_result(name, None)
    runs = [begun(name, f"{name}.h5") for name in ("new", "old", "later")]
    write("source.h5", "later.h5")
    assert resumed(*runs) == {"new", "old"}


@pytest.mark.parametrize(("writer", "expected"), [("batch", {"batch"}), (None, set())])
def test_a_batch_goes_on_past_its_own_results_and_those_of_other_scans(workspace, writer, expected):
    shutil.copy("scan.h5", "second.h5")
    run = begun("batch", "results", measurements=["scan.h5", "second.h5"])
    write_result("results/scan.h5", writer)
    write_result("results/unrelated.h5", None)
    assert resumed(run) == expected


def test_a_study_goes_on_past_its_own_prior_only(workspace):
    run = begun("study", "study", images="images.npy")
    write_result("study/prior.h5", "study")
    assert resumed(run) == {"study"}
    Path("study/result.png").write_text("drawn since")
    assert resumed(run) == set()


def test_of_two_runs_with_one_output_the_later_goes_on(workspace):
    assert resumed(begun("first", "a.h5"), begun("second", str(workspace / "a.h5"))) == {"second"}


def test_a_run_that_was_waiting_for_a_worker_replaces_no_later_work(workspace):
    runs = [begun(name, f"{name}.h5") | {"start_time": None} for name in ("free", "overtaken", "nightly")]
    runs[2]["auto_scheduled"] = True
    for name in ("overtaken.h5", "nightly.h5"):
        write_result(name, None)
    assert states_set(catching_up.hold_back_overtaken, *runs) == {"overtaken": "CRASHED"}
