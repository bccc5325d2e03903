"""Conditioning a model whose samples crowd the centre of the spectrum."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from injflow.physics.conditioning import conditioned
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.channels import on_complex_images
from injflow.physics.operators.radon import Radon
from injflow.physics.projection.geometry import Geometry, diagonal


def disc_scan(side, views, depth=0.0):
    """A disc whose thickest chord attenuates by exp(−depth), with the weights of its photon counts."""
    geometry = Geometry(side, np.arange(views) * 180 / views, diagonal(side), 1, 0, (side - 1) / 2)
    operator = on_complex_images(Radon.of(geometry, torch.zeros(())), paired=False)
    places = torch.linspace(-1, 1, side)
    disc = (torch.hypot(places, places[:, None]) < 0.7).to(torch.cfloat)[None, None]
    y = operator.forward(disc)
    weights = (operator.forward(torch.ones_like(disc)) > 0) * torch.exp(-depth / 2 * y / y.max())
    return disc, LinearModel(
        operator=operator.weighted(weights),
        data=y * weights,
        weights=weights,
        noise=torch.ones(1),
        shape=(1, side, side),
        real=True,
    )


def test_the_preconditioned_solve_reaches_the_dense_solution_and_sooner():
    model = conditioned(disc_scan(32, 40)[1])
    matrix = model.gram(torch.eye(32**2, dtype=torch.cfloat).view(-1, 1, 1, 32, 32)).real.flatten(1)
    rhs = model.gram(torch.randn(1, 1, 32, 32).to(torch.cfloat))
    exact = torch.linalg.solve(matrix + 0.1 * torch.eye(32**2), rhs.real.flatten())

    def error(candidate, steps):
        return float((candidate.solve(rhs, 0.1, steps).flatten() - exact).norm() / exact.norm())

    assert error(model, 60) < 0.01
    assert error(model, 5) < 0.8 * error(replace(model, spectrum=None), 5)


def test_even_noise_keeps_its_likelihood():
    disc, model = disc_scan(32, 20)
    misfits = [each.residual_std(0.9 * disc) / each.noise for each in (model, conditioned(model))]
    torch.testing.assert_close(*misfits)


@pytest.mark.parametrize(("side", "depth"), [(32, 0), (96, 0), (96, 4)])
def test_the_noise_level_is_near_that_of_the_least_squares_image_whatever_the_size(side, depth):
    disc, model = disc_scan(side, side, depth)
    model = conditioned(model)
    noise = model.noise * model.white_noise(torch.tensor([1])) * model.measured
    image = model.solve(model.adjoint(noise), 0.1, 30)
    assert 0.7 < image.real[disc.real > 0].std() / model.noise < 1.3


def test_no_sample_is_trusted_more_than_before_and_rays_through_air_less():
    _, model = disc_scan(32, 20, depth=6)
    after = conditioned(model)
    ratios = (after.weights / after.noise / model.weights)[model.measured]
    assert ratios.max() == pytest.approx(1, abs=1e-5) and ratios.min() < 0.5
