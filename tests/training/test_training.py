import copy
import time

import numpy as np
import pytest
import torch
from helpers import QUICK, TRAIN, arrays, assert_same_arrays, measure
from hypothesis import given
from hypothesis import strategies as st

import injflow
import injflow.jobs.checkpoints
from injflow.core.arrays import hard_bounds
from injflow.core.settings import SimulateSettings
from injflow.inference.fixed_size.setup import Setup
from injflow.phantoms import phantoms
from injflow.physics.simulation import simulate
from injflow.training.data import validation_mask
from injflow.training.loop import Objective, PhaseState, fit

BRIEF = {"latent_dim": 4, "steps": {"manifold": 10, "density": 10, "residual": 30}, "device": "cpu"}


def test_each_phase_improves_on_held_out_images(prior):
    """The best loss includes the first, so only a clear fall tells of learning."""
    gains = {name: phase["first_loss"] - phase["best_loss"] for name, phase in prior.report["phases"].items()}
    assert gains["manifold"] > 0.1 and gains["density"] > 0.015 and gains["residual"] > 0.8


def test_the_manifold_starts_as_pca_and_ends_better(images, unseen, prior):
    start = injflow.train(images, latent_dim=12, steps={"manifold": 0, "density": 0, "residual": 0})
    rows = images[~validation_mask(len(images), None, 0.1, 0)].reshape(-1, 256) / 255
    axes = np.linalg.svd(rows - rows.mean(0), full_matrices=False)[2][:12]
    expected = (unseen.flatten(1).numpy() - rows.mean(0)) @ axes.T @ axes + rows.mean(0)
    np.testing.assert_allclose(start.flow.project(unseen).flatten(1), expected, atol=2e-3)
    assert (prior.flow.project(unseen) - unseen).norm() < (start.flow.project(unseen) - unseen).norm()


@pytest.mark.parametrize("shape", [(1, 9, 13), (3, 8, 6), (1, 48, 50)])
def test_any_shape_and_units_train_and_reconstruct(shape):
    images = -1000 + 50 * torch.randn(40, 1, 1, 1) + 5 * torch.randn(40, *shape)
    prior = injflow.train(images, **BRIEF)
    y, physics, sigma = measure(images[:2], "mask", noise_std=1.0)
    result = injflow.reconstruct(y, physics, prior, noise_std=sigma, **QUICK)
    assert result.mean.shape == (2, *shape)
    assert (result.mean - images[:2]).std() < 6


def test_a_constant_channel_and_a_black_border_give_no_nan(images):
    bordered = torch.nn.functional.pad(torch.from_numpy(images[:64, None]) / 255, (2, 2, 2, 2))
    stack = torch.cat([bordered, torch.full_like(bordered, 0.3), torch.zeros_like(bordered)], 1)
    prior = injflow.train(stack, **BRIEF)
    y, physics, sigma = measure(stack[:2], "matrix")
    result = injflow.reconstruct(y, physics, prior, noise_std=sigma, **QUICK)
    assert all(values.isfinite().all() for values in result.tensors().values())
    assert (result.mean[:, 1:] - stack[:2, 1:]).abs().mean() < 0.005


@given(st.lists(st.integers(0, 9), min_size=4, max_size=60), st.integers(0, 5))
def test_no_subject_is_on_both_sides(subjects, seed):
    subjects = np.array(subjects)
    held_out = validation_mask(len(subjects), subjects, 0.1, seed)
    assert held_out.any() and not held_out.all()
    assert len(set(subjects)) == 1 or not set(subjects[held_out]) & set(subjects[~held_out])


def test_bounds_follow_the_values_not_their_type(images):
    eight_bit = images / 255
    assert hard_bounds(eight_bit) == (0, 1)
    assert hard_bounds(eight_bit * 0.77) == (0, np.inf)
    assert hard_bounds(eight_bit - 0.1) == (-np.inf, np.inf)


def test_a_prior_stores_no_image_and_no_code_unless_asked(images):
    given = torch.from_numpy(images[:64, None]) / 255
    for asked in ({}, {"keep_training_codes": True}):
        prior = injflow.train(given, **asked, **BRIEF)
        codes, held_out = prior.flow.encode(prior.flow.standardise(given)), prior.flow.to_units(prior.held_out)
        assert ((prior.codes[:, None] - codes).norm(dim=2).amin(1) < 1e-4).tolist() == [bool(asked)] * 58
        assert ((held_out[:, None] - given).flatten(2).abs().amax(2).amin(1) < 0.05).tolist() == [bool(asked)] * 6


def test_principal_axes_that_amount_to_the_images_are_refused_unless_asked(images):
    settings = BRIEF | {"latent_dim": 8}
    with pytest.raises(injflow.InputError, match="8 principal axes of 9 training images"):
        injflow.train(images[:10], **settings)
    assert injflow.train(images[:10], keep_training_codes=True, **settings).flow.latent_dim == 8


def test_samples_stand_in_for_the_validation_images(large_prior):
    """Too low a threshold would flag ordinary scans, and too high a one would miss strange ones."""
    real = copy.deepcopy(large_prior)
    unseen = torch.from_numpy(phantoms(300, 46, seed=0)[validation_mask(300, None, 0.1, 0)])[:, None] / 255
    real.held_out.copy_(real.flow.standardise(unseen))
    scans = simulate(unseen[:1].numpy(), SimulateSettings(operator="mri"))
    sampled, expected = (
        setup.statistics(next(setup.operators(scans)).singles[0], False) for setup in map(Setup, (large_prior, real))
    )
    assert 0.9 < sampled.threshold / expected.threshold < 1.6


def test_a_phase_ends_on_its_best_weights_and_stops_once_it_overfits():
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(module.weight)
    objective = Objective(module, lambda _: -module.weight.sum(), lambda: abs(module.weight.item() - 1), 1, 1, 0.01)
    state = PhaseState()
    list(fit(objective, state, "seed", steps=2000, deadline=0))
    assert module.weight.item() == pytest.approx(1, abs=0.15)
    assert state.step < 1000


def test_a_phase_that_is_recovering_from_its_highest_rate_goes_on():
    losses = -5.83, -5.83, -5.1, -3.5, -2.5, -2.2, -2.9, -4.3, -5.4, -5.6
    assert not PhaseState(36, 0.9, [(4 * check, loss) for check, loss in enumerate(losses)]).stalled
    # In a long run, the first check is still at a rate near zero.
    falling = [(0, -7.0), (40, -7.0), *((500 * check, -6.8 - check / 100) for check in range(1, 11))]
    assert not PhaseState(5000, 0.25, falling).stalled


def test_the_budget_is_shared_between_the_phases(images, monkeypatch):
    """On a clock that ticks once each time that it is read, so the machine's speed plays no part."""
    ticks = iter(range(10**6))
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: next(ticks))
        report = injflow.train(images, latent_dim=4, minutes=4).report
    assert 230 <= report["seconds"] <= 250
    assert all(phase["steps"] >= 5 for phase in report["phases"].values())


def interrupt_at(checkpoint, run, monkeypatch, line):
    written, write = [], injflow.jobs.checkpoints.write_checkpoint

    def write_then_stop(*arguments):
        write(*arguments)
        written.append(1)
        if len(written) == checkpoint:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(injflow.jobs.checkpoints, "write_checkpoint", write_then_stop)
        patch.setattr(injflow.jobs.checkpoints, "_SHARE_OF_TIME", np.inf)
        run(line, status=130)


@pytest.mark.parametrize(("checkpoint", "phase"), [(3, "manifold"), (15, "density"), (27, "residual")])
def test_a_resumed_run_equals_an_unbroken_one(run, workspace, monkeypatch, checkpoint, phase):
    (workspace / "train.toml").write_text("latent_dim = 4\nsteps = {manifold = 24, density = 24, residual = 24}")
    run(TRAIN + "whole.h5")
    interrupt_at(checkpoint, run, monkeypatch, TRAIN + "broken.h5")
    assert not (workspace / "broken.h5").exists()
    assert not [name for name in arrays("broken.h5.checkpoint") if name.endswith(("codes", "held_out"))]
    assert "checkpoint" in run("inspect broken.h5.checkpoint").out
    assert f"Resuming the {phase} phase" in run(TRAIN + "broken.h5").out
    assert_same_arrays("whole.h5", "broken.h5")
    assert not (workspace / "broken.h5.checkpoint").exists()


def test_a_checkpoint_from_other_images_is_not_resumed(run, images, monkeypatch):
    interrupt_at(3, run, monkeypatch, TRAIN + "broken.h5")
    np.save("images.npy", images[100:200])
    assert "other images" in run(TRAIN + "broken.h5").err
    run(TRAIN + "whole.h5")
    assert_same_arrays("whole.h5", "broken.h5")
