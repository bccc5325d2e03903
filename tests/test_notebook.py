"""Scans and results in Python."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray
from helpers import QUICK, RECONSTRUCT, arrays, assert_same_arrays, rewrite
from matplotlib.image import imread

import injflow
from injflow.io.storage.result import read_result, write_result
from injflow.jobs.demo import make_raw_scan


@pytest.fixture
def raw(workspace):
    make_raw_scan(Path("raw.npy"), 24)
    return "raw.npy"


def test_python_gives_the_file_that_the_command_gives(run, raw):
    run("reconstruct raw.npy --accelerate 2 --method sense --out command.h5")
    scan = injflow.read_scan(raw, accelerate=2)
    result = injflow.reconstruct(scan, method="sense", device="cpu")
    injflow.save_result(result, "python.h5")
    assert_same_arrays("command.h5", "python.h5")
    assert result.phase.shape == result.truth.shape == (1, 1, 24, 24) and scan.physics.A_adjoint(scan.y).ndim == 4
    assert result.provenance["inputs"]["measurements"]["name"] == "raw.npy" and "2.0× acceleration" in repr(scan)
    result.export("result.npz")
    np.testing.assert_array_equal(np.load("result.npz")["phase"], result.phase)
    assert imread(io.BytesIO(scan._repr_png_())).std() > 0.1


def test_a_files_name_is_enough_and_is_never_shrunk_to_the_priors_size(raw, prior):
    make_raw_scan(Path("small.npy"), 16)
    for scan in ("small.npy", injflow.read_scan(raw, size=16)):
        assert injflow.reconstruct(scan, prior=prior, method="projection", **QUICK).mean.shape == (1, 1, 16, 16)
    for scan in (raw, injflow.read_scan(raw)):
        with pytest.raises(injflow.InputError, match=r"(?s)24×24.*16×16.*read_scan\(path, size=16\)"):
            injflow.reconstruct(scan, prior=prior, method="projection", **QUICK)
    with pytest.raises(injflow.InputError, match="prior="):
        injflow.reconstruct(raw, prior)
    with pytest.raises(injflow.InputError, match=r"(?s)needs its physics.*read_scan"):
        injflow.reconstruct(torch.ones(1, 4), prior=prior)


@pytest.mark.filterwarnings("error")
def test_a_result_loads_saves_shows_itself_and_opens_in_xarray(run):
    rewrite("scan.h5", "image_id", lambda _: ["knee", "épaule", "hip"])
    rewrite("scan.h5", "affine", lambda _: np.random.default_rng(0).random((3, 4, 4)))
    run(RECONSTRUCT + "result.h5")
    result = injflow.load_result("result.h5")
    injflow.save_result(result, "again.h5")
    assert_same_arrays("result.h5", "again.h5")
    assert result.draws.shape == (3, 8, 1, 16, 16) and len(repr(result)) < 600 and "verdict: " in repr(result)
    assert imread(io.BytesIO(result._repr_png_())).std() > 0.1
    assert [axes.get_title() for axes in result.plot([1], panels=["std"]).axes if axes.images] == ["Uncertainty (std)"]
    with xarray.open_datatree("result.h5", engine="h5netcdf") as tree:
        error = tree["posterior/image"].mean(["chain", "draw"]) - tree["summary/mean"]
        assert error.dims == tree["x_true"].dims == ("scan", "channel", "row", "column")
        assert tree["diagnostics/verdict"].values.tolist() == list(result.verdict)


def test_a_complex_truth_is_stored_as_its_magnitude(tmp_path):
    chunk = dict.fromkeys(("mean", "std", "lower", "upper", "projection", "naive", "phase"), np.ones((1, 1, 2, 2)))
    chunk |= {"misfit": np.ones(1), "converged": np.ones(1, bool), "held_back_coverage": np.array([0.5])}
    truth = np.array([3.0, -4.0])[None, :, None, None] * np.ones((2, 2))
    write_result(tmp_path / "result.h5", [chunk], 1, 0.9, {"x_true": truth}, {})
    assert (read_result(tmp_path / "result.h5").truth == 5).all()
    assert arrays(tmp_path / "result.h5")["diagnostics/held_back_coverage"] == 0.5


def test_inspect_says_how_a_raw_scan_would_be_imported(run, raw):
    facts = json.loads(run("inspect raw.npy --json").out)
    assert (facts["kind"], facts["operator"], facts["image_shape"][1:]) == ("scan", "mri", [24, 24])
    assert any("8 coils" in line for line in facts["import"])
    assert "3.0× acceleration" in run("inspect raw.npy --accelerate 3").out
    np.savez("ct.npz", sinogram=np.hanning(16) * np.ones((12, 1)), angles=np.arange(0, 180, 15))
    facts = json.loads(run("inspect ct.npz --json").out)
    assert facts.get("as_scan", facts)["sampling"] == "12 views"


@pytest.mark.parametrize("operator", ["ct", "mask", "matrix", "non_cartesian"])
def test_export_draws_a_measurement_file(run, operator):
    run(f"simulate unseen.npy --operator {operator} --out scan.h5")
    assert "1 of 3 images" in run("export scan.h5 --images 2 --dpi 40 --out scan.png").out
    assert imread("scan.png").std() > 0.1


def test_the_manuals_notebook_runs_and_finds_its_spot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells, names = json.loads((Path(__file__).parents[1] / "docs" / "notebook.ipynb").read_text())["cells"], {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    answer = names["answer"]
    assert 520 < answer.lower < answer.mean < answer.upper < 600 and answer.probability_above > 0.9
    assert answer.truth == pytest.approx(560, abs=5) and answer.measured_share > 0.8
    assert Path("result_phase.nii.gz").exists()
