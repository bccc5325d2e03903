"""The flow of the prior of any size, in float64 and with perturbed weights."""

import pytest
import torch
from helpers import perturbed
from torch.autograd.functional import jacobian

import injflow
from injflow.core.architecture import GridArchitecture
from injflow.io.storage.prior import BUILTIN
from injflow.layers.wavelet import Lifting, Wavelet
from injflow.model.grid.frame import Pose
from injflow.model.grid.prior import GridPrior

SHAPES = [(1, 16, 16), (1, 21, 9), (2, 11, 18), (1, 5, 3)]


@pytest.fixture
def prior():
    small = GridArchitecture(widths=[4, 4, 4], spread_widths=[4, 4, 4])
    return perturbed(GridPrior(small, (1, 16, 16)), 0.05).requires_grad_(False)


@pytest.mark.parametrize("shape", [(1, 4, 6), (2, 5, 4), (1, 4, 3), (1, 3, 5), (1, 1, 1)])
def test_a_wavelet_level_is_a_bijection_whose_volume_autograd_confirms(shape):
    layer = Wavelet(shape, perturbed(Lifting()))
    x = torch.randn(1, *layer.shape_in).double()
    image, log_volume = layer.push(x)
    torch.testing.assert_close(layer.pseudo_inverse(image), x)
    torch.testing.assert_close(log_volume[0], jacobian(layer, x).reshape(x.numel(), -1).slogdet().logabsdet)


@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_an_injective_flow_at_any_size(prior, shape):
    flow = prior.flow_for(shape)
    z, x = torch.randn(2, flow.latent_dim).double(), torch.randn(2, *shape).double()
    assert flow(z).shape == x.shape and flow.latent_dim == shape[0] * -(-shape[1] // 8) * -(-shape[2] // 8)
    torch.testing.assert_close(flow.pseudo_inverse(flow(z)), z)
    torch.testing.assert_close(flow.project(flow.project(x)), flow.project(x))


def test_the_densities_agree_with_autograd(prior):
    flow = prior.flow_for((2, 16, 24))
    z = torch.randn(1, flow.latent_dim).double()
    normal = torch.distributions.Normal(0, 1).log_prob(z).sum()
    whole, first = (jacobian(part, z).reshape(-1, flow.latent_dim) for part in (flow, flow.density))
    torch.testing.assert_close(flow.log_prob(flow(z), "exact")[0], normal - (whole.T @ whole).logdet() / 2)
    # Padding with zeros and the couplings keep volume, so Lemma 8's sum is T0's alone.
    torch.testing.assert_close(flow.log_prob(flow(z))[0], normal - first.slogdet().logabsdet)


def test_the_transform_has_an_inverse(prior):
    x, transform = torch.randn(2, 2, 16, 24).double(), prior.transform
    torch.testing.assert_close(transform.synthesise(transform.analyse(x)), x)


def test_with_its_gates_shut_the_soft_projection_is_the_range_projection(prior):
    for head in prior.gates.heads:
        head.weight.zero_()
        head.bias.zero_()[8:14] = -1e3
    x, level = torch.randn(2, 16, 24).double(), torch.full((2,), 0.1).double()
    soft = prior.soft_project(x + 0j, [0j * x] * 2, level, level, True, Pose())
    torch.testing.assert_close(soft.real, prior.flow_for((1, 16, 24)).project(x[:, None])[:, 0])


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
    assert isinstance(prior, injflow.Prior) and prior.flow(torch.zeros(1, 1024)).shape[1:] == prior.image_shape
