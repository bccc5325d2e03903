import numpy as np
import pytest
import torch
from deepinv.physics import Tomography
from helpers import measure

from injflow.measurements import simulate
from injflow.operators import OPERATORS
from injflow.settings import SimulateSettings


@pytest.mark.parametrize("side", [8, 13])
@pytest.mark.parametrize("operator", OPERATORS)
def test_the_adjoint_is_exact(operator, side):
    images = torch.randn(2, 1, side, side)
    y, physics, _ = measure(images, operator)
    other = torch.randn_like(y)
    torch.testing.assert_close(
        (physics.A(images) * other).sum(), (images * physics.A_adjoint(other)).sum(), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("operator", OPERATORS)
def test_noise_has_the_stated_size_and_falls_only_where_there_is_a_measurement(operator):
    measured = simulate(np.zeros((50, 1, 16, 16), np.float32), SimulateSettings(operator=operator, noise_std=0.3))
    taken = np.broadcast_to(measured.operator.measured, measured.y.shape)
    assert measured.y[taken].std() == pytest.approx(0.3, rel=0.05)
    assert not measured.y[~taken].any()


def test_a_matrix_acts_on_the_row_major_image():
    images = np.random.default_rng(0).random((2, 3, 4, 5), dtype=np.float32)
    measured = simulate(images, SimulateSettings(operator="matrix", noise_std=0))
    assert measured.y.shape == (2, 15)
    np.testing.assert_allclose(measured.y, images.reshape(2, 60) @ measured.operator.array.T, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 2])
def test_mri_is_the_centred_orthonormal_fourier_transform(channels):
    images = np.random.default_rng(0).random((2, channels, 9, 12), dtype=np.float32)
    measured = simulate(images, SimulateSettings(operator="mri", noise_std=0))
    signal = images[:, 0] + 1j * images[:, 1:].sum(1)
    spectrum = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(signal, (1, 2)), norm="ortho"), (1, 2))
    np.testing.assert_allclose(measured.y[:, 0] + 1j * measured.y[:, 1], spectrum * measured.operator.array, atol=1e-5)
    assert measured.operator.array[0].sum() == 3 and measured.operator.array[0, 6]


@pytest.mark.parametrize("side", [7, 16, 29])
def test_ct_is_deepinvs_tomography(side):
    images, angles = torch.rand(2, 3, side, side), torch.tensor([0, 13.7, 90, 135, 200, -30])
    ours = OPERATORS["ct"]((3, side, side), angles.numpy()).physics(torch.device("cpu"))
    theirs = Tomography(angles, side, normalize=False)
    y = theirs.A(images)
    torch.testing.assert_close(ours.A(images), y, atol=2e-4, rtol=0)
    torch.testing.assert_close(ours.fbp(y), theirs.fbp(y), atol=2e-4, rtol=0)
    torch.testing.assert_close(
        torch.autograd.functional.vjp(ours.A, images, y)[1], theirs.A_adjoint(y), atol=1e-2, rtol=0
    )


def test_ct_has_the_geometry_in_the_manual():
    side, row, column = 16, 4, 10
    image = np.zeros((1, 1, side, side), np.float32)
    image[0, 0, row, column] = 1
    measured = simulate(image, SimulateSettings(operator="ct", angles=6, noise_std=0))
    sinogram, angles = measured.y[0, 0], np.deg2rad(measured.operator.array)
    detectors = len(sinogram)
    assert detectors == 23
    centre = (detectors - 1) / 2
    x, y = (np.array([column, row]) + detectors // 2 - side // 2) - centre
    expected = centre + x * np.cos(angles) - y * np.sin(angles)
    np.testing.assert_allclose(np.arange(detectors) @ sinogram / sinogram.sum(0), expected, atol=0.15)
    np.testing.assert_allclose(sinogram.sum(0), 1, atol=0.35)
    np.testing.assert_allclose(sinogram.sum(0)[[0, 3]], 1, atol=1e-4)
