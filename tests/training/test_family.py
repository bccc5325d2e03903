"""Presets, stacks described in TOML, the order of training, the rival methods, and judging a prior."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import RECONSTRUCT, TRAIN, arrays, measure

import injflow
from injflow.core.architecture import Architecture
from injflow.core.settings import TrainSettings
from injflow.evaluation import flow_fit
from injflow.evaluation.scores import psnr
from injflow.inference.methods import dpi
from injflow.model.presets import PRESETS
from injflow.model.prior import Prior
from injflow.training.run import train_prior

EXAMPLE = Path(__file__).parents[2] / "data" / "stack.toml"
THREE_BLOCKS = {
    "latent_dim": 4,
    "density": [{"kind": "coupling", "hidden": [8]}, {"kind": "actnorm"}],
    "manifold": [
        layer
        for shape in ([12], [40], None)
        for layer in ({"kind": "linear", "shape": shape}, {"kind": "coupling", "hidden": [16], "repeat": 2})
    ],
}


@pytest.mark.parametrize("arch", PRESETS)
def test_every_preset_trains_and_reconstructs(run, arch):
    run(TRAIN + f"prior.h5 --arch {arch}")
    for method in ("full", "csgm"):
        run(RECONSTRUCT + f"result.h5 --method {method}")
        scores = json.loads(run("inspect result.h5 --json").out)["scores"]
        assert scores["psnr"] > scores["naive_psnr"] + 5, method


def test_the_separate_encoder_nearly_inverts_the_flow(images):
    flow = injflow.train(images, arch="meflow", latent_dim=6, steps={"manifold": 60, "density": 0, "residual": 0}).flow
    z = torch.randn(50, 6)
    assert 1e-4 < (flow.pseudo_inverse(flow(z)) - z).std() < 0.2


def test_the_example_stack_trains(run, images):
    np.save("images.npy", images)
    Path("train.toml").write_text("steps = {manifold = 3, density = 3, residual = 3}\n" + EXAMPLE.read_text())
    assert "block 3 done" in run(TRAIN + "prior.h5 --size 28").out


@pytest.mark.parametrize(
    ("layers", "fault"),
    [
        (
            '{kind = "linear", shape = [20]}, {kind = "linear", shape = [10]}',
            "layer 2 (linear) does not fit: it would shrink",
        ),
        ('{kind = "relu"}, {kind = "conv_coupling"}', "layer 2 (conv_coupling) does not fit: it needs an image"),
        ('{kind = "linear", shape = [2, 8, 8]}, {kind = "squeeze"}', "layer 2 (squeeze)"),
        ('{kind = "actnorm"}, {kind = "relu"}', "layer 2 (relu) gives 8, but it must end at 1×16×16"),
        ('{kind = "linear"}, {kind = "relu"}, {kind = "mix"}', "layer 2 (relu) gives 512"),
        ('{kind = "linear", shape = [1, 8, 32]}', "layer 1 (linear) gives 1×8×32"),
        ('{kind = "linear", shape = [100000000000]}', "layer 1 (linear)"),
        ('{kind = "relu_network", depth = 7}', "layer 1 (relu_network)"),
        ('{kind = "linear"}, {kind = "attention"}', "manifold.2"),
    ],
)
def test_a_stack_that_does_not_fit_is_refused_with_the_layer_named(run, layers, fault):
    Path("train.toml").write_text(f"[architecture]\nlatent_dim = 4\ndensity = []\nmanifold = [{layers}]")
    message = run(TRAIN + "new.h5", status=2).err
    assert "train.toml" in message and fault in message


def changed_in_each_phase(images, order):
    """The layers whose weights move while each phase runs."""

    steps = {"manifold": 12, "density": 12, "residual": 0}
    settings, seen = TrainSettings(architecture=THREE_BLOCKS, order=order, steps=steps), {}

    def note(run):
        seen.setdefault(run.phase, []).append({name: value.clone() for name, value in run.weights.items()})

    prior = train_prior(torch.from_numpy(images[:, None]) / 255, None, settings, torch.device("cpu"), save=note)
    moved = [{name for name in first if not first[name].equal(last[name])} for first, *_, last in seen.values()]
    layers = [{int(n.split(".")[3]) if "manifold" in n else "T0" for n in names} for names in moved]
    return dict(zip(prior.report["phases"], layers, strict=False))


def test_reverse_training_fits_one_block_at_a_time_from_the_last(images):
    expected = {"block 3": {6, 7, 8}, "block 2": {3, 4, 5}, "block 1": {0, 1, 2}, "density": {"T0"}}
    assert list(changed_in_each_phase(images, "reverse").items()) == list(expected.items())


def test_joint_training_fits_them_all_at_once(images):
    assert changed_in_each_phase(images, "joint") == {"flow": {*range(9), "T0"}}


def test_csgm_finds_a_point_of_the_range(prior):
    truth = prior.flow(0.7 * torch.randn(3, prior.flow.latent_dim))
    y, physics, sigma = measure(truth, "matrix", fraction=0.5, noise_std=0.001)
    found, stopped = (
        injflow.reconstruct(y, physics, prior, noise_std=sigma, method="csgm", csgm_steps=steps) for steps in (200, 2)
    )
    assert (found.mean - prior.clip(truth)).std() < 0.01 and found.draws is None
    assert found.converged.all() and not stopped.converged.any()


def test_dpi_needs_no_prior(run):
    run("simulate unseen.npy --operator mask --fraction 0.5 --count 1 --out scan.h5")
    run("reconstruct scan.h5 --method dpi --out result.h5")
    found = arrays("result.h5")
    assert psnr(found["summary/mean"], found["x_true"]) > psnr(found["reconstruction/naive"], found["x_true"]) + 3
    std, measured = found["summary/std"][0, 0], arrays("scan.h5")["operator/mask"] > 0
    assert std[~measured].mean() > 2 * std[measured].mean()


def test_dpi_matches_the_closed_form_under_a_gaussian_prior(monkeypatch):
    monkeypatch.setattr(dpi, "log_prior", lambda images, shape: -images.square().sum(1) / 2)
    y, physics, sigma = measure(torch.rand(1, 1, 4, 4), "mask", hole=2, noise_std=0.1)
    result = injflow.reconstruct(y, physics, noise_std=sigma, method="dpi", draws=2000)
    unit = (result.draws[0, 0].square().sum() / (-2 * result.log_prior[0, 0])).sqrt()
    variance = 1 / (torch.from_numpy(physics.spec.measured) / sigma**2 + 1 / unit**2)
    assert ((result.mean - variance * y / sigma**2) / variance.sqrt()).abs().max() < 0.15
    torch.testing.assert_close(result.std, variance.sqrt(), rtol=0.15, atol=0)


def test_wasserstein_is_the_best_of_all_matchings():
    first, second = torch.randn(2, 6, 3)
    costs = ((first - second[list(order)]).square().sum(1).mean() for order in itertools.permutations(range(6)))
    assert flow_fit.wasserstein(first, second) == pytest.approx(float(min(costs).sqrt()), rel=1e-5)


def test_the_gap_estimates_are_the_orthogonal_and_the_oblique_distance():
    """The range is the line along (1, 1), and the layer-wise projection moves points along (0, 1)."""
    layers = [{"kind": "zero_pad", "shape": [2]}, {"kind": "mix"}]
    flow = Prior(Architecture(latent_dim=1, density=[], manifold=layers), (1, 1, 2)).flow.requires_grad_(False)
    flow.manifold.layers[1].layer.triangles[1, 0] = 2**0.5
    gap = flow_fit.embedding_gap(flow, torch.tensor([[0.0, 1.0], [1.0, 1.5], [2.0, 2.0]]).view(3, 1, 1, 2))
    assert (gap.below, gap.above) == pytest.approx((0.5**0.5, 1), abs=1e-3)


def test_evaluate_tells_a_good_prior_from_a_poor_one(run, images, monkeypatch):
    monkeypatch.setattr(flow_fit, "_REFINING_STEPS", 10)
    np.save("held_out.npy", images[300:500])
    np.save("images.npy", 255 - images[:100])
    run(TRAIN + "poor.h5")
    assert "trained on" in run("evaluate poor.h5 images.npy").err
    assert "estimate_from_below" in run("evaluate poor.h5 held_out.npy").out
    run("evaluate prior.h5 held_out.npy --out good")
    good, poor = (json.loads(Path(name, "evaluation.json").read_text()) for name in ("good", "poor_evaluation"))
    assert good["projection_psnr"] > poor["projection_psnr"] + 5
    assert 0 < 5 * good["embedding_gap"]["estimate_from_above"] < poor["embedding_gap"]["estimate_from_below"]
    assert good["wasserstein_2"]["samples_to_images"] < 1.2 * good["wasserstein_2"]["between_halves"]
    assert poor["wasserstein_2"]["samples_to_images"] > 3 * poor["wasserstein_2"]["between_halves"]
    assert Path("good/evaluation.png").stat().st_size > 5000
    assert "1×8×8" in run("evaluate prior.h5 held_out.npy --size 8", status=2).err
