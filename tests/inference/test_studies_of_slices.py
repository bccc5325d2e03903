"""The fixed-size prior on a study whose slices have their own masks, coil maps, noise and gain."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import rms
from study import some, study

import injflow
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size import setup
from injflow.inference.fixed_size.stand_ins import stand_in
from injflow.inference.reconstruct import reconstruct
from injflow.physics.specs import Mri
from injflow.physics.specs.mask import Mask
from injflow.physics.specs.mri import sampled_lines

QUICK = ReconstructSettings(draws=8, rounds=2, projection_steps=5, svi_steps=5)


@pytest.mark.slow
@pytest.mark.parametrize(("which", "known_gain"), [("prior", False), ("large_prior", True)])
def test_a_slice_is_the_same_alone_and_the_study_is_tried_out_once(which, known_gain, request, monkeypatch):
    prior, tried, try_out = request.getfixturevalue(which), [], setup.held_out_statistics
    monkeypatch.setattr(setup, "held_out_statistics", lambda *given: tried.append(given) or try_out(*given))
    scans = study(3, prior.image_shape[-1], known_gain)
    together = reconstruct(copy.deepcopy(prior), scans, QUICK)
    # An unknown gain spreads the noise, which may then fall on both sides of a step.
    assert len(tried) <= (1 if known_gain else 2)
    alone = reconstruct(copy.deepcopy(prior), some(scans, slice(2, 3)), QUICK)
    for name in ("mean", "std", "draws", "projection", "naive", "ood_score", "misfit"):
        assert rms(getattr(together, name)[2:3] - getattr(alone, name)) < 2e-3, name


def test_a_scans_anomaly_score_does_not_depend_on_how_much_its_neighbour_measures(prior):
    shape, rng = prior.image_shape, np.random.default_rng(0)
    masks = np.stack([rng.random(shape[1:]) < share for share in (0.8, 0.2)])
    y = torch.rand(2, *shape) * torch.from_numpy(masks)[:, None]

    def score(count):
        physics = Mask(shape, masks[:count]).physics()
        result = injflow.reconstruct(y[:count], physics, prior, noise_std=0.02, draws=2, svi_steps=1, device="cpu")
        return float(result.ood_score[0])

    assert score(2) == pytest.approx(score(1), rel=1e-2)


@pytest.mark.slow
def test_parts_in_threads_share_one_try_out_and_change_nothing(prior, monkeypatch):
    scans, tried, try_out = study(4, 16), [], setup.held_out_statistics
    whole = reconstruct(prior, scans, QUICK)
    monkeypatch.setattr(setup, "held_out_statistics", lambda *given: tried.append(given) or try_out(*given))
    monkeypatch.setattr(setup, "_MAX_IMAGES_AT_ONCE", 2)
    torch.set_num_threads(2)
    try:
        parts = reconstruct(copy.deepcopy(prior), scans, QUICK)
    finally:
        torch.set_num_threads(1)
    assert len(tried) == 1 and rms(parts.draws - whole.draws) < 2e-3


@pytest.mark.slow
def test_a_stand_in_gives_nearly_the_statistics_of_each_slices_own_operator(large_prior):
    own = setup.setup_for(large_prior)
    (stack,) = own.operators(study(2, 46))
    with torch.no_grad():
        for single in stack.singles:
            exact, typical = (own.statistics(each, True) for each in (single, *single.stand_ins))
            assert typical.threshold == pytest.approx(exact.threshold, rel=0.15)
            assert typical.narrowing == pytest.approx(exact.narrowing, rel=0.03)


def test_only_a_mask_of_a_known_family_has_a_stand_in():
    rng, shape = np.random.default_rng(0), (1, 64, 64)

    def typical(kind, mask):
        return stand_in(kind(shape, np.broadcast_to(mask, shape))).array

    first, second, sparser = (sampled_lines(64, acceleration, rng) for acceleration in (4, 4, 8))
    assert (first != second).any() and (typical(Mri, first) == typical(Mri, second)).all()
    assert (typical(Mri, first[:, None]) == typical(Mri, first).T).all()
    assert typical(Mri, sparser).mean() == 1 / 8
    speckled, hole = rng.random((2, 64, 64)) < 0.5, np.pad(np.zeros((20, 20), bool), 22, constant_values=True)
    assert (typical(Mask, speckled[0]) == typical(Mask, speckled[1])).all()
    for kind, mask in ((Mri, np.arange(64) % 4 == 0), (Mri, speckled[0]), (Mask, hole)):
        assert (typical(kind, mask) == mask).all()


@pytest.mark.slow
def test_an_accelerator_does_no_more_operations_or_transfers_for_more_scans_or_draws(large_prior, tmp_path):
    injflow.save_prior(large_prior, tmp_path / "prior.h5")
    script = Path(__file__).with_name("study.py")
    done = subprocess.run([sys.executable, script, tmp_path / "prior.h5"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    counts = json.loads(done.stdout)
    for name in ("alone", "guided"):
        one, two, sixteen = (counts[f"{name} {count} 8 1"] for count in (1, 2, 16))
        assert sixteen == two == counts[f"{name} 2 24 1"], counts
        # One scan takes its operator's own shortcuts.
        assert 100 < sixteen["operations"] < 1.5 * one["operations"] and 0 < sixteen["transfers"] <= one["transfers"]
    longer, short = counts["alone 2 8 3"], counts["alone 2 8 1"]
    assert longer["operations"] > short["operations"] and longer["transfers"] == short["transfers"]
