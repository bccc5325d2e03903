import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from injflow.cli import main
from injflow.io.storage import hdf5
from injflow.io.storage.describe import describe

V1 = Path(__file__).parents[1] / "formats" / "v1"


@pytest.fixture
def inspect(capsys):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    def inspect(path, *flags, status=0):
        assert main(["inspect", str(path), "--json", *flags]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out, parse_constant=refuse)

    return inspect


def test_a_folder_of_mixed_sizes_is_described_with_what_was_skipped(tmp_path, inspect):
    for name, sides, value in (("sub-1_a.png", (6, 8), 0), ("sub-1_b.png", (6, 8), 51), ("sub-2.png", (8, 12), 255)):
        Image.fromarray(np.full(sides, value, np.uint8)).save(tmp_path / name)
    (tmp_path / "notes.txt").write_text("three pictures")
    facts = inspect(tmp_path)
    assert (facts["kind"], facts["images"], facts["subjects"], facts["image_shape"]) == ("images", 3, 2, None)
    assert facts["values"] == pytest.approx({"min": 0, "max": 1, "mean": 0.55})
    assert facts["commonest_sizes"] == {"6×8": 2, "8×12": 1} and list(facts["skipped"]) == ["notes.txt"]


def test_images_with_labels_called_y_are_not_taken_for_measurements(tmp_path, inspect):
    with h5py.File(path := tmp_path / "set.h5", "w") as file:
        file.update(x=np.ones((4, 6, 8)), y=np.arange(4))
    assert inspect(path)["image_shape"] == [1, 6, 8]


def test_a_measurements_true_images_can_be_named(inspect):
    measured, truth = inspect(V1 / "measurement.h5"), inspect(V1 / "measurement.h5", "--variable", "x_true")
    assert (measured["kind"], truth["kind"]) == ("measurement", "images")
    assert (measured["images"], measured["image_shape"]) == (truth["images"], truth["image_shape"])


def test_a_result_lists_its_flagged_images_and_its_json_is_strict(tmp_path, inspect):
    with h5py.File(path := shutil.copy(V1 / "result.h5", tmp_path), "r+") as file:
        file["diagnostics/out_of_distribution"] = [False, True]
        file["diagnostics/gain"] = [250.0, 300.0]
        file["diagnostics/misfit"][0] = np.nan
    facts = inspect(path)
    assert (facts["out_of_distribution"], facts["estimated_gain"]) == ([1], {"min": 250, "max": 300})
    assert facts["scores"]["misfit"] is None


@pytest.mark.parametrize(
    ("kind", "attribute", "value", "cause"),
    [
        ("prior", "architecture", "[]", "architecture must be a JSON object"),
        ("prior", "training", "{", "training must be a JSON object"),
        ("prior", "image_shape", [1, 2], "image_shape"),
        ("checkpoint", "state", "{}", "with step"),
        ("result", "provenance", "3", "provenance must be"),
        ("result", "format_version", 99, "Upgrade"),
        ("result", "kind", "poem\x1b[2J", "'poem?[2J'"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(tmp_path, inspect, kind, attribute, value, cause):
    with h5py.File(path := shutil.copy(V1 / f"{kind}.h5", tmp_path), "r+") as file:
        file.attrs[attribute] = value
    message = inspect(path, status=2)
    assert f"{kind}.h5: " in message and cause in message


@pytest.mark.parametrize("kind", ["guide", "calibration"])
def test_a_guide_or_a_calibration_shows_its_report_and_its_inputs(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(hdf5, "FORMAT_VERSIONS", {kind: 1} | hdf5.FORMAT_VERSIONS)
    with hdf5.create(path := tmp_path / "x.h5", kind, hdf5.provenance({}, {"prior": V1 / "prior.h5"})) as file:
        file.attrs["report"] = json.dumps({"images": 40})
    facts = describe(path)
    assert (facts["kind"], facts["report"]) == (kind, {"images": 40})
    assert facts["provenance"]["inputs"]["prior"]["name"] == "prior.h5"


def test_a_measurement_is_checked_to_its_last_image(tmp_path, inspect, monkeypatch):
    monkeypatch.setattr("injflow.jobs.inspect._VALUES_AT_ONCE", 1)
    with h5py.File(path := shutil.copy(V1 / "measurement.h5", tmp_path), "r+") as file:
        file["y"][-1] = np.nan
    assert "measurement.h5: /y[1:2] holds NaN" in inspect(path, status=2)


def test_a_priors_weights_are_checked(tmp_path, inspect):
    with h5py.File(path := shutil.copy(V1 / "prior.h5", tmp_path), "r+") as file:
        file["weights/codes"][0] = np.nan
    assert "/weights/codes holds NaN" in inspect(path, status=2)
