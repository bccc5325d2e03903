"""The order in which MRI's evidence of its noise counts, on any trajectory, and the fit behind a residual."""

import numpy as np
import pytest
import torch
from mri_files import noise, views
from scanning import folder, fourier, imported  # noqa: F401

from injflow.io.importers.fitting import unexplained
from injflow.physics.specs import Matrix
from injflow.physics.specs.non_cartesian import NonCartesian, radial

pytestmark = pytest.mark.usefixtures("folder")
SIDES, COILS, LEVEL = (32, 32), 3, 0.02


def write_scan(trajectory):
    """White noise at `LEVEL`."""
    clean, points = fourier(views(SIDES, COILS)), {}
    if trajectory == "radial":
        points = {"coord": radial(52, SIDES)}
        sampling = NonCartesian((2, *SIDES), points["coord"]).sampling(torch.zeros(()))
        clean = sampling.forward(torch.tensor(views(SIDES, COILS), dtype=torch.complex64)[None])[0].numpy()
    np.savez("scan.npz", kspace=clean + LEVEL * noise(*clean.shape), **points)


@pytest.mark.parametrize("trajectory", ["cartesian", "radial"])
def test_the_flag_outranks_a_covariance_which_outranks_the_samples(trajectory):
    write_scan(trajectory)
    levels = LEVEL * np.array([0.6, 0.8, 1.1])
    np.save("covariance.npy", np.diag(2 * levels**2))

    alone, report = imported("scan.npz")
    assert alone.noise_std.min() == pytest.approx(LEVEL, rel=0.08) and alone.operator.coil_mixing is None
    assert "equal and independent." in report and "Estimated a noise level" in report

    given, _ = imported("scan.npz --noise-covariance covariance.npy")
    assert given.noise_std.min() == pytest.approx(np.sqrt(np.mean(levels**2)), rel=1e-5)
    np.testing.assert_allclose(given.operator.coil_mixing @ levels, given.noise_std.min(), rtol=1e-5)

    stated, report = imported("scan.npz --noise-covariance covariance.npy --noise-std 0.5")
    assert stated.noise_std == 0.5 and "Estimated a noise level" not in report
    np.testing.assert_array_equal(stated.operator.coil_mixing, given.operator.coil_mixing)


@pytest.mark.parametrize("gain", [1, 1e-20, 1e12])
def test_what_no_image_explains_is_the_least_squares_residual_at_any_gain(gain):
    rng = np.random.default_rng(0)
    matrix, y = rng.standard_normal((200, 64)), rng.standard_normal((2, 200)) * [[1], [1e-9]]
    expected = y - np.linalg.lstsq(matrix, y.T)[0].T @ matrix.T
    errors = unexplained(Matrix((1, 8, 8), gain * matrix), y) - expected
    assert (np.linalg.norm(errors, axis=1) < 1e-4 * np.linalg.norm(expected, axis=1)).all()
