"""Theorem 2 against brute force, and each place where the paper is wrong as printed."""

import itertools
import math

import pytest
import torch
from helpers import perturbed
from hypothesis import example, given
from hypothesis import strategies as st
from torch.autograd.functional import jacobian

import injflow
from injflow.core.architecture import Architecture
from injflow.layers.relu import InjectiveReLUConv
from injflow.model.prior import Prior
from injflow.model.volume import exact_log_volume, series_log_volume

VALUES = st.sampled_from([-2.0, -0.5, 0.0, 0.5, 1.0]) | st.floats(-3, 3)


def relu_layer(n, seed=0):
    torch.manual_seed(seed)
    return perturbed(injflow.layers.InjectiveReLU(n), 0.5).requires_grad_(False)


@given(st.lists(VALUES, min_size=4, max_size=4), st.integers(0, 5))
@example([-1.0, -0.3, -2.0, -0.2], 0)
@example([1.0, -1.0, 1.0, -1.0], 1)
@example([0.7, 0.6, 0.6, 0.7], 2)
def test_no_brute_force_search_beats_the_relu_projection(values, seed):
    layer, y = relu_layer(2, seed), torch.tensor([values]).double()
    ours = layer.pseudo_inverse(y)
    axis = torch.linspace(-1, 1, 301).double()
    grid = torch.cartesian_prod(axis, axis)
    candidates = torch.cat([20 * grid, 3 * grid, ours + 0.01 * grid])
    assert (layer(ours) - y).norm() <= (layer(candidates) - y).norm(dim=1).min() + 1e-12


def test_no_orthant_holds_a_nearer_point_in_more_dimensions():
    """On each orthant of h = Bx the layer is linear, and the best h is found one coordinate at a time."""
    layer, y = relu_layer(5), torch.randn(200, 10).double()
    mix, fold = layer
    slopes = fold.log_diagonal.exp()
    assert (slopes - 1).abs().max() > 0.3
    best = torch.full((200,), torch.inf).double()
    for signs in itertools.product([True, False], repeat=5):
        h = torch.where(torch.tensor(signs), y[:, :5].clamp(min=0), (-y[:, 5:] / slopes).clamp(max=0))
        best = best.minimum((layer(mix.pseudo_inverse(h)) - y).norm(dim=1))
    torch.testing.assert_close((layer(layer.pseudo_inverse(y)) - y).norm(dim=1), best)


def test_no_descent_improves_on_the_convolutional_relu_projection():
    layer, y = perturbed(InjectiveReLUConv((1, 3, 3), kernel=3), 0.5), torch.randn(1, 2, 3, 3).double()
    x = torch.randn(32, 1, 3, 3).double().requires_grad_()
    optimiser = torch.optim.Adam([x], 0.05)
    for _ in range(150):
        optimiser.zero_grad()
        (errors := (layer(x) - y).flatten(1).norm(dim=1)).sum().backward()
        optimiser.step()
    assert (layer(layer.pseudo_inverse(y)) - y).norm() <= errors.min() + 1e-12


def test_the_layer_is_the_relu_of_the_papers_matrix():
    layer, x = relu_layer(3), torch.randn(20, 3).double()
    mix, fold = layer
    b = mix(torch.eye(3).double()).T
    torch.testing.assert_close(layer(x), (x @ torch.cat([b, -fold.log_diagonal.exp()[:, None] * b]).T).relu())


def test_theorem_2_as_printed_misses_where_both_entries_are_negative():
    layer, y = injflow.layers.InjectiveReLU(1), torch.tensor([[-1.0, -2.0]])
    printed = y[:, :1]  # The larger entry is the first, so Eq. 17 takes it.
    assert layer.pseudo_inverse(y) == 0
    assert (layer(printed) - y).norm() > (layer(layer.pseudo_inverse(y)) - y).norm() + 0.9


def test_the_volume_is_finite_on_the_kink():
    layer = relu_layer(3)
    x = layer.pseudo_inverse(-torch.ones(1, 6).double())
    torch.testing.assert_close(exact_log_volume(layer, x[0]), layer.push(x)[1][0])
    assert layer.push(x)[1].isfinite()


def padded_then_scaled(first, second):
    """z ↦ (first·z, 0), by zero padding and then diag(first, second)."""
    layers = [{"kind": "zero_pad"}, {"kind": "actnorm"}]
    flow = Prior(Architecture(latent_dim=1, density=[], manifold=layers), (2, 1, 1)).flow.requires_grad_(False)
    flow.manifold.layers[1].log_scale.copy_(torch.tensor([first, second]).log().view(2, 1, 1))
    return flow


def test_lemma_8_integrates_to_one_only_with_the_volumes_subtracted():
    flow, z = padded_then_scaled(3.0, 1.0), torch.linspace(-6, 6, 2001)[:, None]
    x = flow(z)
    assert torch.trapezoid(flow.log_prob(x).exp(), x[:, 0, 0, 0]) == pytest.approx(1, abs=1e-4)
    printed = flow.log_prob(x) + 2 * flow.manifold.push(z)[1]
    assert torch.trapezoid(printed.exp(), x[:, 0, 0, 0]) == pytest.approx(9, abs=1e-3)


@pytest.mark.parametrize("s", [0.2, 5.0])
def test_lemma_8_is_no_bound(s):
    flow = padded_then_scaled(1.0, s)
    x = flow(torch.randn(3, 1))
    torch.testing.assert_close(flow.log_prob(x, "exact") - flow.log_prob(x), torch.full((3,), math.log(s)))


def test_eq_63_needs_one_over_k_inside_and_the_input_dimension():
    layer, x = relu_layer(3), torch.randn(3).double()
    matrix = jacobian(lambda v: layer(v[None])[0], x)
    eigenvalues = torch.linalg.eigvalsh(matrix.T @ matrix)
    exact = eigenvalues.log().sum() / 2
    torch.testing.assert_close(series_log_volume(layer, x, 2000, 3**0.5 * torch.eye(3).double()), exact)
    beta, terms = 0.9 / eigenvalues.max(), torch.arange(1, 2001)[:, None]
    outside = -(((1 - beta * eigenvalues) ** terms).sum() / len(terms) + 3 * beta.log()) / 2
    assert abs(outside - exact) > 0.3
