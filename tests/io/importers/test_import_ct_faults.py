"""What import makes of a far axis, a wide object and a change of dose, and what it keeps out of the noise."""

import h5py
import numpy as np
import pytest
from ct_scans import PHOTONS, counts, integrals, truth
from scanning import folder, imported, naive  # noqa: F401

from injflow.io.importers.ct_noise import without_spots

pytestmark = pytest.mark.usefixtures("folder")
HALF_TURN, WHOLE_TURN = np.arange(60) * 3.0, np.arange(90) * 4.0


def from_counts(readings, degrees=HALF_TURN, flags=""):
    np.savez("scan.npz", counts=readings.T, flat=PHOTONS, angles=degrees)
    return imported(f"scan.npz {flags}")


@pytest.mark.parametrize("axis", [6.3, 14.0, 55.6])
def test_a_whole_turn_about_a_far_axis_shows_the_whole_object(axis):
    scans, _ = from_counts(counts(integrals(WHOLE_TURN, 64, axis, 44)), WHOLE_TURN)
    assert 31.5 + scans.operator.centre_offset == pytest.approx(axis, abs=0.15)
    side = scans.image_shape[1]
    assert 88 <= side <= 2 * max(axis, 63 - axis) + 3
    expected = truth(side, 44)
    assert np.linalg.norm((naive(scans)[0, 0] - expected)[expected > 0]) < 0.12 * np.linalg.norm(expected)


@pytest.mark.parametrize(("radius", "sides", "doubted"), [(28, (64, 64), False), (50, (100, 150), True)])
def test_the_field_holds_an_object_that_is_cut_off(radius, sides, doubted):
    scans, report = from_counts(counts(integrals(HALF_TURN, 64, 31.5, radius)))
    assert sides[0] <= scans.image_shape[1] <= sides[1] and "Subtracted" not in report
    assert any("wider than the detector" in doubt for doubt in scans.doubts) == doubted


def test_only_an_estimated_axis_has_a_standard_error():
    readings = counts(integrals(HALF_TURN, 64, 33.2, 26))
    operator = from_counts(readings, flags="--size 32")[0].operator
    assert abs(operator.centre_offset - 1.7 / 2) < 4 * operator.centre_offset_std < 0.1
    assert from_counts(readings, flags="--centre 33")[0].operator.centre_offset_std is None


@pytest.mark.parametrize("dose", [0.6, 0.95, 1.3])
def test_air_measures_nothing_at_another_dose_than_the_flat_fields(dose):
    clean = integrals(HALF_TURN, 64, 31.5, 26)
    scans, _ = from_counts(counts(clean - np.log(dose)))
    assert abs((scans.y[0, 0] - clean).mean()) < 0.002 and scans.image_shape == (1, 64, 64)
    assert np.median(scans.noise.beam) == pytest.approx(dose * PHOTONS, rel=0.2)


def test_nxtomos_monitor_divides_each_view_where_no_air_is_seen():
    clean, current = integrals(HALF_TURN, 64, 31.5, 50), np.r_[[200.0] * 4, np.linspace(190, 150, 60)]
    with h5py.File("scan.nx", "w") as file:
        file["entry/instrument/detector/data"] = counts(np.c_[np.zeros((64, 4)), clean] - np.log(current / 200)).T[
            :, None
        ]
        file["entry/instrument/detector/image_key"] = [1] * 4 + [0] * 60
        file["entry/sample/rotation_angle"], file["entry/control/data"] = np.r_[np.zeros(4), HALF_TURN], current
    scans, _ = imported("scan.nx --noise-std 0.01")
    np.testing.assert_allclose((scans.y[0, 0] - clean).mean(0), 0, atol=0.01)


@pytest.mark.parametrize("fault", ["zingers", "rings", "flicker", "wobble", "axis"])
def test_a_fault_is_not_taken_for_noise(fault):
    rng, degrees = np.random.default_rng(0), np.arange(150) * 1.2
    clean = integrals(degrees, 48, 23.5 + (fault == "wobble") * rng.normal(0, 0.5, 150), 20)
    errors = {
        "zingers": -1.0 * (rng.random(clean.shape) < 0.003),
        "rings": rng.normal(0, 0.03, (48, 1)),
        "flicker": rng.normal(0, 0.05, 150),
    }
    sinogram = np.log(2000 / rng.poisson(2000 * np.exp(-clean))) + errors.get(fault, 0)
    np.savez("scan.npz", sinogram=sinogram, angles=degrees)
    scans, _ = imported(f"scan.npz --centre {23.5 + 1.5 * (fault == 'axis')}")
    assert np.median(scans.noise_std / np.sqrt(np.exp(clean) / 2000)) == pytest.approx(1, abs=0.3)


def test_only_the_zinger_is_set_aside_where_an_edge_leaps_between_views():
    clean = integrals(np.arange(12) * 15.0, 256, 127.5, 120, [(0.7, 0, 0.25, 4), (-0.3, 0.5, 0.1, 4)])
    readings = clean + np.random.default_rng(0).normal(0, 0.003, clean.shape)
    readings[10, 4] -= 0.5
    assert np.argwhere(abs(without_spots(readings) - readings) > 0.05).tolist() == [[10, 4]]
