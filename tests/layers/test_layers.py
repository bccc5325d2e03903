"""One contract, in float64 and with perturbed weights, for every layer and every preset."""

from typing import get_args

import pytest
import torch
from helpers import perturbed
from torch.autograd.functional import jacobian

import injflow
from injflow.core.architecture import Architecture, LayerSpec
from injflow.layers.base import Chain
from injflow.layers.relu import InjectiveReLUNetwork
from injflow.model.presets import PRESETS
from injflow.model.prior import Prior
from injflow.model.volume import exact_log_volume, series_log_volume

IMAGE = (2, 3, 4)
# A layer's description, its input and its output.
LAYERS = [
    ({"kind": "zero_pad"}, (5,), IMAGE),
    ({"kind": "linear"}, (5,), IMAGE),
    ({"kind": "linear", "learn": True}, (5,), IMAGE),
    ({"kind": "conv1x1", "channels": 5}, IMAGE, (5, 3, 4)),
    ({"kind": "relu"}, (4,), (1, 2, 4)),
    ({"kind": "relu", "extra_rows": 4, "bias": True}, (4,), (1, 3, 4)),
    ({"kind": "conv_relu"}, IMAGE, (4, 3, 4)),
    ({"kind": "conv_relu", "kernel": 3, "extra_rows": 1}, IMAGE, (5, 3, 4)),
    ({"kind": "relu_network", "depth": 2}, (3,), IMAGE),
    *(
        ({"kind": kind, "transform": transform, "hidden": [6]}, IMAGE, IMAGE)
        for kind in ("coupling", "conv_coupling")
        for transform in ("affine", "spline")
    ),
    *(
        ({"kind": "autoregressive", "transform": transform, "hidden": [6]}, (size,), (1, 1, size))
        for transform in ("affine", "spline", "sigmoidal")
        for size in (1, 4)
    ),
    ({"kind": "autoregressive", "passes": 2, "hidden": [6]}, IMAGE, IMAGE),
    ({"kind": "actnorm"}, IMAGE, IMAGE),
    ({"kind": "mix"}, IMAGE, IMAGE),
    ({"kind": "mix"}, (4,), (1, 2, 2)),
    ({"kind": "rotation", "rank": 3}, IMAGE, IMAGE),
    ({"kind": "squeeze"}, (4, 2, 3), (1, 4, 6)),
    ({"kind": "reshape"}, (24,), IMAGE),
]


def single(description, shape_in, shape_out):
    layers = [{"kind": "reshape", "shape": shape_in}, description]
    return Architecture(latent_dim=torch.Size(shape_in).numel(), density=[], manifold=layers), shape_out


STACKS = {" ".join(map(str, [*layer[0].values(), layer[1]])): single(*layer) for layer in LAYERS} | {
    f"{name} {shape}": (preset(shape, 4), shape)
    for name, preset in PRESETS.items()
    for shape in [(1, 8, 8), (3, 5, 6), (1, 48, 44)]
}


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.slow) if "(1, 48, 44)" in name else name for name in STACKS]
)
def prior(request):
    prior = Prior(*STACKS[request.param]).double()
    with torch.no_grad():
        prior.flow.manifold.initialise(torch.randn(64, *prior.image_shape).double())
        prior.flow.offset.normal_()
        prior.flow.scale.fill_(1.7)
    deep = len(prior.architecture.manifold) > 2 or prior.architecture.density
    return perturbed(prior, 0.02 if deep else 0.2).requires_grad_(False)


def latents(prior):
    return torch.randn(3, prior.flow.latent_dim).double()


def tied(prior):
    """A separate encoder is only trained to invert G, so the contract is that of the layers beneath it."""
    prior.flow.encoder = None
    return prior.flow


def test_every_kind_of_layer_is_under_contract():
    kinds = {spec.model_fields["kind"].default for spec in get_args(get_args(LayerSpec)[0])}
    assert kinds == {description["kind"] for description, _, _ in LAYERS}


def test_the_pseudo_inverse_is_a_left_inverse(prior):
    flow, z = tied(prior), latents(prior)
    torch.testing.assert_close(flow.pseudo_inverse(flow(z)), z, atol=1e-9, rtol=0)


def test_the_projection_is_idempotent(prior):
    flow, x = tied(prior), torch.randn(3, *prior.image_shape).double()
    torch.testing.assert_close(flow.project(flow.project(x)), flow.project(x), atol=1e-9, rtol=0)
    torch.testing.assert_close(flow(flow.pseudo_inverse(x)), flow.project(x), atol=1e-9, rtol=0)


def gram_log_volume(function, x):
    """From the Jacobian by autograd, one column at a time."""
    columns = torch.stack(
        [torch.autograd.functional.jvp(function, x, v.view_as(x))[1].flatten() for v in torch.eye(x.numel()).to(x)]
    )
    return (columns @ columns.T).logdet() / 2


def leaves(layer):
    return [leaf for part in layer for leaf in leaves(part)] if isinstance(layer, Chain) else [layer]


def test_log_volumes_agree_with_autograd(prior):
    flow, z = tied(prior), latents(prior)[:1]
    log_normal = torch.distributions.Normal(0, 1).log_prob(z).sum()
    torch.testing.assert_close(flow.log_prob(flow(z), "exact")[0], log_normal - gram_log_volume(flow, z))

    x, total = z, flow.latent_dim * flow.scale.log().mean()
    for layer in leaves(flow.density) + leaves(flow.manifold):
        x = x.reshape(1, *layer.shape_in)
        y, log_volume = layer.push(x)
        torch.testing.assert_close(y, layer(x))
        torch.testing.assert_close(layer.pull(y)[1], log_volume)
        # The largest layers are of kinds that the small stacks check too.
        if x.numel() < 200:
            matrix = jacobian(layer, x, vectorize=True).reshape(y.numel(), -1)
            torch.testing.assert_close(log_volume[0], (matrix.T @ matrix).logdet() / 2)
        x, total = y, total + log_volume[0]
    torch.testing.assert_close(flow.log_prob(flow(z))[0], log_normal - total)


def test_saving_and_loading_changes_nothing(prior, tmp_path):
    injflow.save_prior(prior, tmp_path / "prior.h5")
    loaded, z = injflow.load_prior(tmp_path / "prior.h5").flow, latents(prior)
    assert torch.equal(loaded(z), prior.flow(z))
    assert torch.equal(loaded.log_prob(loaded(z)), prior.flow.log_prob(loaded(z)))


@pytest.mark.parametrize("name", [name for name in STACKS if name.startswith(("zero_pad", "linear", "conv1x1"))])
def test_a_linear_layers_pseudo_inverse_is_least_squares(name):
    layer = perturbed(Prior(*STACKS[name]).flow.manifold, 1.0)
    zero, y = torch.zeros(1, *layer.shape_in).double(), torch.randn(1, *layer.shape_out).double()
    matrix = jacobian(layer, zero).reshape(y.numel(), -1)
    torch.testing.assert_close(layer.pseudo_inverse(y)[0], matrix.pinverse() @ (y - layer(zero)).flatten())


def test_an_input_of_the_wrong_width_is_not_folded_into_the_batch():
    with pytest.raises(RuntimeError, match="shape"):
        injflow.layers.InjectiveReLU(3)(torch.randn(2, 6))


def test_a_relu_network_starts_near_pca():
    data = torch.randn(500, 2) @ torch.randn(2, 12) + 0.01 * torch.randn(500, 12)
    network = InjectiveReLUNetwork((2,), (12,), depth=2).requires_grad_(False)
    network.initialise(data)
    assert (network(network.pseudo_inverse(data)) - data).norm(dim=1).median() < 0.05


@pytest.mark.slow
def test_the_series_converges_to_the_exact_value():
    flow = perturbed(Prior(*STACKS["default (1, 8, 8)"]), 0.05).flow
    code = torch.randn(4).double()
    exact, complete = exact_log_volume(flow.decode, code), 2 * torch.eye(4).double()
    errors = [float(series_log_volume(flow.decode, code, terms, complete) - exact) for terms in (2, 10, 50, 500)]
    assert errors[0] > 0.05 and errors[0] > errors[1] > errors[2] and abs(errors[3]) < 1e-9

    x = flow(code[None])
    few, many = (
        torch.cat([flow.log_prob(x, "series", terms=60, probes=probes) for _ in range(4)]) - flow.log_prob(x, "exact")
        for probes in (1, 1000)
    )
    assert many.abs().max() < 0.05 and many.norm() < few.norm()
