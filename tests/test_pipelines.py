"""The flows, against a real Prefect server."""

import base64
import errno
import io
import json
from importlib import import_module
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
import yaml
from helpers import RECONSTRUCT, TRAIN, arrays, assert_same_arrays
from matplotlib.image import imread
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.testing.utilities import prefect_test_harness

from injflow.errors import about, reading
from injflow.storage.measurement import measurement_layout

STUDY = "study images.npy scan.h5 --config train.toml --out study"


@pytest.fixture(scope="module", autouse=True)
def _server():
    with prefect_test_harness(server_startup_timeout=120):
        yield


def run_id(run, name):
    return json.loads(run(f"inspect {name} --json").out)["provenance"]["flow_run_id"]


def picture(address):
    return imread(io.BytesIO(base64.b64decode(address.removeprefix("data:image/png;base64,"))))


def test_a_flow_gives_the_arrays_of_a_direct_run(run):
    with temporary_settings(restore_defaults={PREFECT_API_URL}):
        run(TRAIN + "direct_prior.h5")
        run(RECONSTRUCT + "direct.h5")
    run(TRAIN + "tracked_prior.h5")
    run(RECONSTRUCT + "tracked.h5")
    assert run_id(run, "direct.h5") is None and UUID(run_id(run, "tracked.h5"))
    assert_same_arrays("direct_prior.h5", "tracked_prior.h5")
    assert_same_arrays("direct.h5", "tracked.h5")


def test_a_study_leaves_its_graph_logs_and_scores(run):
    run(STUDY)
    identity = run_id(run, "study/result.h5")
    this_run = FlowRunFilter(id={"any_": [identity]})
    with get_client(sync_client=True) as client:
        tasks = {task.name.rsplit("-", 1)[0]: task for task in client.read_task_runs(flow_run_filter=this_run)}
        logs = [log.message for log in client.read_logs(LogFilter(flow_run_id={"any_": [identity]}))]
        left = {artifact.key: artifact.data for artifact in client.read_artifacts(flow_run_filter=this_run)}
    assert set(tasks) == {"check-measurements", "train", "reconstruct", "draw", "score"}
    assert all(task.state.is_completed() for task in tasks.values())
    assert [source.id for source in tasks["reconstruct"].task_inputs["prior"]] == [tasks["train"].id]
    assert any(message.startswith("residual done") for message in logs)
    assert all(picture(left[key]).std() > 0.1 for key in ("samples", "reconstruction"))
    assert json.loads(left["scores"]) == [json.loads(run("inspect study/result.h5 --json").out)["scores"]]
    assert Path("study/result.png").exists()


def test_a_rerun_follows_content_and_not_names(run, images):
    def trained(flags=""):
        return "Skipping training" not in run(STUDY + flags).out

    assert trained()
    first = arrays("study/result.h5")["summary/mean"]

    np.save("images.npy", np.asfortranarray(images[:100]))
    run("simulate unseen.npy --operator mask --out scan.h5")
    assert not trained()
    second = arrays("study/result.h5")["summary/mean"]
    assert np.abs(second - first).max() > 0.05

    np.save("images.npy", images[100:200])
    assert trained()
    assert np.abs(arrays("study/result.h5")["summary/mean"] - second).max() > 0.05
    assert trained(" --seed 1")


def test_a_mistake_in_a_flow_has_no_traceback(run):
    Path("scan.h5").write_bytes(b"not HDF5")
    message = run(STUDY, status=2).err
    assert "scan.h5" in message and len(message.splitlines()) <= 3
    assert not Path("study").exists()


def test_a_fault_of_the_disk_is_retried_and_bad_input_is_not(run, monkeypatch):
    tries, failures = [], [OSError(errno.ESTALE, "Stale file handle")]

    def unreliable(path, *rows):
        tries.append(path)
        with about(path), reading("HDF5"):
            if failures:
                raise failures.pop()
        return measurement_layout(path)

    monkeypatch.setattr("injflow.jobs.reconstruct.measurement_layout", unreliable)
    Path("scan.h5").write_bytes(b"not HDF5")
    assert "signature not found" in run(RECONSTRUCT + "result.h5", status=2).err
    assert len(tries) == 2, "once again after the stale handle, and never after the bad file"


def test_chunks_are_tasks_on_a_dask_cluster(run):
    from distributed import LocalCluster

    run(RECONSTRUCT + "alone.h5 --chunk 2")
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster:
        run(RECONSTRUCT + f"spread.h5 --chunk 2 --scheduler {cluster.scheduler_address}")
    assert_same_arrays("alone.h5", "spread.h5")
    with get_client(sync_client=True) as client:
        tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run_id(run, "spread.h5")]}))
    assert sum(task.name.startswith("reconstruct-chunk") for task in tasks) == 2


def test_the_demo_draws_its_picture(run):
    assert "coverage" in run("demo --out demo --minutes 0.02").out
    assert Path("demo/result.png").stat().st_size > 10_000


def test_each_deployment_names_a_flow_and_fits_its_parameters():
    deployments = yaml.safe_load((Path(__file__).parents[1] / "prefect.yaml").read_text())["deployments"]
    scheduled = {deployment["name"]: "schedules" in deployment for deployment in deployments}
    assert scheduled == dict.fromkeys(["train", "adapt", "calibrate", "reconstruct", "study"], False) | {
        "inbox": True,
        "retraining": True,
    }
    for deployment in deployments:
        module, name = deployment["entrypoint"].rsplit(".", 1)
        flow = getattr(import_module(module), name)
        assert set(flow.parameters.required) <= set(flow.validate_parameters(deployment["parameters"]))


def test_telemetry_is_off():
    settings = get_current_settings()
    assert not settings.server.analytics_enabled and not settings.cloud.enable_orchestration_telemetry
