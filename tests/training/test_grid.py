"""Training, fine-tuning, adapting, calibrating and evaluating the prior of any size."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import arrays, coverage, measure, rms
from PIL import Image

import injflow
from injflow.core.settings import TrainSettings
from injflow.io.importers.coils import to_kspace
from injflow.model.fingerprint import fingerprint
from injflow.phantoms import phantoms
from injflow.physics.specs.coils import ring_of_coils
from injflow.training.choice import with_start

STEPS = "steps = {manifold = 2, residual = 2, density = 2}\nminutes = 0.1\n"
QUICK = "draws = 8\nsteps = 6\nself_check = false\nsvi_steps = 2\n"


@pytest.fixture
def here(run):
    Path("steps.toml").write_text(STEPS)
    Path("grid.toml").write_text(QUICK)
    np.save("heads.npy", phantoms(24, 32, seed=0))
    return run


def save_raw_scans(count):
    Path("raw").mkdir()
    for index, head in enumerate(phantoms(count, 32, seed=1)):
        real, imaginary = np.random.default_rng(index).normal(0, 2, (2, 2, 32, 32))
        np.save(f"raw/{index}.npy", to_kspace(head * ring_of_coils(2, (32, 32))) + real + 1j * imaginary)


def test_which_kind_of_prior_a_set_gets():
    def start(shape, **settings):
        chosen = with_start(TrainSettings(**settings), shape)
        return chosen.start or ("nothing" if chosen.names_grid else "fixed")

    assert [start(shape) for shape in ((1, 32, 64), (1, 33, 64), (3, 32, 32), None)] == ["fixed", *["builtin"] * 3]
    large = 1, 64, 64
    assert start(large, arch="fixed") == start(large, latent_dim=4) == "fixed"
    assert (start(large, arch="grid"), start((1, 8, 8), start="mine.h5")) == ("nothing", "mine.h5")


def test_many_aligned_images_give_a_prior_of_any_size_that_holds_none_of_them(here):
    heads = phantoms(300, 48, seed=0)
    np.save("heads.npy", heads)
    Path("heads.npy").chmod(0o600)
    here("train heads.npy --minutes 0.001 --out own.h5")
    for prior in (injflow.load_prior("own.h5"), injflow.train(heads, minutes=0.001)):
        assert prior.kind == "grid" and prior.report["settings"]["start"] == "builtin" and prior.report["fine_tuned"]
        assert prior.state_dict().keys() == injflow.load_prior().state_dict().keys()
    assert Path("own.h5").stat().st_mode & 0o077 == 0


def test_training_from_nothing_learns_and_keeps_the_flows_interface():
    images = phantoms(20, 24, seed=0)
    prior = injflow.train(images, arch="grid", minutes=1, steps={"manifold": 40, "residual": 3, "density": 40})
    gains = {name: phase["first_loss"] - phase["best_loss"] for name, phase in prior.report["phases"].items()}
    assert gains["projection"] > 0.1 and gains["density"] > 0.1
    z = torch.randn(2, prior.flow.latent_dim)
    assert prior.image_shape == (1, 24, 24) and prior.flow.log_prob(prior.flow(z)).isfinite().all()
    torch.testing.assert_close(prior.flow.pseudo_inverse(prior.flow(z)), z, atol=1e-3, rtol=0)


def test_fine_tuning_lowers_the_error_on_images_that_it_never_saw():
    """They are striped, since the built-in prior has little left to learn of plain objects."""
    stripes = 0.75 + 0.25 * np.cos(np.arange(32) * 2 * np.pi / 3)
    truth = torch.from_numpy(phantoms(6, 32, seed=1) * stripes).float()[:, None] / 255
    y, physics, noise_std = measure(truth, "mri", accelerate=3)
    steps = {"manifold": 80, "residual": 0, "density": 0}
    tuned = injflow.train(phantoms(24, 32, seed=0) * stripes / 255, start="builtin", minutes=1, steps=steps)
    before, after = (
        rms(injflow.reconstruct(y, physics, prior, noise_std=noise_std, draws=2, self_check=False).mean - truth)
        for prior in (injflow.load_prior(), tuned)
    )
    assert after < 0.96 * before


def test_a_folder_of_mixed_sizes_is_fine_tuned_on_and_evaluated_as_it_is(here):
    Path("mixed").mkdir()
    for index, head in enumerate(phantoms(6, 40, seed=0)):
        Image.fromarray(head[: 33 + index]).save(f"mixed/{index}.png")
    here("train mixed --from builtin --config steps.toml --out own.h5")
    report = injflow.load_prior("own.h5").report
    assert report["fine_tuned"] and "IXI" in report["credit"]
    assert report["training_images"] + report["validation_images"] == 6
    assert "any size" in here("inspect own.h5").out and "any size" in here("inspect builtin").out
    here("evaluate own.h5 mixed")
    figures = json.loads(Path("own_evaluation/evaluation.json").read_text())
    assert figures["reconstruction"]["psnr"] > figures["projection_psnr"] + 2


def test_full_raw_scans_are_fine_tuned_on_and_others_are_refused(here):
    save_raw_scans(4)
    assert "on 3 images" in here("train raw --from builtin --config steps.toml --out own.h5").out
    assert "one size" in here("train raw --from prior.h5 --out own.h5", 2).err
    np.save("raw/1.npy", np.load("raw/1.npy") * ((np.arange(32) % 3 == 0) | (abs(np.arange(32) - 16) < 4)))
    assert "1.npy: this scan is undersampled" in here("train raw --out own.h5", 2).err


def test_a_guide_is_made_for_one_protocol_and_leaves_the_prior_alone(tmp_path):
    images, prior = torch.from_numpy(phantoms(12, 32, seed=0))[:, None] / 255, injflow.load_prior()
    before, (y, physics, noise_std) = fingerprint(prior), measure(images, "mask")
    injflow.save_guide(
        injflow.adapt(images, physics, prior, noise_std=noise_std, steps=40, minutes=0.1), tmp_path / "g"
    )
    guide, quick = injflow.load_guide(tmp_path / "g"), {"noise_std": noise_std, "draws": 2, "self_check": False}
    guided, alone = (injflow.reconstruct(y, physics, guide=model, **quick) for model in (guide, None))
    assert rms(guided.mean - images) < 0.95 * rms(alone.mean - images) and set(guided.estimator) == {"guided grid"}
    assert fingerprint(prior) == before and isinstance(guide, injflow.Guide)
    with pytest.raises(injflow.InputError, match="another operator"):
        injflow.reconstruct(*measure(images[:1], "mask", hole=4)[:2], guide=guide, **quick)


def test_a_calibration_certifies_pixels_and_regions_for_its_own_settings(here):
    here("simulate heads.npy --operator mri --count 2 --out like.h5")
    here("calibrate heads.npy --like like.h5 --config grid.toml --level 0.8 --out cal.h5")
    calibration = injflow.load_calibration("cal.h5")
    regions = calibration.report["regions"]["coverage_after"]
    assert len(regions) == 4 and 0.8 < min(regions.values()) < 0.87
    line = "reconstruct like.h5 --calibration cal.h5 --config grid.toml --level 0.8 --out result.h5"
    here(line)
    assert injflow.load_result("result.h5").region_factor == pytest.approx(calibration.region_factor)
    assert "draws = 8, not 2" in here(f"{line} --draws 2", 2).err


def test_full_raw_scans_are_thinned_to_calibrate_on(here):
    save_raw_scans(9)
    Path("raw/0.npy").rename("new.npy")
    here("import new.npy --accelerate 2 --out like.h5")
    here("calibrate raw --like like.h5 --config grid.toml --level 0.8 --out cal.h5")
    here("reconstruct like.h5 --calibration cal.h5 --config grid.toml --level 0.8 --out result.h5")
    found = arrays("result.h5")
    held = coverage(found["summary/lower"], found["summary/upper"], found["x_true"], found["x_true"] > 20)
    assert 0.8 < held < 0.91
