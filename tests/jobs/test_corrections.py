"""The settings of the instrument's fit on their way in, and what it found on its way out. The fit is a stand-in."""

import json
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import torch
import xarray
from corrected import CORRECTIONS, MOTION, SPIKES, StandIn, assert_instrument, write_four_scans
from helpers import arrays, assert_same_arrays, rewrite
from mri_files import spectrum, views

import injflow
from injflow.cli import main
from injflow.inference import reconstruct as inference
from injflow.io.storage.result import read_result

RECONSTRUCT = "reconstruct scan.h5 --method naive --out "
LINES = [f"images 1, 3. Image 1: {MOTION.format(1.8, 2)}", f"image 2. {SPIKES}"]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The current folder, with four scans in scan.h5."""
    monkeypatch.chdir(tmp_path)
    write_four_scans()


@pytest.fixture(autouse=True)
def fit(workspace, monkeypatch):
    monkeypatch.setattr(inference, "reconstruct", StandIn())
    return inference.reconstruct


def assert_stored(path):
    stored = arrays(path)
    assert tuple(text.decode() for text in stored["diagnostics/corrections"]) == CORRECTIONS
    assert_instrument({name.split("/")[1]: values for name, values in stored.items() if name.startswith("instrument/")})


@pytest.mark.parametrize("chunk", [1, 2, 3, 4])
def test_the_file_has_every_scans_quantities_however_they_were_chunked(run, chunk):
    shown = run(RECONSTRUCT + f"result.h5 --chunk {chunk}")
    assert_stored("result.h5")
    assert all(f"result.h5: {line}\n" in shown.out for line in LINES) and not shown.err


def test_a_resumed_run_and_a_clusters_keep_them(run, fit):
    from distributed import LocalCluster

    fit.stop_at = 3
    assert main((RECONSTRUCT + "result.h5 --chunk 1").split()) == 130
    fit.stop_at = None
    run(RECONSTRUCT + "result.h5 --chunk 1")
    assert fit.solved == [0, 1, 2, 3]
    assert_stored("result.h5")
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        run(RECONSTRUCT + f"shared.h5 --chunk 1 --no-correct --scheduler {cluster.scheduler_address}")
    assert_same_arrays("result.h5", "shared.h5")
    assert not fit.settings.correct


def test_a_batch_tells_each_files_corrections_and_counts_them(run):
    shutil.copy("scan.h5", "still.h5")
    rewrite("still.h5", "y", np.zeros_like)
    batch = "reconstruct scan.h5 still.h5 --method naive --out results/"
    shown = run(batch).out
    assert f"results/scan.h5: {LINES[0]}" in shown and "results/still.h5: image" not in shown
    heading, *rows = (line.split() for line in shown.splitlines()[-3:])
    assert [row[heading.index("corrected")] for row in rows] == ["3", "-"]
    assert (
        "instrument/axis" not in arrays("results/still.h5") and "corrected" not in run("inspect results/still.h5").out
    )


def test_inspect_and_exports_say_what_was_corrected(run):
    run(RECONSTRUCT + "result.h5")
    facts = json.loads(run("inspect result.h5 --json").out)
    assert facts["corrected"] == LINES and facts["instrument"] == ["axis", "spikes", "spikes_at", "translation"]
    assert f"  {LINES[1]}\n" in run("inspect result.h5").out
    assert f"image 3. {CORRECTIONS[3]}" in run("export result.h5 --images 0 3 --out result.npz").out
    assert np.load("result.npz")["corrections"].tolist() == ["", CORRECTIONS[3]]
    run("export result.h5 --images 1 --format dicom --out series")
    comments = pydicom.dcmread(next(Path("series").glob("*.dcm"))).ImageComments
    assert comments.endswith(f"Verdict: trusted. {CORRECTIONS[1]}")


def test_a_files_text_cannot_steer_the_terminal(run):
    run(RECONSTRUCT + "result.h5")
    rewrite("result.h5", "diagnostics/corrections", lambda _: ["\x1b[2JCorrected.", "", "", ""])
    assert "image 0. ?[2JCorrected." in run("export result.h5 --out result.npz").out


@pytest.mark.parametrize(
    ("place", "values", "cause"),
    [
        ("diagnostics/corrections", ["Corrected."], "one piece of text for each of the 4 images"),
        ("instrument/axis", np.zeros(3), "/instrument/axis is 3, but it must have a row for each of the 4 images"),
        ("instrument/axis", list("abcd"), "real numbers are needed"),
    ],
)
def test_a_damaged_result_is_refused(run, place, values, cause):
    run(RECONSTRUCT + "result.h5")
    rewrite("result.h5", place, None)
    rewrite("result.h5", place, lambda _: values)
    assert cause in run("inspect result.h5", status=2).err
    with pytest.raises(injflow.InputError, match=cause):
        injflow.load_result("result.h5")


def test_a_result_in_python_keeps_shows_and_draws_them():
    injflow.save_result(injflow.reconstruct("scan.h5", method="naive"), "result.h5")
    result = injflow.load_result("result.h5")
    assert result.corrections == CORRECTIONS and all(line in repr(result) for line in LINES)
    assert_instrument(result.instrument)
    captions = " ".join(text.get_text() for text in result.plot([0, 2], panels=["mean"]).texts)
    assert f"verdict: trusted. {SPIKES}" in captions and captions.count("trusted.") == 1
    with xarray.open_datatree("result.h5", engine="h5netcdf") as tree:
        quantities = tree["instrument"]
        assert quantities["translation_std"].dims == ("scan", "translation_dim_0", "translation_dim_1")
        assert quantities["translation"].dims == quantities["translation_std"].dims
    injflow.save_result(result[[3, 1]], "two.h5")
    two = injflow.load_result("two.h5")
    assert read_result(Path("two.h5")).names == ["d", "b"] and torch.equal(two.mean, result.mean[[3, 1]])
    assert_instrument(two.instrument, [3, 1])


def test_a_quantity_that_no_scan_has_any_of_is_stored_empty(run):
    rewrite("scan.h5", "y", lambda y: np.full_like(y, 3))
    run(RECONSTRUCT + "result.h5 --chunk 3")
    assert injflow.load_result("result.h5").instrument["spikes"].shape == (4, 0)
    with xarray.open_datatree("result.h5", engine="h5netcdf") as tree:
        assert tree["instrument/spikes"].shape == (4, 0)


def test_an_old_result_has_none():
    result = injflow.load_result(Path(__file__).parents[1] / "formats" / "v1" / "result.h5")
    assert result.corrections is None and result.instrument == {}


@pytest.mark.parametrize("scan", ["scan.h5", "raw.npy"])
def test_the_settings_come_from_flags_files_and_python(run, fit, scan):
    def given():
        return fit.settings.correct, fit.settings.fixed, fit.settings.shots

    np.save("raw.npy", spectrum(views((16, 16), 2), (1, 2)))
    Path("fit.toml").write_text('correct = false\nfixed = ["axis"]\nshots = 4\n')
    for flags, expected in {
        "": (True, None, None),
        "--no-correct --fixed rotation spikes --shots 8": (False, ["rotation", "spikes"], 8),
        "--config fit.toml": (False, ["axis"], 4),
        "--config fit.toml --correct --fixed rotation,spikes": (True, ["rotation", "spikes"], 4),
    }.items():
        run(f"reconstruct {scan} --method naive --out result.h5 {flags}")
        assert given() == expected
    injflow.reconstruct(scan, method="naive", correct=False, fixed="rotation", shots=2)
    assert given() == (False, ["rotation"], 2)


@pytest.mark.parametrize(
    ("flags", "cause"), [("--fixed motion", "'translation', 'rotation'"), ("--shots 1", "setting shots")]
)
def test_a_wrong_setting_is_refused(run, flags, cause):
    assert cause in run(RECONSTRUCT + f"result.h5 {flags}", status=2).err
