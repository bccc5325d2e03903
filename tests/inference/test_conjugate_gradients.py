import pytest
import torch

from injflow.core.conjugate_gradients import SmallProgress, SmallResidual, conjugate_gradients

RULES = {
    "residual": lambda: SmallResidual(1e-20),
    "progress": lambda: SmallProgress(1e-20),
    "progress apart": lambda: SmallProgress(1e-20, apart=True),
}


@pytest.fixture
def system():
    factor = torch.randn(30, 30, dtype=torch.float64)
    return factor @ factor.T + torch.logspace(0, 2, 30).diag(), torch.randn(3, 30, dtype=torch.float64)


@pytest.mark.parametrize("preconditioned", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_the_solution_is_that_of_a_dense_solve(system, rule, preconditioned):
    matrix, rhs = system
    rhs[2] = 0
    given, preconditioner = rhs.clone(), 1 / matrix.diagonal() if preconditioned else None
    solution = conjugate_gradients(lambda x: x @ matrix, given, RULES[rule](), 200, preconditioner)
    assert solution.converged and torch.equal(given, rhs)
    torch.testing.assert_close(solution.value, torch.linalg.solve(matrix, rhs.T).T, atol=1e-9, rtol=0)


@pytest.mark.parametrize("rule", RULES)
def test_too_few_steps_or_a_nan_are_not_called_converged(system, rule):
    matrix, rhs = system
    assert not conjugate_gradients(lambda x: x @ matrix, rhs, RULES[rule](), 8).converged
    rhs[0, 0] = torch.nan
    assert not conjugate_gradients(lambda x: x @ matrix, rhs, RULES[rule](), 200).converged
