"""The linear models of the prior of any size, and ESPIRiT, against deepinv and known maps."""

from dataclasses import replace

import deepinv
import pytest
import torch

from injflow.physics import espirit
from injflow.physics.adapters import flat
from injflow.physics.centre import central
from injflow.physics.operators.mri import ring_of_coils
from injflow.physics.sense import Sense


def sense(mask, planes=1, real=False):
    maps = torch.randn(1, planes, 3, *mask.shape, dtype=torch.cfloat)
    data = torch.zeros(1, 3, *mask.shape, dtype=torch.cfloat)
    return Sense(data=data, noise=torch.ones(1), real=real, steps=4, maps=maps, weights=mask.float()[None, None])


@pytest.mark.parametrize("pattern", [(1, 10), (9, 1), (9, 10)])
@pytest.mark.parametrize("real", [False, True])
def test_the_adjoint_and_the_normal_operator_belong_to_the_forward_one(pattern, real):
    model = sense((torch.rand(pattern) < 0.5).expand(9, 10), 2, real)
    x, v = torch.randn(2, 2, 9, 10, dtype=torch.cfloat), torch.randn(2, 3, 9, 10, dtype=torch.cfloat)
    x = x.real + 0j if real else x
    torch.testing.assert_close((flat(model.forward(x)) * flat(v)).sum(), (flat(x) * flat(model.adjoint(v))).sum())
    torch.testing.assert_close(model.normal(x), model.adjoint(model.forward(x)))


def test_the_normal_operator_is_deepinvs():
    mask = torch.rand(9, 10) < 0.5
    model, x = sense(torch.fft.ifftshift(mask)), torch.randn(1, 2, 9, 10)
    physics = deepinv.physics.MultiCoilMRI(mask.float(), model.maps[0], (9, 10))
    found = model.normal(torch.complex(x[:, :1], x[:, 1:]))
    torch.testing.assert_close(torch.cat([found.real, found.imag], 1), physics.A_adjoint(physics.A(x)))


@pytest.mark.parametrize("pattern", [(1, 6), (5, 1), (5, 6)])
def test_the_noise_of_a_draw_has_the_normal_operator_for_its_covariance(pattern):
    model, blank = sense(torch.rand(pattern).expand(5, 6)), torch.zeros(20_000, 1, 1, 5, 6, dtype=torch.cfloat)
    draws = model.noisy_normal(blank, torch.arange(len(blank))[:, None]).flatten(1)
    exact = model.adjoint(model.forward(torch.eye(30, dtype=torch.cfloat).view(30, 1, 5, 6))).flatten(1)
    assert (draws.mH @ draws / (2 * len(draws)) - exact).norm() < 0.06 * exact.norm()


@pytest.mark.parametrize("axis", [-2, -1])
def test_compression_leaves_few_coils_and_nearly_the_same_equations(axis):
    lines, maps = torch.rand(32, 1) < 0.4, torch.from_numpy(ring_of_coils(12, (32, 32))).cfloat()[None, None]
    x, weights = torch.randn(1, 1, 32, 32, dtype=torch.cfloat), (lines if axis == -2 else lines.T).expand(1, 1, 32, 32)
    model = Sense(
        data=maps[0], noise=torch.ones(1), real=False, steps=4, maps=maps, weights=1.0 * weights, axes=(axis,)
    )
    model = replace(model, data=model.forward(x))
    small = model.compressed(torch.ones_like(x))
    assert small.maps.shape[2] <= 5
    torch.testing.assert_close(small.forward(x), small.data)
    assert (small.backprojection - model.backprojection).norm() < 0.01 * model.backprojection.norm()


def centre_of(views):
    kspace = torch.fft.fftshift(torch.fft.fft2(torch.fft.ifftshift(views, (1, 2)), norm="ortho"), (1, 2))
    return central(kspace, (24, 20))


def test_espirit_finds_the_coils_and_where_an_object_overlaps_itself():
    maps = torch.from_numpy(ring_of_coils(6, (48, 56))).cfloat()
    image = torch.zeros(48, 56)
    image[6:-6, 2:-2] = 1 + torch.rand(36, 52)
    values, vectors = espirit.espirit(centre_of(maps * image), (48, 56), 1e-3)
    assert (vectors[0].conj() * maps).sum(0).abs()[10:-10, 8:-8].min() > 0.999 and values[1, 10:-10, 12:-12].max() < 0.9
    folded = torch.zeros(6, 48, 40, dtype=torch.cfloat).index_add(2, (torch.arange(56) - 8) % 40, maps * image)
    second = espirit.espirit(centre_of(folded), (48, 40), 1e-3)[0][1, 10:-10]
    assert second[:, :4].min() > 0.95 and second[:, 16:24].max() < 0.9
