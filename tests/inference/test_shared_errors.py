"""Errors that pixels share, and the shifts of the draws' basis, against closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from injflow.inference.grid import shared_errors
from injflow.inference.grid.basis import Coefficients, WaveletBasis
from injflow.inference.grid.estimate import Estimate
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.shared_errors import SharedErrors, pixel_std
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.fourier import Fourier

SEEDS = torch.arange(20_000)[:, None]


def bands(levels, sides):
    like = WaveletBasis("symlet").analyse(torch.zeros(1, 1, *sides))
    return [torch.full_like(band, level) for band, level in zip(like, levels, strict=True)]


def stripes(*values):
    """Each is eight pixels wide."""
    return torch.tensor(values).repeat_interleave(8).expand(1, 1, 8, -1).to(torch.cfloat)


def posterior(levels, mask, noise=1e-3):
    """Of a real image under one coil. The mask has the zero frequency in its middle."""
    data, weights = torch.zeros(1, 1, *mask.shape, dtype=torch.cfloat), mask[None, None]
    operator, basis, noise = Fourier(weights, mask.shape), WaveletBasis("symlet"), torch.tensor([noise])
    model = LinearModel(operator=operator, data=data, weights=weights, noise=noise, shape=data.shape[1:], real=True)
    scales, phase = bands(levels, mask.shape), torch.ones_like(data)
    return LocalGaussian(model=model, basis=basis, transform=basis, scales=scales, phase=phase, noise=noise, steps=30)


def test_a_pixels_deviation_is_that_of_an_image_made_from_the_details():
    scales = bands((0.1, 0.3, 0.5, 0), (64, 64))
    images = WaveletBasis("haar").synthesise([band * torch.randn(50, *band.shape[1:]) for band in scales])
    torch.testing.assert_close(pixel_std(scales), images.std().expand(1, 1, 64, 64), rtol=0.02, atol=0)


def test_errors_are_shared_by_brightness_and_not_by_place():
    values, scales = np.array([0.3, 0.8, 0.3, 0.35]), bands((0.5,) * 4, (8, 32))
    errors = SharedErrors(5 * stripes(*values.tolist()), torch.tensor([5.0]), scales)
    kernel = np.exp(-((shared_errors._TONES * (values[:, None] - values)) ** 2) / 2)
    offsets, factors = (x[:, 0, 0, 4, 4::8].real for x in (errors.offsets(SEEDS), errors.factors(SEEDS)))
    assert np.cov(offsets.T / (0.5 * shared_errors._TONE)) == pytest.approx(kernel, abs=0.05)
    assert np.cov(factors.log().T / shared_errors._SIZE) == pytest.approx(kernel, abs=0.05)
    assert float(factors.square().mean()) == pytest.approx(1, abs=0.01)


def test_a_draw_sharpens_or_blurs_all_edges_alike():
    """The two edges have no brightness in common, and each is far higher than the prior's deviation."""
    errors = SharedErrors(stripes(0.1, 0.3, 0.7, 0.9), torch.ones(1), bands((0.01,) * 4, (8, 32)))
    offsets = errors.offsets(SEEDS)[:, 0, 0, 4].real / 0.01
    first, second = offsets[:, 8] - offsets[:, 12], offsets[:, 24] - offsets[:, 28]
    assert float((first * second).mean()) == pytest.approx(shared_errors._SHARPNESS**2, rel=0.15)


def test_shared_errors_reach_a_tissues_mean_only_where_it_is_not_measured():
    image = stripes(0.3, 0.8, 0.3, 0.8).repeat(1, 1, 4, 1)

    def spread_of_the_mean(mask):
        plain = posterior((0.02,) * 4, mask)
        shared = replace(plain, estimate=Estimate(plain.model, image, 0 * image, torch.ones(1)))
        draws = (each.deviations(torch.tensor([0]), 200).real for each in (plain, shared))
        return [float(each[:, image.real > 0.5].mean(1).std()) for each in draws]

    white = 0.02 / math.sqrt(512)
    expected = [white, math.hypot(white, 0.02 * shared_errors._TONE)]
    assert spread_of_the_mean(torch.zeros(32, 32)) == pytest.approx(expected, rel=0.2)
    assert spread_of_the_mean(torch.ones(32, 32)) == pytest.approx([1e-3 / math.sqrt(512)] * 2, rel=0.2)


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_shifted_basis_keeps_its_transpose(shift):
    layout = Coefficients(bands((1,) * 4, (16, 24)), torch.randn(1, 1, 13, 24, dtype=torch.cfloat).sgn(), False, shift)
    x, y = torch.randn(1, 2, 16, 24), torch.randn(1, 1, 1, 13, 24, dtype=torch.cfloat)
    torch.testing.assert_close((layout.images(x).conj() * y).real.sum(), (x * layout.channels(y)).sum())


def test_draws_take_the_shifts_in_turn():
    """With nothing measured, a shift of the basis is one of the draw."""
    plain, seeds = posterior((0.01, 0.03, 0.1, 0.3), torch.zeros(16, 16)), torch.tensor([3])
    draws = zip(plain.deviations(seeds, 5), (-1, 1, -1, 1, -1), strict=True)
    expected = torch.stack([draw.roll((shift, shift), (-2, -1)) for draw, shift in draws])
    torch.testing.assert_close(replace(plain, shifts=(-1, 1)).deviations(seeds, 5), expected)
