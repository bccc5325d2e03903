import deepinv.physics as physics_of
import pytest
import torch
from helpers import QUICK, coverage, measure, rms

import injflow
from injflow.evaluation.scores import psnr
from injflow.physics.specs import OPERATORS


@pytest.fixture(scope="module")
def sensed(unseen):
    return measure(unseen, "matrix")


@pytest.fixture(scope="module")
def result(sensed, prior):
    y, physics, sigma = sensed
    return injflow.reconstruct(y, physics, prior, noise_std=sigma, device="cpu")


def quality(estimate, truth):
    return psnr(estimate.numpy(), truth.numpy())


def test_the_posterior_is_accurate_and_its_intervals_hold(result, unseen):
    assert quality(result.mean, unseen) > quality(result.projection, unseen) + 1 > quality(result.naive, unseen) + 10
    assert coverage(result.lower, result.upper, unseen, unseen > 0.05) == pytest.approx(0.9, abs=0.03)
    assert result.converged.all()
    assert result.misfit.sub(1).abs().max() < 0.15
    assert result.lower.min() == 0 and result.upper.max() <= 1


def test_each_draw_carries_its_latent_and_its_lemma_8_value(result, prior):
    points = prior.flow(result.latent[0])
    torch.testing.assert_close(prior.flow.log_prob(points), result.log_prior[0], atol=0.01, rtol=0)


def test_the_range_posterior_stays_on_the_manifold_and_is_too_sure(sensed, prior, unseen):
    y, physics, sigma = sensed
    confined = injflow.reconstruct(y, physics, prior, noise_std=sigma, method="range", device="cpu")
    torch.testing.assert_close(prior.flow(confined.latent[0]), confined.draws[0], atol=1e-4, rtol=0)
    assert coverage(confined.lower, confined.upper, unseen, unseen > 0.05) < 0.6


def test_the_projection_finds_a_point_of_the_range(prior):
    truth = prior.flow(0.7 * torch.randn(4, prior.flow.latent_dim))
    y, physics, sigma = measure(truth, "matrix", fraction=0.5, noise_std=0.001)
    point = injflow.reconstruct(y, physics, prior, noise_std=sigma, method="projection", device="cpu")
    start = injflow.reconstruct(y, physics, prior, noise_std=sigma, method="projection", projection_steps=0)
    assert rms(point.mean - prior.clip(truth)) < 0.01 < rms(start.mean - prior.clip(truth))
    assert point.converged.all() and not start.converged.all()
    assert torch.equal(point.lower, point.mean) and torch.equal(point.upper, point.mean) and point.draws is None


@pytest.mark.parametrize("operator", OPERATORS)
def test_every_operator_beats_its_naive_reconstruction(prior, unseen, operator):
    y, physics, sigma = measure(unseen[:3], operator)
    result = injflow.reconstruct(y, physics, prior, noise_std=sigma, **QUICK)
    assert quality(result.mean, unseen[:3]) > quality(result.naive, unseen[:3]) + 3


@pytest.mark.parametrize("order", [[7], [11, 3, 7, 0]])
def test_an_image_does_not_depend_on_its_neighbours_or_its_place(sensed, prior, result, order):
    y, physics, sigma = sensed
    other = injflow.reconstruct(y[order], physics, prior, noise_std=sigma, device="cpu")
    for name in ("mean", "std", "projection", "draws"):
        for ours, theirs in zip(getattr(other, name), getattr(result, name)[order], strict=True):
            assert rms(ours - theirs) < 1e-3


def test_the_seed_alone_decides_the_draws_even_after_saving_the_prior(sensed, prior, tmp_path):
    y, physics, sigma = sensed
    injflow.save_prior(prior, tmp_path / "prior.h5")
    state = torch.get_rng_state()
    first, again, other = (
        injflow.reconstruct(y[:2], physics, model, noise_std=sigma, seed=seed, **QUICK)
        for model, seed in [(prior, 1), (injflow.load_prior(tmp_path / "prior.h5"), 1), (prior, 2)]
    )
    for name, values in first.tensors().items():
        assert torch.equal(values, again.tensors()[name]), name
    assert rms(first.draws - other.draws) > 0.01
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("starved", [{"rounds": 1}, {"solver_steps": 3}])
def test_a_fit_cut_short_says_so(sensed, prior, starved):
    y, physics, sigma = sensed
    assert not injflow.reconstruct(y[:2], physics, prior, noise_std=sigma, **QUICK | starved).converged.any()


def test_an_absurd_scan_is_flagged_and_harms_no_other(sensed, prior, result):
    y, physics, sigma = sensed
    mixed = injflow.reconstruct(torch.stack([y[0], 1e6 * y[1]]), physics, prior, noise_std=sigma, device="cpu")
    assert mixed.converged.tolist() == [True, False]
    assert rms(mixed.mean[0] - result.mean[0]) < 1e-3


def test_noiseless_measurements_do_no_worse(prior, unseen, result):
    y, physics, _ = measure(unseen, "matrix", noise_std=0)
    noiseless = injflow.reconstruct(y, physics, prior, device="cpu")
    assert quality(noiseless.mean, unseen) > quality(result.mean, unseen)
    assert noiseless.converged.all()


NOISE = physics_of.GaussianNoise(0.02)
DEEPINV_PHYSICS = {
    "sensing": lambda: physics_of.CompressedSensing(100, (1, 16, 16), rng=torch.Generator(), noise_model=NOISE),
    "blur": lambda: physics_of.Blur(torch.ones(1, 1, 3, 3) / 9, padding="valid", noise_model=NOISE),
    "mri": lambda: physics_of.MRI(mask=(torch.rand(16, 16) < 0.4).float(), noise_model=NOISE),
    "a mask each": lambda: physics_of.Inpainting(
        (1, 16, 16), (torch.rand(2, 1, 16, 16) < 0.5).float(), noise_model=NOISE
    ),
    "complex": lambda: physics_of.LinearPhysics(
        lambda x: torch.fft.fft2(x, norm="ortho"), lambda y: torch.fft.ifft2(y, norm="ortho"), noise_model=NOISE
    ),
}


@pytest.mark.parametrize("name", DEEPINV_PHYSICS)
def test_deepinvs_own_operators_work_with_their_own_noise(prior, unseen, name):
    physics, truth = DEEPINV_PHYSICS[name](), unseen[:2]
    y = physics(torch.cat([truth, 0 * truth], 1) if name == "mri" else truth)
    result = injflow.reconstruct(y, physics, prior, **QUICK)
    assert quality(result.mean, truth) > 24
    assert result.misfit.sub(1).abs().max() < 0.15


def test_bad_arguments_are_refused_with_the_cause(sensed, prior):
    y, physics, _ = sensed
    speckled = physics_of.Denoising(physics_of.GammaNoise())
    for cause, arguments, settings in [
        ("NaN", (y * torch.nan, physics), {}),
        ("B×64", (y[:, :10], physics), {}),
        ("16×16", (y, physics_of.CompressedSensing(64, (1, 8, 8))), {}),
        ("GammaNoise", (torch.ones(1, 1, 16, 16), speckled), {}),
        ("negative", (y, physics), {"noise_std": -1}),
        ("level", (y, physics), {"level": 90}),
        ("no setting called sead", (y, physics), {"sead": 1}),
    ]:
        with pytest.raises(injflow.InputError, match=cause):
            injflow.reconstruct(*arguments, prior, **settings)
