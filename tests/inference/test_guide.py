import copy
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import RECONSTRUCT, arrays, assert_same_arrays, measure, rewrite

import injflow
from injflow.core.architecture import ActNormSpec, Architecture, LinearSpec, UnrolledSpec
from injflow.core.settings import ReconstructSettings
from injflow.jobs import checkpoints
from injflow.training import adaptation

ADAPT = "adapt images.npy --prior prior.h5 --like scan.h5 --config adapt.toml --out "


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(adaptation, "_COMPARED_PIXELS", 0)
    monkeypatch.setattr(
        adaptation, "ReconstructSettings", lambda: ReconstructSettings(draws=16, projection_steps=5, svi_steps=4)
    )
    monkeypatch.setattr(adaptation, "unrolled_for", lambda *given: UnrolledSpec(stages=2, width=16))


def test_a_guide_for_gaussian_images_approaches_the_closed_form():
    shape, places = (1, 4, 4), torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0))
    axes = 0.5 * torch.randn(16, 2)
    covariance = axes @ axes.T + 0.4 * (-torch.cdist(places, places) / 3).exp()
    images = (torch.randn(20_001, 16) @ torch.linalg.cholesky(covariance).T).view(-1, *shape)
    architecture = Architecture(latent_dim=2, density=[ActNormSpec()], manifold=[LinearSpec()], residual_width=2)
    # With an untrained residual the prior is wrong, so the guide has something to learn.
    prior = injflow.train(images[1:], architecture=architecture, steps={"manifold": 0, "density": 0, "residual": 0})
    y, physics, sigma = measure(images[:16], "matrix", fraction=0.4, noise_std=0.2)
    gain = (
        covariance
        @ physics.operator(torch.zeros(())).matrix.T
        @ (
            physics.operator(torch.zeros(())).matrix @ covariance @ physics.operator(torch.zeros(())).matrix.T
            + 0.04 * torch.eye(6)
        ).inverse()
    )
    mean, expected = y @ gain.T, covariance - gain @ physics.operator(torch.zeros(())).matrix @ covariance

    def errors(steps):
        guide = injflow.adapt(images[16:], physics, prior, noise_std=sigma, steps=steps)
        result = injflow.reconstruct(y, physics, prior, guide=guide, noise_std=sigma, draws=1000)
        spread = (result.draws - result.mean[:, None]).flatten(0, 1).flatten(1).T.cov()
        std = expected.diagonal().sqrt()
        gaps = (result.mean.flatten(1) - mean) / std, result.std.flatten(1) / std - 1
        return *(float(gap.square().mean().sqrt()) for gap in gaps), float((spread - expected).norm() / expected.norm())

    before, after = errors(0), errors(200)
    assert max(after) < 0.2, (before, after)
    assert all(late < 0.7 * early for early, late in zip(before, after, strict=True)), (before, after)


@pytest.fixture(scope="module")
def saved():
    return {}


@pytest.fixture
def adapted(run, saved):
    Path("adapt.toml").write_text("steps = 12")
    if not saved:
        saved["outcome"] = run(ADAPT + "guide.h5")
        saved["guide"] = Path("guide.h5").read_bytes()
    Path("guide.h5").write_bytes(saved["guide"])
    return saved["outcome"]


def test_a_guided_result_is_laid_out_as_any_other_and_names_its_guide(run, adapted):
    run(RECONSTRUCT + "plain.h5")
    run(RECONSTRUCT + "guided.h5 --guide guide.h5")
    plain, guided = ({name: part.shape for name, part in arrays(path).items()} for path in ("plain.h5", "guided.h5"))
    assert guided == plain | {"diagnostics/elbo": (3, 1), "step": (1,)}
    assert all(np.isfinite(part).all() for part in arrays("guided.h5").values() if part.dtype.kind == "f")
    with h5py.File("guided.h5") as file:
        assert json.loads(file.attrs["provenance"])["inputs"]["guide"]["name"] == "guide.h5"
    stored, flow = arrays("guided.h5"), injflow.load_prior("prior.h5").flow
    log_prob = flow.log_prob(torch.from_numpy(stored["posterior/image"]).flatten(0, 2))
    np.testing.assert_allclose(log_prob, stored["posterior/log_prior"].ravel(), rtol=1e-3, atol=1e-2)


def test_a_guide_that_is_no_better_than_the_prior_says_so(adapted):
    assert "with_guide" in adapted.out and "prior_alone" in adapted.out and "no better" in adapted.err


def test_a_guide_for_something_else_is_refused(run, adapted, prior):
    other = copy.deepcopy(prior)
    other.residual.widening.mul_(2)
    injflow.save_prior(other, "other.h5")
    run("simulate unseen.npy --operator matrix --fraction 0.5 --out more.h5")
    run("simulate unseen.npy --operator matrix --noise-std 0.01 --out quiet.h5")
    for line, cause in {
        "scan.h5 --prior other.h5": "another prior",
        "scan.h5 --prior prior.h5 --method projection": "method full",
        "more.h5 --prior prior.h5": "matrix: 64×256",
        "quiet.h5 --prior prior.h5": "0.75 times the lowest",
    }.items():
        error = run(f"reconstruct {line} --guide guide.h5 --out result.h5", status=2).err
        assert "guide.h5" in error and cause in error
    rewrite("guide.h5", "weights/mean.log_ridges", lambda values: values * np.nan)
    assert "NaN" in run(RECONSTRUCT + "result.h5 --guide guide.h5", status=2).err


def test_a_calibration_holds_only_with_the_guide_that_it_was_made_with(run, adapted):
    models = "--prior prior.h5 --guide guide.h5 --config quick.toml"
    run(f"calibrate unseen.npy {models} --like scan.h5 --level 0.5 --out cal.h5")
    run(RECONSTRUCT + "result.h5 --guide guide.h5 --calibration cal.h5 --level 0.5")
    assert "with a guide" in run(RECONSTRUCT + "result.h5 --calibration cal.h5 --level 0.5", status=2).err


def test_a_guide_covers_every_mask_of_its_file_and_no_other(prior, images, unseen):
    y, physics, sigma = measure(unseen[:3], "mri", mask_per_image=True)
    guide = injflow.adapt(images[:50], physics, prior, noise_std=sigma, steps=2)
    assert len(guide.protocol.signatures) == 3
    assert injflow.reconstruct(y, physics, prior, guide=guide, noise_std=sigma, draws=2).mean.isfinite().all()
    y, physics, _ = measure(unseen[:3], "mri", mask_per_image=True, seed=1)
    with pytest.raises(injflow.InputError, match="another operator"):
        injflow.reconstruct(y, physics, prior, guide=guide, noise_std=sigma)


def test_an_interrupted_adaptation_ends_as_an_unbroken_one(run, adapted, monkeypatch):
    write = checkpoints.write_checkpoint

    def write_then_stop(*given):
        write(*given)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpoints, "write_checkpoint", write_then_stop)
        run(ADAPT + "resumed.h5")
    assert "Resuming the mean phase" in run(ADAPT + "resumed.h5").out
    assert_same_arrays("guide.h5", "resumed.h5")
    assert not Path("resumed.h5.checkpoint").exists()
