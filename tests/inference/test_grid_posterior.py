"""The posterior of the prior of any size against closed forms, and under each kind of operator."""

from dataclasses import replace

import deepinv
import numpy as np
import pytest
import torch
from helpers import measure, rms
from pyro.distributions import Gumbel, Normal

import injflow
from injflow.inference.grid.basis import WaveletBasis
from injflow.inference.grid.estimate import Estimate
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.held_back import HeldBack
from injflow.inference.grid.iteration import State, _DataConsistency, advance, pose_at
from injflow.inference.grid.scales import PRIORS, Priors, fit_scales
from injflow.phantoms import phantoms
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.base import Identity
from injflow.physics.operators.fourier import Fourier
from injflow.training.grid.chance import texture
from injflow.training.grid.objects import dead_leaves
from injflow.training.grid.scenes import Example, varied

QUICK = {"draws": 4, "steps": 12, "self_check": False, "svi_steps": 2, "device": "cpu"}
SIDE, NOISE, SCALES = 64, 0.02, (0.03, 0.06, 0.12, 0.3)


@pytest.fixture(scope="module")
def builtin():
    return injflow.load_prior()


def one_coil(mask, real=False, noise=NOISE, dtype=torch.cfloat):
    """The mask has the zero frequency at index 0."""
    data = torch.zeros(1, 1, *mask.shape, dtype=dtype)
    weights, noise = torch.fft.fftshift(mask).to(data.real)[None, None], torch.tensor([noise]).to(data.real)
    operator = Fourier(weights, mask.shape)
    return LinearModel(operator=operator, data=data, weights=weights, noise=noise, shape=data.shape[1:], real=real)


def local_gaussian(model, wavelet, scales, phase):
    basis = WaveletBasis(wavelet)
    return LocalGaussian(
        model=model, basis=basis, transform=basis, scales=scales, phase=phase, noise=model.noise, steps=20
    )


def test_the_draws_have_the_closed_form_covariance_and_a_wrong_posterior_does_not():
    """A real 64×64 image under MRI, with scales that vary over the image."""
    model = one_coil((torch.rand(SIDE) < 0.3).index_fill(0, torch.tensor([0, 1, -1]), True).expand(SIDE, SIDE), True)
    shapes = [band.shape for band in WaveletBasis("symlet").analyse(torch.zeros(1, 1, SIDE, SIDE))]
    scales = [s * torch.linspace(0.5, 2, shape[-1]).expand(shape) for s, shape in zip(SCALES, shapes, strict=True)]
    gaussian = local_gaussian(model, "symlet", scales, torch.ones_like(model.data))

    # Column j of B is the image of coefficient j. The covariance is B (I + Bᵀ AᵀA B/σ²)⁻¹ Bᵀ, with NumPy's AᵀA.
    units = torch.eye(SIDE**2).split([shape.numel() for shape in shapes], 1)
    bands = [unit.reshape(-1, *band.shape[1:]) * band for unit, band in zip(units, scales, strict=True)]
    basis = gaussian.basis.synthesise(bands)[:, 0]
    kept = np.fft.ifft(np.fft.fft(basis.numpy()) * np.fft.ifftshift(model.weights[0, 0, 0].numpy())).real
    basis = basis.flatten(1)
    factor = torch.linalg.cholesky(torch.eye(SIDE**2) + basis @ torch.from_numpy(kept).flatten(1).T / NOISE**2)
    probes = model.adjoint(NOISE * model.white_noise(torch.arange(96))).real.flatten(1)
    probes = torch.cat([probes, torch.randn(96, SIDE**2), torch.eye(SIDE**2)[::43]])
    exact = torch.linalg.solve_triangular(factor, basis @ probes.T, upper=False).square().sum(0)

    def ratios(candidate):
        """Of the variance in measured directions, in any direction, and at single pixels."""
        variances = (candidate.deviations(torch.tensor([0]), 96).real.flatten(1) @ probes.T).square().mean(0)
        return [float(part.mean()) for part in (variances / exact).split(96)]

    assert ratios(gaussian) == pytest.approx([1, 1, 1], abs=0.06)
    too_sure = gaussian.rescaled(torch.full((1, 4), 0.8), torch.ones(1))
    for wrong in (too_sure, replace(gaussian, noise=2 * model.noise)):
        assert ratios(wrong) != pytest.approx([1, 1, 1], abs=0.2)


def test_complex_draws_keep_their_prior_where_nothing_is_measured():
    """With one scale for every Haar band the prior is white, so each frequency has its own closed form."""
    mask = (torch.rand(27, 35) < 0.4).float()
    scales = [torch.full_like(band, 0.05) for band in WaveletBasis("haar").analyse(torch.zeros(1, 2, 32, 40))]
    phase = torch.randn(1, 1, 27, 35, dtype=torch.cfloat).sgn()
    spectra = torch.fft.fft2(
        local_gaussian(one_coil(mask), "haar", scales, phase).deviations(torch.tensor([1]), 24)[:, 0],
        norm="ortho",
    )
    variances = spectra.abs().square().mean((0, 1)) / 2
    found = [float(variances[mask == value].mean()) for value in (0, 1)]
    assert found == pytest.approx([0.05**2, 1 / (0.05**-2 + NOISE**-2)], rel=0.04)


def test_the_gradient_of_data_consistency_agrees_with_finite_differences():
    model = one_coil(torch.rand(4, 5) < 0.5, dtype=torch.cdouble)
    start = torch.randn(1, 1, 4, 5, dtype=torch.cdouble, requires_grad=True)
    ridge = torch.tensor([[0.3]], dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, rho: _DataConsistency.apply(x, rho, model), (start, ridge))


@pytest.mark.parametrize("real", [False, True])
def test_the_gradient_of_a_draw_in_its_scales_agrees_with_finite_differences(real):
    model = one_coil(torch.rand(8, 7) < 0.5, real, dtype=torch.cdouble)
    shapes = [band.shape for band in WaveletBasis("symlet").analyse(torch.zeros(1, 2 - real, 8, 8))]

    def draw(levels):
        scales = [level.expand(shape) for level, shape in zip(levels, shapes, strict=True)]
        gaussian = replace(local_gaussian(model, "symlet", scales, torch.ones_like(model.data)), steps=3)
        return gaussian.deviations(torch.tensor([5]), 1)

    assert torch.autograd.gradcheck(draw, torch.tensor(SCALES, dtype=torch.double, requires_grad=True), fast_mode=True)


def test_the_inferred_part_is_what_lies_at_the_missing_frequencies():
    mask, image = torch.rand(16, 16) < 0.5, torch.randn(1, 1, 16, 16, dtype=torch.cfloat)
    inferred = Estimate(one_coil(mask, noise=1e-3), image, 0 * image, torch.ones(1)).inferred()
    torch.testing.assert_close(inferred, torch.fft.ifft2(torch.fft.fft2(image) * ~mask), atol=1e-3, rtol=0)


def test_the_common_factors_prior_is_pyros_gumbel():
    values = torch.linspace(-1, 2, 13)
    torch.testing.assert_close(PRIORS.common.log_prob(values), Gumbel(-0.1, 0.22).log_prob(values))


@pytest.mark.parametrize("truth", [0.6, 2.5])
def test_svi_finds_the_scales_that_the_closed_form_gives(truth):
    """Without noise the model is linear and Gaussian in the logarithms."""
    expected, none = torch.ones(1, 4), torch.zeros(0)
    held = HeldBack(none, none, truth**2 * expected, expected, 1e-12 * expected, none)
    prior, error = 0.3**2 + 0.15**2 * torch.eye(4), 0.2**2 + 0.15**2 * torch.eye(4)
    gain = prior @ torch.linalg.inv(prior + error)
    found = fit_scales(held, torch.ones(1), 40, Priors(Normal(0.0, 0.3), 0.2))
    torch.testing.assert_close(found.bands[0], (gain @ (np.log(truth) * expected[0])).exp(), atol=0, rtol=0.005)
    assert float(found.doubt) == pytest.approx(float((prior - gain @ prior).mean().sqrt()), rel=0.25)
    assert found.elbo[0, -5:].mean() > found.elbo[0, 0]


@pytest.mark.parametrize(
    ("operator", "flags", "least", "covered"),
    [
        # The phantom has a faint texture that these scans hardly see, and the prior takes it for a plain object.
        ("mri", {"accelerate": 3}, 25, 0.82),
        ("ct", {"angles": 16}, 26, 0.82),
        ("structured", {}, 25, 0.76),
        ("mask", {"fraction": 0.4}, 23, 0.85),
    ],
)
def test_the_builtin_prior_serves_every_operator_and_its_draws_agree_with_the_data(
    builtin, operator, flags, least, covered
):
    truth = torch.from_numpy(phantoms(1, 53, seed=2))[:, None] / 255 * (1 + 0.1 * texture((53, 53)))
    y, physics, noise_std = measure(truth, operator, **flags)
    result = injflow.reconstruct(y, physics, builtin, noise_std=noise_std, draws=16, device="cpu")
    assert -20 * np.log10(rms(result.mean - truth)) > least and result.phase is None
    coverage = ((result.lower <= truth) & (truth <= result.upper))[truth > 0.05].float().mean()
    assert float(coverage) == pytest.approx(covered, abs=0.04)
    assert rms((physics.A(result.draws[0]) - y)[:, y[0] != 0]) < 1.6 * noise_std
    flow = builtin.flow_for((1, 53, 53), result.mean.flatten().kthvalue(2806).values)
    torch.testing.assert_close(flow.log_prob(flow(result.latent[0])), result.log_prior[0], atol=0.05, rtol=1e-3)


@pytest.mark.parametrize(
    ("dim", "noise", "shown"),
    [(0.25, 0.01, 1), (0.03, 0.01, 0.2), (0.25, 0.1, 0.5)],
    ids=["to its own peak", "no more than by 1/0.15", "until its noise is a fifth"],
)
def test_the_network_sees_a_second_sets_image_brightened(builtin, monkeypatch, dim, noise, shown):
    truth = torch.tensor([1, dim], dtype=torch.cfloat).view(1, 2, 1, 1).repeat(1, 1, 8, 8)
    parts = {"weights": torch.ones(1, 1, 1, 1), "noise": torch.tensor([noise]), "shape": (2, 8, 8), "real": False}
    model, seen = LinearModel(operator=Identity(), data=truth, **parts), []

    def halved(image, hints, level, noise, real, pose):
        seen.extend([image.abs().amax((1, 2)), noise])
        return image / 2

    monkeypatch.setattr(builtin, "soft_project", halved)
    state = advance(builtin, model, State(truth, 0 * truth), pose_at(0, False), torch.ones(1))
    torch.testing.assert_close(seen, [torch.tensor([1.0, shown]), torch.tensor([noise, noise * shown / dim])])
    torch.testing.assert_close(state.estimate, truth / 2)


def test_a_users_own_physics_in_colour_and_in_any_units(builtin):
    truth = torch.from_numpy(phantoms(3, 40, seed=3))[None, :, :, 3:34] / 255
    physics = deepinv.physics.Blur(torch.ones(1, 1, 3, 3) / 9, padding="circular")
    y = physics.A(truth) + 0.01 * torch.randn_like(truth)
    plain, tiny = (injflow.reconstruct(unit * y, physics, noise_std=unit * 0.01, **QUICK) for unit in (1, 1e-25))
    assert rms(plain.mean - truth) < 0.6 * rms(y - truth)
    # Other units round otherwise, and the manual allows rounding this much.
    assert rms(tiny.mean * 1e25 - plain.mean) < 0.05 * rms(plain.std)


def test_deepinvs_mri_gives_a_magnitude_and_a_phase(builtin):
    magnitude, phase = torch.from_numpy(phantoms(1, 48, seed=4))[:, None] / 255, torch.linspace(-1, 1, 48)
    mask = (torch.rand(48, 48) < 0.4) | (torch.arange(48) - 24).abs().lt(4)
    physics = deepinv.physics.MRI(mask.float(), noise_model=deepinv.physics.GaussianNoise(0.01))
    result = injflow.reconstruct(
        physics(torch.cat([magnitude * phase.cos(), magnitude * phase.sin()], 1)), physics, **QUICK
    )
    assert rms(result.mean - magnitude) < 0.03 and rms((result.phase - phase)[magnitude > 0.3]) < 0.06


def test_a_blank_scan_gives_a_blank_image(builtin):
    physics = deepinv.physics.Inpainting((1, 16, 16), 0.5)
    result = injflow.reconstruct(torch.zeros(1, 1, 16, 16), physics, builtin, noise_std=0.01, draws=2, steps=4)
    assert result.mean.abs().max() < 0.01 and result.upper.isfinite().all()


@pytest.mark.parametrize("kind", ["builtin", "prior"])
def test_two_draws_cover_about_as_often_as_many(request, unseen, kind):
    truth = unseen[:4] if kind == "prior" else varied(Example(dead_leaves(96)), (48, 48), True).real[None, None]
    y, physics, noise_std = measure(truth, "mri", accelerate=2)
    given = QUICK | {"noise_std": noise_std, "projection_steps": 20, "svi_steps": 10}
    results = [injflow.reconstruct(y, physics, request.getfixturevalue(kind), **given | {"draws": n}) for n in (2, 64)]
    few, many = (((each.lower <= truth) & (truth <= each.upper))[truth > 0.05].float().mean() for each in results)
    # Without Student's t, two draws of the built-in prior cover 0.04 less.
    assert -0.025 < few - many < 0.05
