"""The dashboard without a browser: its queue, its answers, its decisions and its launches."""

import csv
import hashlib
import io
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import NormalDist

import h5py
import numpy as np
import pytest
from dashboard_helpers import RUN_ID, V1, PretendPrefect, make_result
from helpers import arrays

from injflow.core.errors import InputError
from injflow.core.settings import CalibrateSettings, ReconstructSettings
from injflow.dashboard import catalogue as catalogue_module
from injflow.dashboard import decisions, questions
from injflow.dashboard.catalogue import Catalogue
from injflow.dashboard.coverage import LEVELS, coverage
from injflow.dashboard.results import open_result, version
from injflow.dashboard.runs import Prefect, run_parameters
from injflow.dashboard.views import queue
from injflow.dashboard.views.ask import question_of
from injflow.dashboard.workspace import Workspace
from injflow.evaluation.scores import score
from injflow.io.storage import hdf5
from injflow.io.storage.result import read_result


@pytest.fixture
def folder(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def catalogue(folder):
    return Catalogue(folder)


@pytest.fixture
def server():
    with closing(PretendPrefect()) as pretend:
        yield pretend


def listed(catalogue):
    return {entry.name: entry for entry in catalogue.entries(None)}


def queued(catalogue):
    return queue.rows(catalogue, catalogue.entries(None), decisions.load(catalogue.workspace))


def decide(folder, name, verdict="accept", reviewer="A", note=""):
    decisions.record(folder, name, version(folder, name), verdict, reviewer, note)


def test_the_dashboard_needs_no_torch():
    code = "import sys, injflow.dashboard.server, injflow.dashboard.connection; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_most_doubtful_come_first(tmp_path, catalogue):
    make_result(tmp_path / "a-sure.h5", std=0.01)
    make_result(tmp_path / "b-less-sure.h5", std=0.05)
    make_result(tmp_path / "c-wide.h5", std=0.2)
    make_result(tmp_path / "d-misfit.h5", misfit=[1.0, 1.0, 2.5])
    make_result(tmp_path / "deep/e-unsettled.h5", converged=[True, False, True])
    make_result(tmp_path / "f-unlike.h5", out_of_distribution=[False, False, True], converged=[False, True, True])
    found = [(row.name, row.summary.concerns(), row.summary.most_doubtful_slice()) for row in queued(catalogue)]
    assert found == [
        ("f-unlike.h5", ["out of distribution", "not converged"], 2),
        ("deep/e-unsettled.h5", ["not converged"], 1),
        ("d-misfit.h5", ["poor data fit"], 2),
        ("c-wide.h5", ["high uncertainty"], 0),
        ("b-less-sure.h5", [], 0),
        ("a-sure.h5", [], 0),
    ]


def test_the_next_undecided_result_is_further_down_and_then_at_the_top(tmp_path, folder, catalogue):
    for seed, name in enumerate("abcd"):
        make_result(tmp_path / f"{name}.h5", std=0.05 / (1 + seed), seed=seed)
    decide(folder, "c.h5")
    every = queued(catalogue)
    assert [queue.next_undecided(every, f"{name}.h5") for name in "abcdx"] == ["b.h5", "d.h5", "d.h5", "a.h5", "a.h5"]
    assert queue.next_undecided(every[:1], "a.h5") is None


def test_nan_is_never_taken_for_a_good_result(tmp_path, catalogue):
    make_result(tmp_path / "mean.h5", mean=np.full((3, 1, 12, 20), np.nan))
    make_result(tmp_path / "misfit.h5", misfit=[1, np.nan, 1])
    assert [row.summary.concerns() for row in queued(catalogue)] == [["NaN values"], ["poor data fit"]]


def test_a_file_is_read_again_only_when_it_changes(tmp_path, catalogue):
    path = make_result(tmp_path / "a.h5")
    first = listed(catalogue)["a.h5"]
    assert listed(catalogue)["a.h5"] is first and not first.summary.calibrated
    make_result(tmp_path / "b.h5", calibrated=True).replace(path)
    assert listed(catalogue)["a.h5"].summary.calibrated
    path.unlink()
    assert not listed(catalogue)


def test_each_unusable_file_has_its_reason(tmp_path, catalogue):
    good = make_result(tmp_path / "good.h5")
    (tmp_path / "cut.h5").write_bytes(good.read_bytes()[:5000])
    (tmp_path / "empty.h5").touch()
    make_result(tmp_path / "no-std.h5", std=0.1, lower=None)
    make_result(tmp_path / "shapes.h5", naive=np.zeros((3, 1, 20, 12)))
    with h5py.File(make_result(tmp_path / "newer.h5"), "r+") as file:
        file.attrs["format_version"] = 99
    with h5py.File(make_result(tmp_path / "unwritten.h5"), "r+") as file:
        del file["summary/std"]
        file.create_dataset("summary/std", (3, 1, 12, 20), "f4")
    (tmp_path / "rejected").mkdir()
    (tmp_path / "rejected/scan.h5").write_text("not HDF5")
    (tmp_path / "rejected/scan.h5.reason.txt").write_text("/y holds NaN.\n")
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox/arriving.h5").write_text("half of a file")
    reasons = {entry.name: entry.reason for entry in catalogue.entries(None) if entry.reason}
    expected = {
        "cut.h5": "truncated",
        "empty.h5": "truncated",
        "no-std.h5": "/summary/lower is missing",
        "shapes.h5": "3×1×20×12",
        "newer.h5": "Upgrade",
        "unwritten.h5": "/summary/std was never written",
        "rejected/scan.h5": "/y holds NaN.",
    }
    assert reasons.keys() == expected.keys()
    assert all(expected[name] in reason for name, reason in reasons.items()), reasons
    assert [row.name for row in queued(catalogue)] == ["good.h5"]


def test_an_unforeseen_failure_hides_no_other_file(tmp_path, catalogue, monkeypatch):
    make_result(tmp_path / "a.h5", calibrated=True)
    make_result(tmp_path / "b.h5")
    make_result(tmp_path / "c.h5", calibrated=True)
    summarise = catalogue_module.summarise
    monkeypatch.setattr(catalogue_module, "summarise", lambda result: 1 / 0 if result.calibrated else summarise(result))
    assert [entry.kind for entry in catalogue.entries(None)] == ["broken", "result", "broken"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (
            {"type": "rect", "x0": 7.3, "x1": 1.8, "y0": 2.6, "y1": 5.2},
            lambda r, c: (abs(r - 4) < 2) & (c > 1) & (c < 8),
        ),
        ({"type": "rect", "x0": 17, "x1": 99, "y0": -9, "y1": 1}, lambda r, c: (r <= 1) & (c >= 17)),
        ({"type": "path", "path": "M-0.5,-5e-1L9,-0.5L-0.5,9Z"}, lambda r, c: r + c <= 8),
    ],
)
def test_a_region_is_answered_from_the_draws(tmp_path, folder, shape, expected):
    stored = arrays(make_result(tmp_path / "a.h5", shape=(3, 2, 12, 20)))
    mask = expected(*np.indices((12, 20)))
    means = stored["posterior/image"][:, :, 2, 1][..., mask].mean(-1, dtype=float).ravel()
    with open_result(folder, "a.h5") as result:
        found = questions.average(result, 2, 1, *questions.pixels_inside(question_of(shape)["points"], (12, 20)))
    assert found.pixels == mask.sum()
    np.testing.assert_allclose(found.draws, means)
    np.testing.assert_allclose(found.interval(0.9), np.percentile(means, [5, 95]))
    assert found.exceeding(np.sort(means)[-8]) == 7
    assert found.truth == pytest.approx(stored["x_true"][2, 1][mask].mean())


def test_a_line_follows_the_stored_band_as_far_as_the_image_reaches(tmp_path, folder):
    stored = arrays(make_result(tmp_path / "a.h5"))
    with open_result(folder, "a.h5") as result:
        found = questions.profile(result, 1, 0, *questions.pixels_along([(3, 0), (33, 30)], (12, 20)))
    np.testing.assert_allclose(found.distance, np.sqrt(2) * np.arange(12))
    for name in ("mean", "lower", "upper"):
        np.testing.assert_array_equal(getattr(found, name), stored[f"summary/{name}"][1, 0].diagonal(3))


@pytest.mark.parametrize("find", [questions.pixels_along, questions.pixels_inside])
def test_a_question_beside_the_image_is_refused(find):
    with pytest.raises(InputError, match="the image"):
        find([(30, 2), (40, 2), (40, 9)], (12, 20))


@pytest.mark.parametrize("too_sure", [1, 2])
def test_coverage_follows_the_level_only_where_the_posterior_is_honest(tmp_path, folder, too_sure):
    path = make_result(tmp_path / "a.h5", shape=(4, 1, 64, 64), draws=(1, 2))
    with h5py.File(path, "r+") as file:
        file["summary/std"][...] /= too_sure
        file["x_true"][1] = np.nan
    with open_result(folder, "a.h5") as result:
        found = coverage(result)
    normal = NormalDist()
    expected = [2 * normal.cdf(normal.inv_cdf((1 + level) / 2) / too_sure) - 1 for level in LEVELS]
    np.testing.assert_allclose(found.curve, expected, atol=0.015)
    assert found.stored == pytest.approx(0.9, abs=0.01)


def test_coverage_is_the_one_that_the_scores_give():
    with open_result(Workspace(V1), "result.h5") as result:
        assert coverage(result).stored == pytest.approx(score(read_result(V1 / "result.h5"))["coverage"], abs=5e-4)


def test_a_decision_follows_the_content_and_leaves_the_file_alone(tmp_path, folder, catalogue):
    path = make_result(tmp_path / "a.h5")
    content, written = path.read_bytes(), path.stat().st_mtime_ns
    decide(folder, "a.h5", "reject", note="streaks")
    (made,) = decisions.load(Workspace(tmp_path))
    assert (made.sha256, made.decision, made.note) == (hashlib.sha256(content).hexdigest(), "reject", "streaks")
    assert (path.read_bytes(), path.stat().st_mtime_ns) == (content, written)
    path.rename(tmp_path / "moved.h5")
    make_result(path, seed=1)
    standings = {row.name: row.standing for row in queued(catalogue)}
    assert standings == {"a.h5": "undecided", "moved.h5": "reject"}


def test_a_result_that_changed_since_it_was_seen_cannot_be_decided(tmp_path, folder):
    make_result(tmp_path / "a.h5")
    seen = version(folder, "a.h5")
    make_result(tmp_path / "b.h5", seed=1).replace(tmp_path / "a.h5")
    with pytest.raises(InputError, match="has changed"):
        decisions.record(folder, "a.h5", seen, "accept", "A", "")
    assert not decisions.load(folder)


def test_reviewers_at_once_lose_nothing(tmp_path, folder, catalogue):
    make_result(tmp_path / "a.h5")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: decide(Workspace(tmp_path), "a.h5", "accept", "AB"[n % 2], str(n)), range(16)))
    assert sorted(int(made.note) for made in decisions.load(folder)) == list(range(16))
    standings = []
    for reviewer in "AB":
        decide(folder, "a.h5", "rescan", reviewer)
        standings.append(queued(catalogue)[0].standing)
    assert standings == ["disputed", "rescan"]


def test_text_stays_text_in_the_database_and_the_export(tmp_path, folder):
    name, notes = "=1+1.h5", ["@SUM(A1)", "-2+3", "+1", "'); DROP TABLE decisions; --", 'a "b",\nc; ü 脑']
    make_result(tmp_path / name)
    for note in notes:
        decide(folder, name, reviewer="\t=A1", note=note)
    assert [made.note for made in decisions.load(folder)] == notes
    rows = list(csv.DictReader(io.StringIO(decisions.as_csv(decisions.load(folder)))))
    assert [row["note"] for row in rows] == [f"'{note}" for note in notes[:3]] + notes[3:]
    assert {(row["result"], row["reviewer"]) for row in rows} == {("'=1+1.h5", "'=A1")}


def test_decisions_of_schema_version_1_still_hold(tmp_path, folder, catalogue):
    for name in ("result.h5", "decisions.sqlite"):
        shutil.copy(V1 / name, tmp_path)
    found = [(made.result, made.decision, made.reviewer, made.note) for made in decisions.load(folder)]
    assert found == [("result.h5", "rescan", "A", "Too few rows."), ("result.h5", "accept", "A", "Fine at 2× zoom.")]
    assert queued(catalogue)[0].standing == "accept"
    decide(folder, "result.h5", "reject", "B")
    assert queued(catalogue)[0].standing == "disputed"


@pytest.mark.parametrize("fault", ["Upgrade injflow", "not a database"])
def test_a_database_that_cannot_be_read_is_left_as_it_is(tmp_path, folder, fault):
    make_result(tmp_path / "a.h5")
    path = tmp_path / decisions.FILE_NAME
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    if fault == "not a database":
        path.write_text("some notes\n" * 50)
    content = path.read_bytes()
    for action in (lambda: decisions.load(folder), lambda: decide(folder, "a.h5")):
        with pytest.raises(InputError, match=fault):
            action()
    assert path.read_bytes() == content


def test_a_launch_checks_its_files_and_never_reuses_a_name(tmp_path, catalogue):
    for name in ("prior.h5", "measurement.h5", "result.h5"):
        shutil.copy(V1 / name, tmp_path)
    first, second = (run_parameters(catalogue, "measurement.h5", "prior.h5", None, None) for _ in range(2))
    assert first["out"] != second["out"] and Path(first["out"]).parent == tmp_path / "results"
    with pytest.raises(InputError, match="Choose a measurement and a prior"):
        run_parameters(catalogue, "measurement.h5", None, None, None)
    with pytest.raises(InputError, match=r"result\.h5: this is a result file"):
        run_parameters(catalogue, "measurement.h5", "prior.h5", "result.h5", None)
    with h5py.File(tmp_path / "prior.h5", "r+") as file:
        file.attrs["image_shape"] = (1, 99, 99)
    os.utime(tmp_path / "prior.h5", (0, 0))
    with pytest.raises(InputError, match="trained on 1×99×99"):
        run_parameters(catalogue, "measurement.h5", "prior.h5", None, None)


def test_a_launch_takes_the_settings_of_its_calibration(tmp_path, catalogue):
    for name in ("prior.h5", "measurement.h5"):
        shutil.copy(V1 / name, tmp_path)
    origin = hdf5.provenance(CalibrateSettings(level=0.8, draws=9, count=30).model_dump(), {"prior": V1 / "prior.h5"})
    with hdf5.create(tmp_path / "cal.h5", "calibration", origin):
        pass
    parameters = run_parameters(catalogue, "measurement.h5", "prior.h5", None, "cal.h5")
    assert ReconstructSettings(**parameters["settings"]) == ReconstructSettings(level=0.8, draws=9)
    assert (parameters["guide"], parameters["calibration"]) == (None, str(tmp_path / "cal.h5"))
    assert listed(catalogue)["cal.h5"].prior == "prior.h5"


def test_only_this_folders_runs_are_listed(tmp_path, folder, server):
    prefect = Prefect(f"{server.address}/api/", login="user:pass:word")
    for root in (tmp_path, tmp_path.with_name("other")):
        prefect.start({"measurements": f"{root}/scan.h5", "out": f"{root}/results/scan.h5"})
    assert [(run.measurements, run.out, run.state) for run in prefect.runs(folder)] == [
        ("scan.h5", "results/scan.h5", "SCHEDULED")
    ]
    assert (server.logins[0].username, server.logins[0].password) == ("user", "pass:word")


def test_a_server_that_cannot_launch_says_why(server):
    prefect = Prefect(f"{server.address.replace('//', '//user:secret@')}/api")
    server.deployed = False
    with pytest.raises(InputError, match="has no deployment reconstruct/reconstruct") as refusal:
        prefect.start({})
    assert "secret" not in str(refusal.value)
    assert prefect.link(RUN_ID) == f"{server.address}/runs/flow-run/{RUN_ID}"
    assert prefect.link("javascript:alert(1)") is None
    server.close()
    with pytest.raises(InputError, match="No Prefect server answers"):
        prefect.start({})
