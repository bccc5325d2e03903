"""When one prior counts as better than another."""

import numpy as np
import pytest
from scipy.stats import ttest_1samp

import injflow
from injflow.core.settings import ReconstructSettings
from injflow.inference.preparation import has_estimated_maps
from injflow.inference.reconstruct import reconstruct
from injflow.phantoms import phantoms
from injflow.training import comparison
from injflow.training.comparison import Comparison, compare

STEADY = np.array([0.9, 1.0, 1.1, 1.0, 0.8])


def of(mri, ct, intervals=0.0):
    gains = np.stack([mri, ct], 1)
    return Comparison(("MRI", "CT"), gains, np.full_like(gains, intervals))


def test_the_least_gain_is_students_one_sided_limit():
    expected = ttest_1samp(1.5 * STEADY, 0, alternative="greater").confidence_interval(0.99).low
    assert of(STEADY, 2 * STEADY).least_gain == pytest.approx(expected)


@pytest.mark.parametrize(
    ("found", "objection"),
    [
        (of(STEADY[:2] * 0 + 1, STEADY[:2] * 0 + 1), "may be chance"),
        (of(STEADY / 20, STEADY / 20), "slight"),
        (of(-STEADY / 2, 5 * STEADY), "0.48 dB worse on MRI"),
        (of(STEADY, STEADY, intervals=-1), "error bars"),
        (of(STEADY, STEADY * np.nan), "not finite"),
    ],
)
def test_a_gain_must_be_sure_and_cost_nothing(found, objection):
    assert objection in found.objection and of(STEADY, STEADY).objection is None


def test_an_equal_prior_is_seldom_promoted_by_chance():
    gains = np.random.default_rng(0).normal(0, 1, (2000, 2, 5))
    assert np.mean([of(*pair).objection is None for pair in gains]) < 0.01


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_priors_of_any_size_meet_the_same_raw_scans(monkeypatch, channels):
    seen = []

    def noting(prior, scans, settings):
        seen.append(scans.y.shape[2] if has_estimated_maps(scans) else None)
        return reconstruct(prior, scans, ReconstructSettings(draws=2, steps=2, svi_steps=1, self_check=False))

    monkeypatch.setattr(comparison, "reconstruct", noting)
    prior = injflow.load_prior()
    found = compare(prior, prior, [1000 * phantoms(channels, 48, seed=0).astype(np.float32)])
    assert not found.psnr.any() and not found.intervals.any()
    assert len(found.scans) == {1: 5, 2: 4, 3: 1}[channels] and (8 in seen) == (channels < 3)
