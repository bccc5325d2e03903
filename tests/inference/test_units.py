"""No score, bound or prior depends on the units of the images."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import QUICK, measure

import injflow
from injflow.evaluation.scores import score
from injflow.io.storage.result import read_result

V1 = Path(__file__).parents[1] / "formats" / "v1"


@pytest.mark.parametrize("unit", [1e-25, 1e-3, 1e25])
def test_scores_are_the_same_in_any_units(unit):
    result = read_result(V1 / "result.h5")
    maps = {name: unit * values for name, values in result.maps.items()}
    plain, scaled = score(result), score(replace(result, maps=maps, truth=unit * result.truth))
    assert (scaled["psnr"], scaled["coverage"]) == (plain["psnr"], plain["coverage"])
    assert scaled["psnr_peak"] == pytest.approx(unit * result.truth.max(), rel=1e-3, abs=0)


@pytest.mark.slow
def test_a_prior_trains_loads_and_reconstructs_alike_in_extreme_units(images, unseen, tmp_path):
    y, physics, noise = measure(unseen[:1], "mri", coils=2)
    steps, means = {"manifold": 2, "density": 2, "residual": 2}, []
    for unit in (2.0**-83, 2.0, 2.0**83):
        trained = injflow.train(torch.from_numpy(images[:40]) / 255 * unit, latent_dim=4, steps=steps, device="cpu")
        injflow.save_prior(trained, tmp_path / "prior.h5")
        prior = injflow.load_prior(tmp_path / "prior.h5")
        means.append(
            injflow.reconstruct(unit * y, physics, prior, noise_std=unit * noise, rounds=1, **QUICK).mean / unit
        )
    for mean in means[::2]:
        assert (mean - means[1]).square().mean().sqrt() < 0.02


def test_a_scan_of_unknown_gain_is_not_clipped_to_the_priors_ceiling(prior, unseen):
    image = unseen[:1].clone()
    image[..., 7:9, 7:9] = 2.5
    y, physics, noise = measure(image, "mask", fraction=1.0)
    result = injflow.reconstruct(300 * y, physics, prior, noise_std=300 * noise, gain="unknown", **QUICK)
    assert prior.bounds[1] == 1
    assert (result.gain * result.mean[..., 7:9, 7:9]).mean() == pytest.approx(750, rel=0.1)
    assert (result.upper >= result.mean).all() and result.lower.min() >= 0
