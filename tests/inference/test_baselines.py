"""The methods that need no prior."""

import numpy as np
import pytest
import torch

from injflow.core.settings import ReconstructSettings, SimulateSettings
from injflow.evaluation.scores import psnr
from injflow.inference.methods import sense
from injflow.inference.reconstruct import reconstruct
from injflow.phantoms import phantoms
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.simulation import simulate

TRUTH = (phantoms(1, 48, seed=3)[:, None] / 255).astype(np.float32)


def solved(scans, method):
    return reconstruct(None, scans, ReconstructSettings(method=method))


@pytest.mark.parametrize(
    "flags", [{"operator": "mri", "coils": 4, "accelerate": 3}, {"operator": "ct", "angles": 16}], ids=["mri", "ct"]
)
def test_each_baseline_is_better_than_the_simpler_one(flags):
    scans = simulate(TRUTH, SimulateSettings(**flags, seed=1))
    results = [solved(scans, method) for method in ("naive", "sense", "tv")]
    naive, ridge, tv = (psnr(result.mean.numpy(), TRUTH) for result in results)
    assert naive + 1 < ridge < tv - 2
    assert [result.estimator for result in results] == [("naive",), ("sense",), ("tv",)]
    assert results[2].converged and results[2].verdict == ("check",) and results[2].draws is None


def test_sense_recovers_a_complex_image_in_the_scanners_units(monkeypatch):
    monkeypatch.setattr(sense, "_RIDGES", (1e-3,))
    phase = np.linspace(-2, 2, 48, dtype=np.float32)
    image = np.concatenate([TRUTH * np.cos(phase), TRUTH * np.sin(phase)], 1)
    scans = simulate(image, SimulateSettings(operator="mri", coils=8, accelerate=1.1, noise_std=0))
    result = solved(ScanBatch(1e-9 * scans.y, GaussianNoise(np.array(0.0)), scans.operator, None), "sense")
    np.testing.assert_allclose(1e9 * result.mean, TRUTH, atol=0.002)
    assert (result.phase - torch.from_numpy(phase))[torch.from_numpy(TRUTH) > 0.3].abs().max() < 0.03


def test_the_weight_of_total_variation_follows_the_noise():
    for noise, gain in ((0.02, 2), (0.2, 5)):
        scans = simulate(TRUTH, SimulateSettings(operator="mask", fraction=1, noise_std=noise))
        assert psnr(solved(scans, "tv").mean.numpy(), TRUTH) > psnr(scans.y, TRUTH) + gain
