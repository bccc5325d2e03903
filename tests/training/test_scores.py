"""The score that the spread is trained by, and the noise of the scans that it is trained on."""

import math

import pytest
import torch
from scipy import stats

from injflow.phantoms import phantoms
from injflow.training.grid.problems import Mixture, random_problem
from injflow.training.grid.scenes import Example
from injflow.training.grid.scores import crps


@pytest.mark.parametrize("error", [0.0, 0.7, -5.0])
def test_one_draw_estimates_the_gaussians_crps_without_bias(error):
    std, z = 2.0, error / 2.0
    exact = std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / math.sqrt(math.pi))
    assert float(crps(std * torch.randn(200_000), torch.tensor(error)).mean()) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("kind", [{"real": 1, "ct": 1}, {"real": 0, "shots": 1}, {"real": 0, "shots": 0}])
def test_a_simulated_scan_fits_its_truth_to_about_the_noise_level_that_it_is_told(kind):
    examples = [Example(torch.from_numpy(head).float()) for head in phantoms(4, 24, seed=0)]
    mixture, ratios = Mixture(varied=0.5, mri=0, any_pose=True, **kind), []
    for _ in range(8):
        problem = random_problem(examples, mixture, torch.device("cpu"))
        ratios += (problem.model.residual_std(problem.truth) / problem.model.noise).tolist()
    assert 0.75 < torch.tensor(ratios).median() < 1.3 and 0.15 < torch.tensor(ratios).log().std() < 0.6
