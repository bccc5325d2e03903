"""The spread of the prior of any size, against the true errors of its estimates."""

import math
from functools import partial

import pytest
import torch
from helpers import measure, rms

import injflow
from injflow.model.grid.network import LevelNetwork
from injflow.phantoms import phantoms
from injflow.training.grid.phases import plan
from injflow.training.grid.problems import Mixture, random_problem
from injflow.training.grid.run import examples_of
from injflow.training.schedule import Schedule


def heads(count, seed):
    return torch.from_numpy(phantoms(count, 32, seed=seed))[:, None] / 255


def train_spread(prior, steps):
    """Run that phase alone, on real images under MRI, and return the fall in its held-out loss."""
    mixture = Mixture(varied=0, real=1, mri=1, any_pose=True)
    source, others = (partial(random_problem, examples_of(heads(12, seed)), mixture, prior.device) for seed in (0, 1))
    _, spread = plan(prior, source, [others(), others()], rate=0, steps=[0, steps])
    report = Schedule(1, 0, None, None).run(prior, [spread])["phases"]["spread"]
    return report["first_loss"] - report["best_loss"]


def errors_and_stds(prior):
    """Of unseen images, with no held-back lines to correct the spread."""
    truth = heads(6, seed=2)
    y, physics, noise_std = measure(truth, "mri", accelerate=3)
    result = injflow.reconstruct(y, physics, prior, noise_std=noise_std, draws=16, self_check=False, svi_steps=1)
    return (result.mean - truth).abs().flatten(), result.std.flatten()


@pytest.mark.parametrize("factor", [1 / 4, 4], ids=["too narrow", "too wide"])
def test_a_spread_of_the_wrong_size_is_brought_towards_the_errors(factor):
    prior = injflow.load_prior()
    for head in prior.spread.heads:
        head.bias += math.log(factor)

    def suits_the_errors():
        """The ratio starts at about 0.4 or 4."""
        errors, stds = errors_and_stds(prior)
        return 0.55 < rms(stds) / rms(errors) < 1.8

    assert not suits_the_errors()
    assert train_spread(prior, steps=50) > 0.04 and suits_the_errors()


def test_the_builtin_spread_follows_the_errors_better_than_an_untrained_one():
    trained, untrained = injflow.load_prior(), injflow.load_prior()
    untrained.spread = LevelNetwork(untrained.architecture.spread_widths).requires_grad_(False)
    learned, flat = (torch.stack(errors_and_stds(prior)).corrcoef()[0, 1] for prior in (trained, untrained))
    assert learned > flat + 0.06
