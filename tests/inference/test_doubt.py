"""The out-of-distribution flag, the fallback for scans far from the prior, and unknown gains."""

import h5py
import numpy as np
import pytest
import torch
from helpers import QUICK, RECONSTRUCT, arrays, measure, rewrite, rms, set_attribute

import injflow
from injflow.inference.fixed_size.held_out import flag_threshold
from injflow.inference.fixed_size.linear import fallback
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.prior import Prior
from injflow.phantoms import phantoms

CHEAP = {"method": "projection", "projection_steps": 0, "device": "cpu"}


def flagged(prior, images, operator):
    y, physics, sigma = measure(images, operator)
    result = injflow.reconstruct(y, physics, prior, noise_std=sigma, **CHEAP)
    assert torch.equal(result.out_of_distribution, result.ood_score > 1)
    return result.out_of_distribution.float().mean()


@pytest.mark.parametrize("operator", ["matrix", "mri", "ct"])
@pytest.mark.parametrize("kept", [True, False], ids=["stored samples", "none stored"])
def test_the_flag_has_few_false_alarms_and_catches_other_images(prior, operator, kept):
    if not kept:
        prior = Prior(prior.architecture, prior.image_shape, len(prior.codes)).requires_grad_(False), prior
        prior[0].load_state_dict(prior[1].state_dict() | {"held_out": prior[0].held_out})
        prior = prior[0]
    like = torch.from_numpy(phantoms(100, 16, seed=2))[:, None] / 255
    assert flagged(prior, like, operator) <= 0.05
    assert flagged(prior, 1 - like[:20], operator) >= 0.9


def test_a_scan_far_from_the_prior_is_not_forced_into_its_outline(large_prior, monkeypatch):
    truth = torch.from_numpy(phantoms(1, 46, seed=1))[:, None].roll((20, 23), (2, 3)) / 255
    y, physics, sigma = measure(truth, "mri", accelerate=3)
    result = injflow.reconstruct(y, physics, large_prior, noise_std=sigma, **QUICK)
    monkeypatch.setattr(fallback, "is_better", lambda *_: False)
    forced = injflow.reconstruct(y, physics, large_prior, noise_std=sigma, **QUICK)
    assert result.ood_score > 3 and result.converged.all()
    assert rms(result.mean - truth) < 0.9 * min(rms(result.naive - truth), rms(forced.mean - truth))


def test_too_low_a_noise_level_is_flagged_but_keeps_the_prior(large_prior, monkeypatch):
    truth = torch.from_numpy(phantoms(2, 46, seed=1))[:, None] / 255
    y, physics, sigma = measure(truth, "mri", noise_std=0.08)
    result = injflow.reconstruct(y, physics, large_prior, noise_std=sigma / 4, **QUICK)
    monkeypatch.setattr(fallback, "is_better", lambda *_: True)
    smooth = injflow.reconstruct(y, physics, large_prior, noise_std=sigma / 4, **QUICK)
    assert (result.ood_score > 3).all()
    assert rms(result.mean - truth) < 0.9 * rms(smooth.mean - truth)


def test_the_fallbacks_perturbations_have_its_precision_as_their_covariance():
    _, physics, _ = measure(torch.zeros(1, 1, 4, 5), "matrix")
    whitened = WhitenedOperator.of(
        physics.operator(torch.zeros(())), torch.tensor(1.0), torch.zeros(1, 4, 5), torch.tensor(1.0)
    )
    weight, basis = torch.rand(1, 1, 4, 5) + 1, torch.eye(20).view(20, 4, 5)
    down, across = (basis.diff(dim=1) * weight[0, :, :-1].sqrt()), (basis.diff(dim=2) * weight[0, :, :, :-1].sqrt())
    rows = torch.cat(
        [down.flatten(1), across.flatten(1), torch.from_numpy(physics.spec.array).T, 0.1 * torch.eye(20)], 1
    )
    torch.testing.assert_close(fallback._precision(whitened, weight, torch.eye(20)), rows @ rows.T)
    torch.testing.assert_close(
        fallback._perturbations(whitened, weight, 0, 50_000).T.cov(), rows @ rows.T, atol=0.2, rtol=0
    )


@pytest.mark.parametrize("operator", ["mri", "ct", "matrix"])
def test_an_unknown_gain_is_found_whatever_the_units(prior, unseen, operator):
    y, physics, sigma = measure(unseen[:8], operator)
    small, large = (
        injflow.reconstruct(gain * y, physics, prior, noise_std=gain * sigma, gain="unknown", **CHEAP).gain / gain
        for gain in (1e-6, 3e4)
    )
    torch.testing.assert_close(small, large, rtol=1e-3, atol=0)
    assert 0.75 < small.median() < 1.3


def test_the_result_file_holds_the_gain_and_the_flag(run):
    truth = arrays("scan.h5")["x_true"]
    with h5py.File("scan.h5") as file:
        sigma = file["y"].attrs["noise_std"]
    rewrite("scan.h5", "y", lambda y: 500 * y)
    set_attribute("scan.h5", "y", "noise_std", 500 * sigma)
    run(RECONSTRUCT + "wrong.h5")
    assert arrays("wrong.h5")["diagnostics/out_of_distribution"].all()
    set_attribute("scan.h5", "operator", "gain", "unknown")
    run(RECONSTRUCT + "result.h5")
    stored = arrays("result.h5")
    estimate = stored["summary/mean"] * stored["diagnostics/gain"][:, None, None, None] / 500
    assert np.linalg.norm(estimate - truth) < 0.5 * np.linalg.norm(truth)
    assert (stored["diagnostics/ood_score"] < 3).all()


def test_a_failed_trial_does_not_switch_the_flag_off():
    scores = torch.tensor([1.0, 1.2, 0.9])
    assert flag_threshold(torch.cat([scores, torch.tensor([torch.inf])])) == flag_threshold(scores) < 2
    assert flag_threshold(torch.full((3,), torch.inf)) < 1e-6
