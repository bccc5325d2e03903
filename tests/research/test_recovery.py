from itertools import pairwise

import pytest
import torch
from torch import nn

from injflow.core.errors import InputError
from injflow.research.recovery import recover_weights


def network(*sizes, seed=0, bias=True, activation=nn.ReLU):
    torch.manual_seed(seed)
    layers = [module for a, b in pairwise(sizes) for module in (nn.Linear(a, b, bias=bias), activation())]
    return nn.Sequential(*layers[:-1]).double().requires_grad_(False)


def recover(f, n):
    """The copy, after checking its outputs and its claim. The lambda hides everything but the call."""
    copy = recover_weights(lambda x: f(x), n).requires_grad_(False)
    x = torch.randn(50_000, n, dtype=torch.float64)
    assert (copy(x) - f(x)).abs().max() < 1e-5
    assert copy.report.agrees
    return copy


def said(copy, words):
    return any(words in sentence for sentence in copy.report.unidentified)


def rows(linear):
    bias = torch.zeros_like(linear.weight[:, 0]) if linear.bias is None else linear.bias
    return torch.column_stack([linear.weight, bias])


def assert_same_weights(copy, f):
    """Undo the permutation and the positive scaling layer by layer, and compare every weight and bias."""
    found, true = [rows(layer) for layer in copy.layers[::2]], [rows(layer) for layer in f[::2]]
    assert [matrix.shape for matrix in found] == [matrix.shape for matrix in true]
    for depth in range(len(true) - 1):
        order = (true[depth] @ nn.functional.normalize(found[depth]).T).argmax(dim=1)
        assert len(order.unique()) == len(order)
        scale = true[depth].norm(dim=1) / found[depth][order].norm(dim=1)
        torch.testing.assert_close(scale[:, None] * found[depth][order], true[depth], atol=1e-6, rtol=0)
        found[depth + 1][:, :-1] = found[depth + 1][:, order] / scale
    torch.testing.assert_close(found[-1], true[-1], atol=1e-6, rtol=0)


def centred(*sizes, seed=0):
    """A network whose second-layer neurons are each on for half of all inputs, so that all of them can be read."""
    f = network(*sizes, seed=seed)
    f[2].weight -= f[2].weight.mean(dim=1, keepdim=True)
    f[2].bias -= f[:3](torch.randn(1000, sizes[0], dtype=torch.float64)).median(dim=0).values
    return f


def injective_layer(n, seed=0):
    """ReLU([B; −DB] x), without a bias."""
    f = network(n, 2 * n, 1, seed=seed, bias=False)[:2]
    f[0].weight[n:] = -(0.5 + torch.rand(n, 1, dtype=torch.float64)) * f[0].weight[:n]
    return f


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", [(1, 4, 1), (2, 5, 1), (4, 16, 8), (10, 20, 3)])
def test_one_hidden_layer_gives_the_true_weights(sizes, seed):
    f = network(*sizes, seed=seed)
    copy = recover(f, sizes[0])
    assert copy.report.widths == sizes[1:-1]
    assert_same_weights(copy, f)


@pytest.mark.parametrize("sizes", [(3, 7, 15, 20), (5, 6, 4, 1), (8, 6, 5, 3)])
def test_two_hidden_layers_give_the_true_weights(sizes):
    f = centred(*sizes)
    copy = recover(f, sizes[0])
    assert copy.report.widths == sizes[1:-1]
    assert_same_weights(copy, f)


@pytest.mark.parametrize("seed", range(20))
def test_default_initialisation_gives_the_outputs_and_the_first_layer(seed):
    f = network(3, 7, 15, 20, seed=seed)
    copy = recover(f, 3)
    assert copy.report.widths[0] == 7
    found, true = (nn.functional.normalize(rows(layer)) for layer in (copy.layers[0], f[0]))
    assert (true[:, None] - found).norm(dim=2).min(dim=1).values.max() < 1e-7


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("sizes", "bias"), [((3, 7, 15, 1), True), ((2, 4, 3, 1), True), ((3, 7, 15, 20), False)])
def test_other_networks_with_two_hidden_layers_agree(sizes, bias, seed):
    recover(network(*sizes, seed=seed, bias=bias), sizes[0])


def test_one_input_hides_the_depth():
    assert said(recover(network(1, 6, 6, 2), 1), "depth of f is unknown")


def test_opposite_neurons_are_told_apart():
    f = nn.Sequential(*injective_layer(4), *network(8, 5))
    copy = recover(f, 4)
    assert_same_weights(copy, f)
    assert not said(copy, "side on which")


@pytest.mark.parametrize("rest", [(), (6, 8, 10)])
def test_injective_layer_alone_and_before_another(rest):
    assert recover(nn.Sequential(*injective_layer(3), *network(*rest)), 3).report.widths[0] == 6


def test_a_plane_far_from_the_origin_is_found():
    f = network(3, 6, 4)
    f[0].bias[0] = -50 * f[0].weight[0].norm()
    assert_same_weights(recover(f, 3), f)


def test_neurons_that_never_switch_are_reported_and_not_counted():
    f = centred(3, 7, 6, 12)
    f[2].weight[0], f[2].bias[0] = f[2].weight[0].abs(), 1.0
    f[2].weight[1], f[2].bias[1] = -f[2].weight[1].abs(), -1.0
    copy = recover(f, 3)
    assert copy.report.widths == (7, 4)
    assert said(copy, "linear term of rank 1 passes through the second layer")


def test_a_neuron_that_is_on_only_in_a_small_pocket_is_found():
    f = centred(2, 3, 4, 6)
    # Three planes with a small triangle behind them all, where the first neuron of the next layer is on.
    f[0].weight[:] = torch.tensor([[1.0, 0.1], [-0.6, 0.9], [-0.5, -0.8]])
    peak = torch.tensor([[3.0, -3.0]], dtype=torch.float64)
    f[0].bias[:] = -0.005 - f[0].weight @ peak[0]
    f[2].weight[0], f[2].bias[0] = torch.tensor([-1.0, -1.3, -0.8]), 0.01
    assert (recover(f, 2)(peak) - f(peak)).abs().max() < 1e-7


@pytest.mark.parametrize("scale", [1e-9, 1e4])
def test_the_units_of_the_outputs_do_not_matter(scale):
    f = centred(3, 7, 15, 20)
    assert recover(lambda x: scale * f(x), 3).report.widths == (7, 15)


@pytest.mark.parametrize("f", [network(3, 2), lambda x: 0 * x, lambda x: 0 * x + 2])
def test_an_affine_function_has_no_hidden_layer(f):
    assert recover(f, 3).report.widths == ()


@pytest.mark.parametrize(
    "f",
    [
        network(3, 7, 4, activation=nn.Tanh),
        network(3, 7, 7, 7, 4),
        lambda x: 1e-9 * x.tanh(),
        lambda x: x.exp(),
        lambda x: x.floor(),
        lambda x: x.relu() ** 2,
        lambda x: x.relu() + 1e-3 * torch.randn_like(x),
    ],
    ids=["tanh", "three hidden layers", "tiny", "exp", "steps", "partly smooth", "noisy"],
)
def test_other_functions_are_reported_as_not_copied(f):
    copy = recover_weights(f, 3)
    assert not copy.report.agrees
    assert said(copy, "does not agree")
    x = torch.randn(1000, 3, dtype=torch.float64)
    assert copy.report.error > 0.1 * (copy(x) - f(x)).abs().max()


def test_a_copy_that_is_close_but_not_exact_is_not_called_a_success():
    f = network(2, 5, 1)
    copy = recover_weights(lambda x: f(x) + 1e-6 * (x[:, :1] - 2).relu().tanh(), 2)
    assert not copy.report.agrees


@pytest.mark.parametrize(
    ("f", "n", "cause"),
    [
        (lambda x: x.sum(dim=1), 3, "shape"),
        (lambda x: x[:1], 3, "shape"),
        (lambda x: x[:, :0], 3, "shape"),
        (lambda x: x[:, : 1 + (len(x) > 1000)], 3, "changed shape"),
        (lambda x: x.log(), 3, "NaN"),
        (lambda x: torch.where(x.abs() > 20, torch.nan, x), 3, "NaN"),
        (lambda x: x / 0, 3, "infinity"),
        (lambda x: x.float(), 3, "float32"),
        (lambda x: x.numpy(), 3, "not a tensor"),
        (None, 3, "cannot be called"),
        (torch.relu, 0, "n is 0"),
        (torch.relu, 2.5, "n is 2.5"),
    ],
)
def test_a_bad_black_box_is_refused_with_the_cause(f, n, cause):
    with pytest.raises(InputError, match=cause):
        recover_weights(f, n)


def test_the_seed_fixes_the_result_and_the_global_state_is_untouched():
    f = network(3, 5, 4, 6)
    state = torch.get_rng_state()
    first, again, other = (recover_weights(f, 3, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(first.state_dict(), again.state_dict(), atol=0, rtol=0)
    assert (first.queries, first.report) == (again.queries, again.report)
    assert first.queries != other.queries


def test_every_query_is_counted_and_the_black_box_may_overwrite_its_input():
    f, sizes = network(2, 5, 1), []

    def black_box(x):
        assert x.dtype == torch.float64 and not x.requires_grad
        sizes.append(len(x))
        y = f(x)
        x.zero_()
        return y

    copy = recover_weights(black_box, 2)
    assert copy.queries == sum(sizes)
    assert_same_weights(copy.requires_grad_(False), f)
