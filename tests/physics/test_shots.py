"""The order of a Cartesian scan's samples, which a file holds and no protocol depends on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import save_measurements

import injflow
from injflow.core.errors import InputError
from injflow.core.settings import CalibrateSettings, ReconstructSettings, SimulateSettings
from injflow.evaluation.calibrate import calibrate
from injflow.inference.reconstruct import reconstruct
from injflow.io.storage.measurement import load_measurements
from injflow.physics.simulation import simulate
from injflow.physics.specs import Mri

SHAPE = (1, 4, 6)
MASK = np.broadcast_to([1, 0, 1, 1, 0, 1], (4, 6))


def with_shots(scans):
    """Each scan with an order of its own."""
    spec = scans.operator
    shots = np.random.default_rng(0).integers(0, 4, (len(scans), 1, spec.image_shape[2]))
    return replace(scans, operator=Mri.from_parts(spec.image_shape, spec.parts() | {"shots": shots}))


def test_values_where_nothing_was_measured_are_ignored():
    line = [2, -1, 0, 1, np.nan, 2]
    for shots in (np.array([line]), np.array([line] * 4), np.array([[line]] * 3)):
        kept = Mri(SHAPE, MASK, shots=shots).shots
        assert kept.shape == shots.shape and kept.dtype.kind == "i" and (kept == [2, 0, 0, 1, 0, 2]).all()
    either = Mri(SHAPE, np.stack([MASK, 1 - MASK]), shots=np.arange(6)[None])
    assert either.take(slice(1, 2)).shots.tolist() == [[0, 1, 0, 0, 4, 0]]


@pytest.mark.parametrize(
    ("shots", "cause"),
    [
        (np.arange(6), "is 6, but it must be 4×6 or B×4×6"),
        (np.zeros((6, 1)), "is 6×1, but"),
        (np.zeros((3, 4, 6)), "describes 3 images, but /operator/mask describes 2"),
        (np.zeros((4, 6), complex), "of type complex128, but whole numbers"),
        *((np.full((4, 1), value), f"holds {value} at a measured sample") for value in (-1, 0.5, np.nan, np.inf, 24)),
    ],
)
def test_shots_that_cannot_be_are_refused(shots, cause):
    with pytest.raises(InputError, match=f"/operator/shots .*{cause}"):
        Mri(SHAPE, np.stack([MASK, MASK]), shots=shots)


def test_a_measurement_file_keeps_each_scans_shots(unseen, tmp_path):
    scans = with_shots(simulate(unseen[:3].numpy(), SimulateSettings(operator="mri")))
    save_measurements(tmp_path / "scan.h5", scans, None, {})
    loaded = load_measurements(tmp_path / "scan.h5", slice(1, 3))
    np.testing.assert_array_equal(loaded.operator.shots, scans.operator.shots[1:])


@pytest.mark.slow
@pytest.mark.parametrize("any_size", [False, True])
def test_a_calibration_holds_for_any_shots_and_settings_of_the_fit(prior, unseen, any_size):
    prior = injflow.load_prior() if any_size else prior
    quick = {"draws": 4, "steps": 2, "self_check": False, "rounds": 1, "projection_steps": 2, "svi_steps": 2}
    scans = simulate(unseen[:2].numpy(), SimulateSettings(operator="mri", accelerate=2))
    calibration = calibrate(unseen, None, prior, [scans], CalibrateSettings(**quick))
    settings = ReconstructSettings(**quick, correct=False, fixed=["spikes"], shots=2)
    plain, ordered = (reconstruct(prior, each, settings, calibration) for each in (scans, with_shots(scans)))
    assert ordered.calibrated and with_shots(scans).operator.describe() == scans.operator.describe()
    torch.testing.assert_close(ordered.mean, plain.mean, atol=1e-3, rtol=0)
