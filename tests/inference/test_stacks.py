"""Scans with their own operators as one stack, and the exact solves, against dense matrices."""

import numpy as np
import pytest
import torch
from helpers import rms

from injflow.core.settings import SimulateSettings
from injflow.inference.fixed_size.linear import solver
from injflow.inference.fixed_size.lines import COLUMNS, ROWS
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.density import frozen_log_prob
from injflow.model.gaussian import CausalGaussian, neighbourhood
from injflow.physics.specs import OPERATORS, Mri

CPU, SCANS = torch.device("cpu"), 3
NOISE = torch.tensor([0.3, 0.1, 0.5])


def stack_and_matrices(operator):
    """Each scan's matrix comes from a physics of its own, which knows nothing of stacks."""
    shape, pixels = operator.image_shape, np.prod(operator.image_shape)
    noise = NOISE.view(-1, *[1] * len(operator.measurement_shape))
    units = torch.full(shape, 0.2), torch.tensor(0.5)
    stack = WhitenedOperator.of(operator.as_stored(torch.zeros(())), noise, *units, SCANS)
    basis, own = torch.eye(pixels).view(-1, *shape), (operator.take(slice(k, k + 1)).physics() for k in range(SCANS))
    return stack, torch.stack([physics.A(basis).flatten(1).T for physics in own]) * 0.5 / NOISE[:, None, None]


def designed(kind, shape=(1, 8, 8), own=(), **flags):
    rng = np.random.default_rng(0)
    each = [OPERATORS[kind].design(shape, SimulateSettings(operator=kind, **flags), rng) for _ in range(SCANS)]
    parts = each[0].parts()
    if "mask" in own:
        parts["mask"] = np.stack([one.array for one in each])
    if "coil_maps" in own:
        parts["coil_maps"] = torch.randn(SCANS, flags["coils"], *shape[1:], dtype=torch.complex64).numpy()
    return OPERATORS[kind].from_parts(shape, parts)


STACKS = {
    "masks": lambda: designed("mri", own=["mask"], accelerate=2),
    "masks and maps": lambda: designed("mri", own=["mask", "coil_maps"], accelerate=2, coils=3),
    "radial maps": lambda: designed("non_cartesian", own=["coil_maps"], coils=2),
    "pixels": lambda: designed("mask", own=["mask"], fraction=0.5),
    "noise alone": lambda: designed("ct", angles=3),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_is_each_scans_own_matrix(name):
    stack, matrices = stack_and_matrices(STACKS[name]())
    order = torch.tensor([2, 0])
    for operator, dense in [
        (stack, matrices),
        (stack[order], matrices[order]),
        (stack[1:2], matrices[1:2]),
        (WhitenedOperator.stack(stack.singles[::-1]), matrices.flip(0)),
        (stack.mirrored, matrices.unflatten(2, (8, 8)).flip(3).flatten(2)),
    ]:
        x, v = torch.randn(len(dense), 2, 64), torch.randn(len(dense), 2, dense.shape[1])
        for method, rows, expected in [
            (operator.forward, x, x @ dense.mT),
            (operator.adjoint, v, v @ dense),
            (operator.gram, x, x @ dense.mT @ dense),
        ]:
            assert rms(method(rows.flatten(0, 1)) - expected.flatten(0, 1)) < 1e-3 * rms(expected)
        diagonal = dense.square().sum(1)
        assert rms(operator.gram_diagonal - diagonal) < 0.3 * rms(diagonal)
        assert operator.counts.tolist() == (dense.abs().amax(2) > 0).sum(1).tolist()


def transposed(operator):
    return Mri(operator.image_shape, operator.array.swapaxes(1, 2), operator.coil_maps)


SYSTEMS = {
    "columns of k-space": (lambda: designed("mri", (1, 7, 10), ["mask"], accelerate=2), ROWS),
    "complex, with maps": (lambda: designed("mri", (2, 6, 7), ["mask", "coil_maps"], accelerate=2, coils=2), ROWS),
    "rows of k-space": (lambda: transposed(designed("mri", (2, 9, 9), ["mask"], accelerate=2)), COLUMNS),
    "narrow, in colour": (lambda: designed("mask", (3, 9, 3), ["mask"], fraction=0.5), ROWS),
    "dots": (lambda: Mri((1, 8, 8), np.random.default_rng(0).random((SCANS, 8, 8)) < 0.5), None),
    "ct": (lambda: designed("ct", angles=3), None),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_solve_is_the_dense_one_and_takes_no_steps_where_the_lines_are_apart(name):
    make, axis = SYSTEMS[name]
    stack, matrices = stack_and_matrices(make())
    (lags, inside), pixels = neighbourhood(stack.shape), stack.pixels
    residual = CausalGaussian(torch.rand(SCANS, pixels) + 0.3, 0.15 * torch.randn(SCANS, *inside.shape) * inside, lags)
    whitening, rhs = residual[:, None].whiten(torch.eye(pixels).repeat(SCANS, 1, 1)), torch.randn(SCANS, 5, pixels)
    expected = torch.linalg.solve(whitening @ whitening.mT + matrices.mT @ matrices, rhs, left=False).flatten(0, 1)
    # Small enough for a CPU to cut across the rows of a scan.
    vars(stack)["batch_size"] = 2
    found = solver.solve(stack, residual, rhs.flatten(0, 1), 1e-9, 500 if axis is None else 1)
    assert stack.line_axis == axis and found.met.all()
    assert rms(found.value - expected) < 1e-3 * rms(expected)


def test_a_factor_that_fails_is_reported_for_its_own_scan():
    stack, _ = stack_and_matrices(STACKS["masks"]())
    lags, inside = neighbourhood(stack.shape)
    residual = CausalGaussian(torch.ones(SCANS, 64), torch.zeros(SCANS, *inside.shape), lags)
    residual.scale[1, 20] = torch.nan
    found = solver.solve(stack, residual, torch.randn(2 * SCANS, 64), 1e-3, 10)
    assert found.met.tolist() == found.value.isfinite().all(1).tolist() == [True, True, False, False, True, True]


def test_the_frozen_density_and_its_gradient_are_the_flows(prior):
    codes = prior.codes[:6].view(2, 3, -1).clone().requires_grad_()
    found, expected = (log_prob(codes) for log_prob in (frozen_log_prob(prior.flow), prior.flow.code_log_prob))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-5)
    assert frozen_log_prob(prior.flow) != prior.flow.code_log_prob
    weights = torch.randn(2, 3)
    gradients = (torch.autograd.grad(value, codes, weights) for value in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
