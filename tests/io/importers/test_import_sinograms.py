"""The axis and the noise of line integrals, on a body with fine detail that lies on a table wider than the detector."""

import numpy as np
import pytest
import scipy.ndimage
from scanning import folder, imported  # noqa: F401

from injflow.io.importers.ct_noise import noise_law, photon_size
from injflow.io.importers.rotation import rotation_centre
from injflow.physics.noise import GaussianNoise, TransmissionNoise

pytestmark = pytest.mark.usefixtures("folder")
DETECTORS, FINER = 192, 4
MIDDLE = (DETECTORS - 1) / 2


def ellipses(size):
    """Each one's x, y, half-axes and density. At a size of 1, only the table passes the detector's ends."""
    rng = np.random.default_rng(0)
    body = [(4, 12, 80, 55, 1), (-30, 18, 25, 30, -0.7), (38, 15, 22, 32, -0.7), (3, -22, 9, 10, 0.8)]
    table = [(0, -58, 105, 9, 0.6), (0, -58, 101, 6, -0.6)]
    specks = [(*rng.uniform((-50, -20), (58, 44)), *rng.uniform(0.6, 2.5, 2), rng.normal(0, 0.3)) for _ in range(150)]
    return np.array(body + table + specks) * [size, size, size, size, 1]


def integrals(degrees, centre=MIDDLE, size=1.0):
    """(detectors, angles), up to 4. Each detector gathers the photons of several exact rays."""
    t, angles = ((np.arange(FINER * DETECTORS) + 0.5) / FINER - 0.5 - centre)[:, None], np.deg2rad(degrees)
    cos, sin, rays = np.cos(angles), np.sin(angles), 0
    for x, y, a, b, density in ellipses(size):
        reach = (a * cos) ** 2 + (b * sin) ** 2
        rays = rays + density * a * b / reach * np.sqrt((reach - (t - x * cos - y * sin) ** 2).clip(min=0))
    return -np.log(np.exp(-4 * rays / rays.max()).reshape(DETECTORS, FINER, -1).mean(1))


def counts(clean, photons):
    return np.random.default_rng(1).poisson(photons * np.exp(-clean)).astype(float)


def measured(clean, photons):
    return np.log(photons / counts(clean, photons).clip(min=0.5))


def half_turn(views):
    return np.arange(views) * 180 / views


@pytest.mark.parametrize(
    ("degrees", "centre", "size", "photons"),
    [
        pytest.param(half_turn(60), MIDDLE, 1, 1e5, id="table"),
        pytest.param(half_turn(30), 101.3, 1, 1e5, id="few views"),
        pytest.param(half_turn(30) + 90, 88.8, 1, 1e5, id="from the side"),
        pytest.param(half_turn(30), 91.1, 1.35, 1e5, id="body cut"),
        pytest.param(half_turn(180), 99.6, 1, 2e3, id="low dose"),
        pytest.param(np.arange(50) * 111.246 % 180, 97.2, 1, 1e5, id="golden angle"),
        pytest.param(np.arange(0, 360, 3.0), 150.4, 1, 1e4, id="half the object"),
        pytest.param(np.arange(0, 130, 2.0), 70.7, 0.5, 1e5, id="limited angle"),
    ],
)
def test_the_axis_is_found(degrees, centre, size, photons):
    found, error = rotation_centre(measured(integrals(degrees, centre, size), photons), degrees)
    assert found == pytest.approx(centre, abs=0.15) and error < 0.15


def test_a_quarter_turn_of_part_of_the_object_gives_no_axis():
    degrees = np.arange(0, 90, 3.0)
    assert rotation_centre(measured(integrals(degrees, 101.3, 1.35), 1e5), degrees) == (MIDDLE, np.inf)


@pytest.mark.parametrize("offset", [0, 0.6])
def test_import_takes_the_middle_only_where_the_views_allow_it(offset):
    np.savez("scan.npz", sinogram=measured(integrals(half_turn(60), MIDDLE + offset), 1e5), angles=half_turn(60))
    scans, _ = imported("scan.npz --noise-std 0.01")
    assert scans.operator.centre_offset == pytest.approx(offset, rel=0.1) and scans.doubts == ()


@pytest.mark.parametrize(
    ("views", "photons", "unit", "error"),
    [(30, 1e3, 1, 0.15), (180, 1e4, 1, 0.15), (60, 1e4, 2500, 0.15), (30, 1e5, 1, 0.3)],
)
def test_line_integrals_get_the_noise_of_their_photons(views, photons, unit, error):
    clean = integrals(half_turn(views))
    np.savez("scan.npz", sinogram=unit * measured(clean, photons), angles=half_turn(views))
    scans, report = imported(f"scan.npz --centre {MIDDLE}")
    assert isinstance(scans.noise, TransmissionNoise) and "grows" in report
    ratios = scans.noise_std[0, 0] / (unit * np.exp(clean / 2) / photons**0.5)
    assert np.sqrt(np.mean(np.log(ratios) ** 2)) < error


@pytest.mark.parametrize("masked", [False, True], ids=["with air", "air masked"])
@pytest.mark.parametrize("views", [30, 180])
def test_white_noise_gets_one_level(views, masked):
    clean = integrals(half_turn(views), size=0.7)
    noise = 0.03 * np.random.default_rng(2).standard_normal(clean.shape) * (clean > 0 if masked else 1)
    np.savez("scan.npz", sinogram=clean + noise, angles=half_turn(views))
    scans, _ = imported(f"scan.npz --centre {MIDDLE}")
    assert isinstance(scans.noise, GaussianNoise) and scans.noise_std == pytest.approx(0.03, rel=0.15)


def test_few_views_of_a_blurring_detector_still_bound_its_noise():
    clean = integrals(half_turn(30))
    blurred = scipy.ndimage.gaussian_filter1d(
        clean + 0.03 * np.random.default_rng(2).standard_normal(clean.shape), 1, 0
    )
    assert 0.01 < np.median(noise_law(blurred, half_turn(30)).std(clean)) < 0.036


@pytest.mark.parametrize("blur", [0.6, 1.2])
def test_a_detector_that_spreads_each_photon_hides_none_of_the_noise(blur):
    degrees = half_turn(180)
    clean = integrals(degrees)
    spread = scipy.ndimage.gaussian_filter1d(counts(clean, 1e4), blur, 0)
    levels = np.array([0.5, 2, 3.5])
    np.testing.assert_allclose(noise_law(np.log(1e4 / spread), degrees).std(levels), np.exp(levels / 2) / 100, rtol=0.2)
    assert photon_size(7 * spread[None], np.full((1, DETECTORS, 1), 7e4), degrees) == pytest.approx(7, rel=0.3)
