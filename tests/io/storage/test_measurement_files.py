"""Measurement files: what is written is read back, by any rows, and what is malformed is refused with its cause."""

from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from helpers import rewrite, save_measurements, set_attribute
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scanning import folder  # noqa: F401

from injflow.cli import main
from injflow.core.errors import FileError
from injflow.core.settings import SimulateSettings
from injflow.io.storage.measurement import load_companions, load_measurements
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.simulation import simulate

pytestmark = pytest.mark.usefixtures("folder")
in_one_folder = settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
PATH = Path("scan.h5")
DESIGNS = {
    "matrix": {"operator": "matrix"},
    "mask": {"operator": "mask", "fraction": 0.5, "mask_per_image": True},
    "mri": {"operator": "mri", "accelerate": 2},
    "coils": {"operator": "mri", "coils": 2, "mask_per_image": True},
    "ct": {"operator": "ct", "angles": 4},
    "fan": {"operator": "ct", "angles": 3, "fan": True, "centre_offset": 0.7},
    "single_pixel": {"operator": "single_pixel"},
    "structured": {"operator": "structured"},
}


def written(design, count=3, side=8):
    images = np.random.default_rng(0).random((count, 1, side, side), np.float32)
    measured = simulate(images, SimulateSettings(**DESIGNS[design]))
    save_measurements(PATH, measured, images, {})
    return images, measured


@in_one_folder
@given(
    st.sampled_from(list(DESIGNS)), st.integers(1, 4), st.integers(4, 9), st.sampled_from([1, -2.5, None]), st.data()
)
def test_a_round_trip_keeps_everything(design, count, side, gain, data):
    images, simulated = written(design, count, side)
    y = simulated.y
    shape = [data.draw(st.sampled_from([1, n])) for n in y.shape[data.draw(st.integers(0, y.ndim)) :]]
    noise_std = np.asarray(np.random.default_rng(1).random(shape, np.float32))
    names = data.draw(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1)), min_size=count, max_size=count))
    affines = np.random.default_rng(2).random((count, 4, 4))
    save_measurements(
        PATH, ScanBatch(y, GaussianNoise(noise_std), simulated.operator, gain), images, {}, names, affines
    )
    first = data.draw(st.integers(0, count - 1))
    rows = slice(first, data.draw(st.integers(first + 1, count)))
    loaded, companions = load_measurements(PATH, rows), load_companions(PATH, count, images.shape[1:], rows)
    np.testing.assert_array_equal(loaded.y, y[rows])
    np.testing.assert_array_equal(
        np.broadcast_to(loaded.noise_std, y[rows].shape), np.broadcast_to(noise_std, y.shape)[rows]
    )
    parts, expected = loaded.operator.parts(), simulated.operator.take(rows).parts()
    assert parts.keys() == expected.keys() and loaded.gain == gain
    for name, part in parts.items():
        np.testing.assert_array_equal(np.squeeze(part), np.squeeze(expected[name]))
    np.testing.assert_array_equal(companions["x_true"], images[rows])
    np.testing.assert_array_equal(companions["affine"], affines[rows])
    assert [name.decode() for name in companions["image_id"]] == names[rows]


NONSENSE = ["text", np.nan, h5py.Empty("f"), np.full((2, 3, 5), 7.5), np.zeros(2, "f,f"), np.array([np.inf, 1j])]


@pytest.mark.parametrize("design", DESIGNS)
def test_nonsense_in_any_dataset_or_attribute_is_refused_with_the_files_name(design):
    written(design)
    sound = PATH.read_bytes()
    with h5py.File(PATH) as file:
        datasets = ["y", "x_true", "noise_std", "affine", *(f"operator/{name}" for name in file["operator"])]
        attributes = [(node, name) for node in ("y", "operator") for name in file[node].attrs]
    for place in (*datasets, *attributes, ("/", "kind"), ("/", "format_version")):
        for value in NONSENSE:
            PATH.write_bytes(sound)
            if isinstance(place, str):
                rewrite(PATH, place, lambda _, value=value: value)
            else:
                set_attribute(PATH, *place, value)
            with pytest.raises(FileError, match=r"^scan\.h5: ") as raised:
                load_measurements(PATH), load_companions(PATH, 3, (1, 8, 8))
            message = str(raised.value)
            assert len(message.splitlines()) <= 3, message
            assert "damaged" not in message or place[1] == "kind", (place, value)


@pytest.mark.parametrize(
    ("design", "name", "value", "cause"),
    [
        ("fan", "source_distance", 2, "inside the image"),
        ("fan", "detector_distance", None, "needs both"),
        ("fan", "detector_spacing", 0, "positive"),
        ("ct", "detector_count", 11, "B×1×11×4"),
        ("ct", "center_offset", 2, "must be the attribute centre_offset"),
        ("ct", "centre_offset", 500, "no ray meets"),
        ("ct", "gain", 0, "gain is 0"),
        ("mri", "image_shape", (1, 10**6, 10**6), "above the limit"),
    ],
)
def test_an_impossible_operator(design, name, value, cause):
    written(design)
    set_attribute(PATH, "operator", name, value)
    with pytest.raises(FileError, match=cause):
        load_measurements(PATH)


def test_a_matrix_above_the_limit_is_refused_before_it_is_read():
    written("matrix")
    with h5py.File(PATH, "r+") as file:
        del file["operator/matrix"]
        file.create_dataset("operator/matrix", (10**6, 10**6), "f", chunks=(8, 8))
    with pytest.raises(FileError, match="above the limit"):
        load_measurements(PATH)


def test_simulate_carries_names_and_affines():
    volume = np.random.default_rng(0).random((16, 16, 5), np.float32)
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([2.0, 2, 3, 1])), "head.nii")
    assert main(["simulate", "head.nii", "--operator", "mask", "--size", "8", "--count", "3", "--out", "scan.h5"]) == 0
    companions = load_companions(PATH, 3, (1, 8, 8))
    assert len(set(companions["image_id"])) == 3 and b"head" in companions["image_id"][0]
    np.testing.assert_allclose(np.linalg.norm(companions["affine"][0, :3, :3], axis=0), [4, 4, 3])
    np.testing.assert_allclose(companions["affine"][:, 2, 3], [0, 3, 6])
