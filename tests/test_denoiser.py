"""The built-in prior as a deepinv denoiser."""

import deepinv
import pytest
import torch
from deepinv.optim import DPIR, L2, RED, PnP, optim_builder

import injflow
from injflow.phantoms import phantoms

CLEAN = torch.from_numpy(phantoms(3, 48, 0)[:, None] / 255).float()
PHASE = torch.exp(1j * torch.linspace(-2, 2, 48))


@pytest.fixture(scope="module")
def denoiser():
    return injflow.Denoiser()


def noisy(x, sigma):
    return deepinv.physics.GaussianNoise(sigma, rng=torch.Generator().manual_seed(0))(x)


def gain(estimate, start, truth):
    """In dB, by how much the estimate is closer to the truth than `start` is."""
    return 20 * torch.log10((start - truth).norm() / (estimate - truth).norm())


@pytest.mark.parametrize(("sigma", "least"), [(0.02, 3), (0.1, 6), (0.4, 9)])
@pytest.mark.parametrize(
    "x",
    [
        CLEAN,
        CLEAN.transpose(0, 1)[..., :45, :38].double(),
        CLEAN * PHASE,
        torch.view_as_real(CLEAN[:, 0] * PHASE).movedim(-1, 1),
    ],
    ids=["grey", "three channels", "complex", "two channels"],
)
def test_it_removes_most_of_the_noise(denoiser, x, sigma, least):
    y = noisy(x, sigma)
    estimate = denoiser(y, sigma)
    assert (estimate.shape, estimate.dtype) == (x.shape, x.dtype) and gain(estimate, y, x) > least


def test_a_complex_tensor_and_its_two_channels_give_one_answer(denoiser):
    y = noisy(CLEAN * PHASE, 0.1)
    parts = denoiser(torch.cat([y.real, y.imag], 1), 0.1 / 2**0.5)
    torch.testing.assert_close(torch.complex(*parts.split(1, 1)), denoiser(y, 0.1))


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (2000, -1000), (1e9, 0)])
def test_units_do_not_matter(denoiser, unit, offset):
    y = noisy(CLEAN, 0.05)
    estimate = (denoiser(y * unit + offset, 0.05 * unit) - offset) / unit
    torch.testing.assert_close(estimate, denoiser(y, 0.05), atol=1e-4, rtol=0)


def test_each_image_has_its_own_level_and_no_noise_changes_nothing(denoiser):
    y, levels = noisy(CLEAN, 0.05), [0.1, 0.0, 0.02]
    alone = torch.cat([denoiser(image[None], level) for image, level in zip(y, levels, strict=True)])
    for sigma in (levels, torch.tensor(levels).view(3, 1, 1, 1)):
        torch.testing.assert_close(denoiser(y, sigma), alone, atol=1e-4, rtol=0)
    torch.testing.assert_close(alone[1], y[1])
    for sigma in (0, 0.1):
        assert denoiser(torch.zeros(1, 1, 3, 1), sigma).abs().max() <= sigma + 1e-6


def test_gradients_are_those_of_finite_differences():
    denoiser, y = injflow.Denoiser().double(), noisy(CLEAN[:1, :, 8:24, 8:24], 0.05).double()
    sigma = torch.tensor(0.05, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(denoiser, (y.requires_grad_(), sigma), fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["PnP", "RED", "DPIR"])
def test_deepinvs_methods_undo_a_blur(denoiser, method):
    physics = deepinv.physics.BlurFFT((1, 48, 48), deepinv.physics.functional.gaussian_blur(sigma=(1.0, 1.0)))
    y = noisy(physics.A(CLEAN[:1]), 0.03)
    if method == "DPIR":
        model = DPIR(0.03, denoiser)
    else:
        iteration, prior, step = ("PGD", PnP(denoiser), 1.0) if method == "PnP" else ("GD", RED(denoiser), 0.8)
        parameters = {"stepsize": step, "g_param": 0.03, "lambda": 0.5}
        model = optim_builder(iteration, 20, parameters, L2(), prior)
    assert gain(model(y, physics), y, CLEAN[:1]) > 4


def test_what_it_cannot_take_is_refused(denoiser, prior):
    for x, sigma in ((CLEAN[0], 0.1), (CLEAN.byte(), 0.1), (CLEAN, [0.1, 0.2]), (CLEAN, CLEAN), (CLEAN, -1)):
        with pytest.raises(injflow.InputError):
            denoiser(x, sigma)
    with pytest.raises(injflow.InputError, match="any size"):
        injflow.Denoiser(prior)
