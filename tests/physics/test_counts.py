"""Poisson noise: its Gaussian expansion against the likelihood itself, its simulation, and its file."""

from types import SimpleNamespace

import deepinv
import h5py
import numpy as np
import pytest
import torch
from helpers import save_measurements

import injflow
from injflow.core.settings import ReconstructSettings, SimulateSettings
from injflow.inference.counts import with_counts
from injflow.io.storage.measurement import load_measurements
from injflow.physics.noise import PoissonNoise, TransmissionNoise
from injflow.physics.simulation import simulate

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("kind", ["emission", "unnormalised", "transmission"])
def test_the_expansion_has_the_likelihoods_gradient_and_expected_curvature(kind):
    clean = torch.linspace(0.5, 2, 40, dtype=torch.float64).requires_grad_()
    rate = 30 * torch.exp(-1.5 * clean) if kind == "transmission" else 4 * clean
    counts = (
        (rate + rate.sqrt() * torch.tensor([-1.3, 0.2, 1.5, -0.5]).repeat(10)).detach().floor().clamp(min=0).numpy()
    )
    noise, y = {
        "emission": (PoissonNoise(np.array(0.25)), counts / 4),
        "unnormalised": (PoissonNoise(np.ones(()), scale=np.array(4.0)), counts),
        "transmission": (
            model := TransmissionNoise(np.array(30.0), attenuation=np.array(1.5)),
            model.integrals(counts),
        ),
    }[kind]
    slope = torch.autograd.grad(rate.sum(), clean, retain_graph=True)[0]
    gradient = torch.autograd.grad(torch.distributions.Poisson(rate).log_prob(torch.tensor(counts)).sum(), clean)[0]
    target, std = noise.expansion(y, clean.detach().numpy())
    assert (counts == 0).any()
    np.testing.assert_allclose((target - clean.detach().numpy()) / std**2, gradient, atol=1e-3)
    np.testing.assert_allclose(std**-2, (slope**2 / rate).detach(), rtol=1e-4)


@pytest.mark.parametrize(("flags", "value"), [({"operator": "ct", "angles": 40}, 0.3), ({"operator": "mask"}, 0.2)])
def test_a_few_photons_leave_no_bias(flags, value):
    """The method finds the one value of a uniform image, by weighted least squares."""
    scans = simulate(np.full((1, 1, 96, 96), value, np.float32), SimulateSettings(**flags, photons=15))
    response = scans.operator.physics().A(torch.ones(1, 1, 96, 96)).numpy()

    def method(scans, settings):
        weights = response / scans.noise_std**2
        found = float((weights * scans.y).sum() / (weights * response).sum())
        return SimpleNamespace(mean=torch.full((1, 1, 96, 96), found), gain=None)

    assert (scans.noise.photons(scans.y)[response > 0] == 0).mean() > 0.03
    assert with_counts(method, scans, ReconstructSettings()).mean.mean() == pytest.approx(value, rel=0.02)


def test_a_file_keeps_the_model_and_refuses_a_misspelt_part(tmp_path):
    scans = simulate(RNG.random((3, 1, 8, 8), np.float32), SimulateSettings(operator="ct", photons=50))
    save_measurements(path := tmp_path / "scan.h5", scans, None, {})
    loaded = load_measurements(path, slice(1, 3))
    assert (loaded.noise.kind, loaded.noise.beam, loaded.noise.attenuation) == ("transmission", 50, 1)
    np.testing.assert_allclose(loaded.noise_std, scans.noise_std[1:], rtol=1e-6)
    with h5py.File(path, "r+") as file:
        file["noise"].move("level", "levels")
    with pytest.raises(injflow.InputError, match="/noise has levels"):
        load_measurements(path)


@pytest.mark.parametrize(
    "noise", [deepinv.physics.PoissonNoise(0.05, normalize=False), deepinv.physics.PoissonGaussianNoise(0.05, 0.05)]
)
def test_deepinvs_poisson_noise_is_removed_by_the_built_in_prior(noise):
    image = 0.1 + torch.exp(-(torch.linspace(-2, 2, 32)[:, None] ** 2 + torch.linspace(-2, 2, 32) ** 2))[None, None]
    physics = deepinv.physics.Denoising(noise)
    torch.manual_seed(0)
    result = injflow.reconstruct(physics(image), physics, draws=2, steps=8, self_check=False, svi_steps=2, device="cpu")
    assert (result.mean - image).square().mean() < 0.3 * (0.05 * image).mean()
