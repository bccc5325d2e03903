"""The flow of the prior of any size, in float64 and with perturbed weights."""

import pytest
import torch
from helpers import perturbed
from torch.autograd.functional import jacobian

import injflow
from injflow.core.architecture import GridArchitecture
from injflow.io.storage.prior import BUILTIN
from injflow.layers.wavelet import Haar
from injflow.model.grid.frame import Pose
from injflow.model.grid.prior import GridPrior
from injflow.phantoms import phantoms

SHAPES = [(1, 16, 16), (1, 21, 9), (2, 11, 18), (1, 5, 3), (3, 6, 1)]


@pytest.fixture
def prior():
    small = GridArchitecture(widths=[4, 4, 4], spread_widths=[4, 4, 4], flow_widths=[4, 4, 4])
    return perturbed(GridPrior(small, (1, 16, 16)), 0.05).requires_grad_(False)


@pytest.mark.parametrize("shape", [(1, 4, 6), (2, 5, 4), (1, 4, 3), (1, 3, 5), (1, 1, 1)])
def test_a_wavelet_level_is_a_bijection_whose_volume_autograd_confirms(shape):
    layer = Haar(shape)
    x = torch.randn(1, *layer.shape_in).double()
    image, log_volume = layer.push(x)
    torch.testing.assert_close(layer.pseudo_inverse(image), x)
    torch.testing.assert_close(log_volume[0], jacobian(layer, x).reshape(x.numel(), -1).slogdet().logabsdet)


@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_an_injective_flow_at_any_size(prior, shape):
    flow = prior.flow_for(shape)
    z, x = torch.randn(2, flow.latent_dim).double(), torch.randn(2, *shape).double()
    assert flow(z).shape == x.shape and flow.latent_dim == shape[0] * -(-shape[1] // 2) * -(-shape[2] // 2)
    torch.testing.assert_close(flow.pseudo_inverse(flow(z)), z)
    torch.testing.assert_close(flow.project(flow.project(x)), flow.project(x))


def test_lemma_8_agrees_with_autograd(prior):
    flow = prior.flow_for((2, 8, 12))
    z = torch.randn(1, flow.latent_dim).double()
    normal = torch.distributions.Normal(0, 1).log_prob(z).sum()
    whole = jacobian(flow, z).reshape(-1, flow.latent_dim)
    for method in "exact", "layerwise":
        torch.testing.assert_close(flow.log_prob(flow(z), method)[0], normal - (whole.T @ whole).logdet() / 2)


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 7, 10), (2, 6, 5), (2, 1, 3)])
def test_whole_images_have_an_inverse_and_a_volume_that_autograd_confirms(prior, shape):
    layer = prior.density.bijection(shape, torch.tensor([0.05]).double())
    z = torch.randn(1, *layer.shape_in).double()
    x, log_volume = layer.push(z)
    torch.testing.assert_close(log_volume[0], jacobian(layer, z).reshape(z.numel(), -1).slogdet().logabsdet)
    torch.testing.assert_close(layer.pull(x), (z, log_volume))
    assert not torch.allclose(layer(2 * z) - x, x - layer(0 * z), atol=1e-3)


def test_the_density_of_whole_images_integrates_to_one(prior):
    values = torch.linspace(-3, 3, 601).double()
    images = torch.cartesian_prod(values[::4], values).view(-1, 1, 2)
    density = prior.density.log_prob(images, torch.tensor([0.1]).double()).exp()
    assert float(density.sum()) * 0.04 * 0.01 == pytest.approx(1, abs=0.01)


def test_each_image_has_its_own_noise_level_and_a_global_phase_changes_nothing(prior):
    images, noise = torch.randn(2, 9, 12, dtype=torch.cdouble) / 9 + 1, torch.tensor([0.02, 0.1]).double()
    apart = [prior.density.log_prob(complex(0.6, 0.8) * images[[i]], noise[[i]]) for i in range(2)]
    torch.testing.assert_close(prior.density.log_prob(images, noise), torch.cat(apart))
    assert not torch.allclose(prior.density.log_prob(images, noise.flip(0)), torch.cat(apart))


@pytest.mark.parametrize("phase", [1, complex(0.6, 0.8)])
def test_the_builtin_density_removes_noise_of_the_level_that_it_is_told(phase):
    density, clean = injflow.load_prior().density, phase * torch.from_numpy(phantoms(2, 47, seed=0)) / 255
    noisy = clean + 0.05 * torch.randn_like(clean) * (1 + clean.is_complex()) ** 0.5
    right, low = ((density.denoise(noisy, torch.full((2,), level)) - clean).norm() for level in (0.05, 0.01))
    assert right < 0.65 * (noisy - clean).norm() < low


def test_the_transform_has_an_inverse(prior):
    x, transform = torch.randn(2, 2, 16, 24).double(), prior.transform
    torch.testing.assert_close(transform.synthesise(transform.analyse(x)), x)


def test_with_its_gates_shut_the_soft_projection_keeps_only_the_coarsest_band(prior):
    for head in prior.gates.heads:
        head.weight.zero_()
        head.bias.zero_()[8:14] = -1e3
    x, level = torch.randn(2, 16, 24).double(), torch.full((2,), 0.1).double()
    soft = prior.soft_project(x + 0j, [0j * x] * 2, level, level, True, Pose())
    *details, coarsest = prior.transform.analyse(x[:, None])
    torch.testing.assert_close(soft.real, prior.transform.synthesise([*(0 * d for d in details), coarsest])[:, 0])


def test_the_soft_projection_follows_a_global_phase(prior):
    images, level = torch.randn(3, 2, 13, 20, dtype=torch.cdouble) + 1, torch.full((2,), 0.1).double()
    turn, pose = complex(0.6, 0.8), Pose((2, -3), True, (-1,))
    plain, turned = (prior.soft_project(x[0], x[1:], level, level, False, pose) for x in (images, turn * images))
    torch.testing.assert_close(turned, turn * plain, atol=1e-6, rtol=0)
    torch.testing.assert_close(pose.undo(pose.apply(images), (13, 20)), images)


def test_the_builtin_prior_is_small_credited_and_holds_only_weights():
    prior = injflow.load_prior()
    assert BUILTIN.stat().st_size < 15e6 and "CC BY-SA" in prior.report["credit"]
    assert set(prior.state_dict()) == {"scale", *dict(prior.named_parameters())}
    assert isinstance(prior, injflow.Prior) and prior.flow(torch.zeros(1, 128**2)).shape[1:] == prior.image_shape
