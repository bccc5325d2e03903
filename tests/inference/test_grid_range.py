"""`projection`, `csgm` and `range` with the prior of any size."""

import warnings
from types import SimpleNamespace

import deepinv
import pyro
import pytest
import torch
from helpers import measure, rms

import injflow
from injflow.core.tensors import gradient
from injflow.inference.grid.estimate import Estimate
from injflow.inference.grid.variational import fit_posterior
from injflow.phantoms import phantoms
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.fourier import Fourier
from injflow.training.grid.chance import texture


@pytest.fixture(scope="module")
def builtin():
    return injflow.load_prior()


@pytest.fixture
def truth():
    return torch.from_numpy(phantoms(1, 45, seed=2))[:, None] / 255 * (1 + 0.1 * texture((45, 45)))


@pytest.mark.parametrize(
    ("operator", "flags"), [("mri", {"accelerate": 2.5}), ("ct", {"angles": 16}), ("matrix", {"fraction": 0.35})]
)
def test_they_beat_the_naive_image_and_the_intervals_hold(builtin, truth, operator, flags):
    y, physics, noise_std = measure(truth, operator, **flags)
    result = injflow.reconstruct(y, physics, builtin, noise_std=noise_std, method="range", draws=16, device="cpu")
    assert max(rms(result.mean - truth), rms(result.projection - truth)) < 0.6 * rms(result.naive - truth)
    assert 0.8 < ((result.lower <= truth) & (truth <= result.upper))[truth > 0.05].float().mean() < 0.98
    assert rms((physics.A(result.draws[0]) - y)[:, y[0] != 0]) < 1.6 * noise_std
    assert result.verdict == ("check",) and result.latent.shape == (1, 16, 23 * 23)


def test_the_projection_has_the_finest_details_and_range_starts_from_it(builtin, truth):
    y, physics, noise_std = measure(truth, "structured", fraction=0.7, noise_std=0.005)
    given = {"noise_std": noise_std, "draws": 2, "svi_steps": 2, "device": "cpu"}
    point, search, posterior, again = (
        injflow.reconstruct(y, physics, builtin, method=name, **given)
        for name in ("projection", "csgm", *["range"] * 2)
    )
    assert rms(point.mean - truth) < 0.3 * rms(builtin.flow_for((1, 45, 45)).project(truth) - truth)
    assert point.draws is None and torch.equal(point.mean, search.mean)
    assert torch.equal(posterior.projection, point.mean) and torch.equal(posterior.draws, again.draws)
    assert not pyro.get_param_store().keys()


def test_range_takes_colour_in_any_units_and_a_blank_scan(builtin):
    truth = torch.from_numpy(phantoms(3, 24, seed=3))[None, :, :, 3:22] / 255
    physics = deepinv.physics.Blur(torch.ones(1, 1, 3, 3) / 9, padding="circular")
    y = physics.A(truth) + 0.01 * torch.randn_like(truth)
    given = {"method": "range", "draws": 3, "steps": 12, "svi_steps": 6, "device": "cpu"}
    tiny = injflow.reconstruct(1e-20 * y, physics, builtin, noise_std=1e-22, **given)
    blank = injflow.reconstruct(0 * y, physics, builtin, noise_std=0.01, **given)
    assert rms(1e20 * tiny.mean - truth) < 0.7 * rms(y - truth) and tiny.draws.shape[1] == 3
    assert blank.mean.abs().max() < 0.01 and blank.upper.isfinite().all()


def test_a_scan_that_the_model_cannot_explain_is_not_to_be_used(builtin, truth):
    y, physics, noise_std = measure(truth, "ct", angles=90)
    spoilt = y.roll(5, -2).where(torch.arange(y.shape[-1]) % 2 == 0, y)
    result = injflow.reconstruct(spoilt, physics, builtin, noise_std=noise_std, method="projection", device="cpu")
    assert result.verdict == ("do not use",)


@pytest.mark.parametrize("sharpness", [1e4, torch.nan])
def test_a_fit_that_runs_wild_gets_a_verdict(builtin, truth, monkeypatch, sharpness):
    y, physics, noise_std = measure(truth, "mri")
    log_prob = builtin.density.log_prob
    monkeypatch.setattr(builtin.density, "denoise", lambda images, _: images)
    monkeypatch.setattr(builtin.density, "log_prob", lambda *given: sharpness * log_prob(*given))
    given = {"method": "range", "draws": 2, "steps": 4, "svi_steps": 6, "device": "cpu"}
    with warnings.catch_warnings(action="ignore"):
        assert injflow.reconstruct(y, physics, builtin, noise_std=noise_std, **given).verdict == ("do not use",)


def test_svi_finds_the_closed_form_posterior_of_a_gaussian_prior():
    side, noise, scale = 16, 0.02, 0.1

    def log_prob(images, _):
        return -gradient(images).square().sum((0, 2, 3)) / (2 * scale**2)

    lines = (torch.arange(side) - side // 2).abs() <= 3
    operator = Fourier(weights := lines.float().view(1, 1, 1, side), (side, side))
    data = operator.forward((0.5 + 0.2 * torch.randn(1, 1, side, side)).to(torch.cfloat))
    model = LinearModel(
        operator=operator, data=data, weights=weights, noise=torch.tensor([noise]), shape=(1, side, side), real=True
    )
    pixels = torch.eye(side**2).view(-1, 1, 1, side, side)
    # The poses shift the image round its edges, so on average the prior is nearly periodic.
    differences = torch.cat([(pixels - pixels.roll(1, axis)).flatten(1) for axis in (-2, -1)], 1)
    precision = model.gram(pixels + 0j).real.flatten(1) / noise**2 + differences @ differences.T / scale**2
    mean = torch.linalg.solve(precision, model.backprojection.real.flatten() / noise**2)

    prior = SimpleNamespace(density=SimpleNamespace(log_prob=log_prob), architecture=SimpleNamespace(any_pose=False))
    zeros = torch.zeros_like(model.backprojection)
    fit = fit_posterior(prior, Estimate(model, zeros, zeros, torch.ones(1)), torch.tensor([0]), 150, 64)
    std = precision.inverse().diagonal().mean().sqrt()
    assert rms(fit.estimate.image.real.flatten() - mean) < 0.2 * std
    assert rms(fit.deviations.real) == pytest.approx(float(std), rel=0.12)
