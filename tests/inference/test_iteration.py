"""The estimate's steps, and the self-check that shares the first of them."""

from dataclasses import replace

import pytest
import torch
from batches import scans_of

import injflow
from injflow.core import progress
from injflow.core.architecture import Constants
from injflow.core.settings import ReconstructSettings
from injflow.inference.grid import held_back
from injflow.inference.grid.checked import Checked, model_for
from injflow.inference.grid.estimate import Iteration, plug_and_play
from injflow.inference.preparation import Preparation
from injflow.inference.work import checked_steps
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.fourier import Fourier


@pytest.fixture(scope="module")
def builtin():
    return injflow.load_prior().for_inference()


def prepared(kind):
    return next(Preparation(scans_of(kind, 1), torch.ones(()))())


def test_the_trend_keeps_the_fixed_point_and_reaches_it_sooner(monkeypatch):
    """With a denoiser that only scales, each frequency has its own closed form."""
    prior, kept = injflow.load_prior(), 0.99
    monkeypatch.setattr(prior, "soft_project", lambda image, *others: kept * image)
    weights = torch.full((1, 1, 16, 16), 0.1)
    operator = Fourier(weights, (16, 16))
    truth, noise = torch.randn(1, 1, 16, 16, dtype=torch.cfloat), torch.tensor([1e-6])
    data = operator.forward(truth)
    model = LinearModel(operator=operator, data=data, weights=weights, noise=noise, shape=(1, 16, 16), real=False)
    measured = 0.01 / (0.01 + prior.ridge(torch.tensor(0.003)))
    fixed_point = kept * measured / (1 - kept * (1 - measured)) * truth
    errors = []
    for constants in Constants(), Constants(trend=0):
        prior.architecture = prior.architecture.model_copy(update={"constants": constants})
        errors.append((plug_and_play(prior, model, 24).image - fixed_point).norm() / fixed_point.norm())
    assert errors[0] < 0.7 * errors[1] < 0.2


@pytest.mark.parametrize("kind", ["raw", "given", "ct"])
def test_held_back_measurements_reach_the_final_estimate_and_nothing_of_the_check(builtin, kind):
    scans = prepared(kind)
    model, held = model_for(builtin, scans), held_back.choose(scans)
    found = []
    for data in model.data, model.data * (1 + held):
        iteration = Iteration(builtin, replace(model, data=data), raw=scans.coils is not None)
        early = iteration.without(held)
        found.append((early.image, early.noise, early.model.gram(early.image), iteration.finished(4).image))
    *unseen, final = zip(*found, strict=True)
    assert held.any() and all(torch.equal(*pair) for pair in unseen)
    assert (final[0] - final[1]).norm() > 0.01 * final[0].norm()


@pytest.mark.slow
def test_the_self_check_adds_only_two_steps_and_hardly_changes_the_estimate(builtin):
    scans, reports = prepared("raw"), []
    with progress.listening(reports.append), progress.piece(range(1)):
        checked = Checked.of(builtin, scans, ReconstructSettings())
    assert reports[-1].done == 26 + held_back.DRAWS
    plain = Checked.of(builtin, scans, ReconstructSettings(self_check=False)).estimate
    with_check, without = (scans.display(each.model, each.image).centre for each in (checked.estimate, plain))
    assert (with_check - without).norm() < 0.03 * without.norm()


@pytest.mark.parametrize(("steps", "self_check"), [(1, True), (7, True), (7, False), (50, True)])
def test_the_steps_are_those_that_were_expected(builtin, steps, self_check):
    settings, reports = ReconstructSettings(steps=steps, self_check=self_check), []
    with progress.listening(reports.append), progress.piece(range(1)):
        Checked.of(builtin, prepared("mask"), settings)
    assert reports[-1].done == checked_steps(settings)
