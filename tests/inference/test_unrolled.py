"""The parts that large images add: operators, the initial estimate, the data step, Muon and the refiner."""

import copy

import numpy as np
import pytest
import torch
from helpers import QUICK, coverage, measure, rms

import injflow
from injflow.inference.fixed_size.linear.initial import InitialEstimator
from injflow.inference.fixed_size.linear.refinement import _DataConsistency, refine_both_ways
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.gaussian import CausalGaussian, neighbourhood
from injflow.model.unrolled import UnrolledNetwork
from injflow.phantoms import phantoms
from injflow.training.data import channel_units, is_symmetric, validation_mask
from injflow.training.optimiser import orthogonalised
from injflow.training.split import split

OPERATORS = [("mri", {}), ("mri", {"coils": 2}), ("ct", {"angles": 3}), ("mask", {}), ("matrix", {})]


def whitened_and_matrix(operator, flags):
    _, physics, _ = measure(torch.zeros(1, 1, 8, 8), operator, **flags)
    whitened = WhitenedOperator.of(
        physics.operator(torch.zeros(())), torch.tensor(0.3), torch.full((1, 8, 8), 0.2), torch.tensor(0.5)
    )
    return whitened, physics.A(torch.eye(64).view(-1, 1, 8, 8)).flatten(1).T * 0.5 / 0.3


@pytest.mark.parametrize(("operator", "flags"), OPERATORS)
def test_the_normal_operator_and_its_noise_match_the_matrix(operator, flags):
    whitened, matrix = whitened_and_matrix(operator, flags)
    assert (whitened.spectrum is not None) == ((operator, flags) == ("mri", {}))
    for each, normal in ((whitened, matrix.T @ matrix), (whitened.with_noise(2), matrix.T @ matrix / 4)):
        torch.testing.assert_close(each.gram(torch.eye(64)), normal, atol=1e-4 * normal.max(), rtol=0)
        assert (each.adjoint_noise(0, 20_000).T.cov() - normal).norm() < 0.1 * normal.norm()


@pytest.mark.parametrize(("operator", "flags"), OPERATORS)
def test_the_data_step_and_its_gradient_match_a_dense_solve(operator, flags):
    whitened, matrix = whitened_and_matrix(operator, flags)
    x, ridge = torch.randn(2, 64, requires_grad=True), torch.tensor(3.0, requires_grad=True)
    backprojection, weights, normal = torch.randn(2, len(matrix)) @ matrix, torch.randn(2, 64), matrix.T @ matrix
    steps = (
        _DataConsistency.apply(x, ridge, backprojection, whitened, 100),
        (backprojection - x @ normal) @ (normal + ridge * torch.eye(64)).inverse(),
    )
    found, expected = ((step, *torch.autograd.grad((weights * step).sum(), (x, ridge))) for step in steps)
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < 0.08 * other.norm()


def test_the_solvers_product_is_the_precision():
    lags, inside = neighbourhood((2, 5, 6))
    gaussian, vectors = CausalGaussian(torch.rand(60) + 0.5, torch.randn(17, 60) * inside, lags), torch.randn(2, 3, 60)
    whitening, product = gaussian.whiten(torch.eye(60)).T, gaussian.precision_product(vectors[0])
    for rows in vectors:
        torch.testing.assert_close(product(rows), rows @ whitening.T @ whitening, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_muon_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    matrices = 1e-4 * torch.randn(3, *shape) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalised(matrices) @ right.mT
    torch.testing.assert_close(inner, torch.eye(8).expand(3, 8, 8), atol=0.35, rtol=0)
    assert (inner * (1 - torch.eye(8))).abs().max() < 1e-3


def test_mirror_images_are_added_only_to_a_symmetric_set():
    lopsided = torch.from_numpy(phantoms(200, 48, seed=0))[:, None] / 255 * torch.linspace(0, 2, 48)
    either_way = torch.where(torch.rand(200, 1, 1, 1) < 0.5, lopsided, lopsided.flip(-1))
    rows = torch.arange(150), torch.arange(150, 200)
    assert is_symmetric(either_way, *rows) and not is_symmetric(lopsided, *rows)
    training, validation = split(either_way, None, (torch.zeros(1), torch.ones(1)), 0.1, 0, None)
    assert (len(training), len(validation)) == (360, 20)
    torch.testing.assert_close(training[:].sum(0), training[:].sum(0).flip(-1))
    assert torch.cdist(training[:].flatten(1), validation.flatten(1)).min() > 1


def test_units_taken_in_parts_are_those_of_the_whole(monkeypatch):
    monkeypatch.setattr("injflow.training.data._PIXELS_AT_ONCE", 100)
    images = torch.randn(7, 2, 4, 4) + torch.arange(7.0)[:, None, None, None]
    scale, offset = torch.std_mean(images, (0, 2, 3), correction=0)
    torch.testing.assert_close(torch.stack(channel_units(images)).flatten(1), torch.stack([offset, scale]))


@pytest.mark.parametrize("seed", range(6))
def test_a_subject_with_most_of_the_images_is_never_the_validation_set(seed):
    assert validation_mask(64, np.repeat([0, 1, 2], [48, 8, 8]), 0.1, seed).sum() == 8


@pytest.fixture(scope="module")
def truth():
    return torch.from_numpy(phantoms(4, 46, seed=1))[:, None] / 255


def test_the_initial_codes_are_those_of_a_dense_gaussian_model(large_prior, truth):
    _, physics, _ = measure(truth, "matrix", fraction=0.02)
    flow, estimator = large_prior.flow, InitialEstimator(large_prior)
    whitened = WhitenedOperator.of(
        physics.operator(torch.zeros(())), torch.tensor(0.02), flow.offset.expand(flow.image_shape), flow.scale
    )
    data, images = whitened.simulate(flow.standardise(truth).flatten(1), 0), large_prior.decode(large_prior.codes)
    matrix, mean = whitened.forward(torch.eye(whitened.pixels)).T, images.mean(0)
    cross = images.T.cov(correction=0) @ matrix.T + matrix.T / estimator._ridge
    expected = mean + (data - matrix @ mean) @ (matrix @ cross + torch.eye(len(matrix))).inverse() @ cross.T
    expected = flow.encode(expected.view_as(truth))
    assert rms(estimator.codes(whitened, whitened.adjoint(data)) - expected) < 0.01 * rms(expected)


@pytest.mark.parametrize("operator", ["mri", "ct", "structured"])
def test_a_large_posterior_beats_the_naive_image_and_covers_the_truth(large_prior, truth, operator):
    y, physics, sigma = measure(truth, operator)
    result = injflow.reconstruct(y, physics, large_prior, noise_std=sigma, **QUICK | {"draws": 16, "svi_steps": 30})
    assert rms(result.mean - truth) < 0.8 * rms(result.naive - truth)
    assert 0.87 < coverage(result.lower, result.upper, truth, truth > 0.05) < 0.96
    assert result.converged.all() and not result.out_of_distribution.any()
    assert (result.misfit - 1).abs().max() < 0.3


def test_a_large_result_does_not_depend_on_the_other_images(large_prior, truth):
    y, physics, sigma = measure(truth[:3], "mri")
    together, alone = (injflow.reconstruct(rows, physics, large_prior, noise_std=sigma, **QUICK) for rows in (y, y[2:]))
    assert rms(together.draws[2:] - alone.draws) < 1e-3


def test_a_refiner_that_does_harm_is_not_used(large_prior, truth):
    y, physics, sigma = measure(truth[:2], "mri")
    broken, without = copy.deepcopy(large_prior), copy.deepcopy(large_prior)
    broken.refiner.stages[-1].head.bias.add_(10 * torch.randn(8))
    without.refiner = None
    errors = [
        rms(injflow.reconstruct(y, physics, p, noise_std=sigma, **QUICK).mean - truth[:2]) for p in (broken, without)
    ]
    assert errors[0] < 1.02 * errors[1]


@pytest.mark.parametrize(("operator", "flags"), OPERATORS)
def test_a_mirrored_operator_is_the_matrix_with_its_columns_flipped(operator, flags):
    whitened, matrix = whitened_and_matrix(operator, flags)
    flipped = matrix.view(-1, 8, 8).flip(-1).flatten(1)
    whitened.mirrored.gram(torch.eye(64))
    other, size = whitened.with_noise(2).mirrored, rms(matrix.T @ matrix)
    assert rms(2 * other.forward(torch.eye(64)) - flipped.T) < 1e-4 * rms(matrix)
    assert rms(2 * other.adjoint(torch.eye(len(matrix))) - flipped) < 1e-4 * rms(matrix)
    assert rms(4 * other.gram(torch.eye(64)) - flipped.T @ flipped) < 1e-4 * size


def test_refining_both_ways_commutes_with_the_mirror(large_prior, truth):
    prior = copy.deepcopy(large_prior)
    prior.report["mirrored"] = True
    _, physics, _ = measure(truth, "mask", fraction=0.3)
    flow, estimator = prior.flow, InitialEstimator(prior)
    whitened = WhitenedOperator.of(
        physics.operator(torch.zeros(())), torch.tensor(0.02), flow.offset.expand(flow.image_shape), flow.scale
    )
    data = whitened.simulate(flow.standardise(truth).flatten(1), 0)
    direct, other = (
        refine_both_ways(prior.refiner, estimator, each, estimator.estimate(each, data))
        for each in (whitened, whitened.mirrored)
    )
    assert rms(direct - whitened.flip(other)) < 1e-3 < rms(direct - other)


def test_a_code_that_blows_up_gives_way_to_a_stored_one(prior, unseen, monkeypatch):
    _, physics, _ = measure(unseen, "matrix")
    flow, estimator, encode = prior.flow, InitialEstimator(prior), prior.encode
    whitened = WhitenedOperator.of(
        physics.operator(torch.zeros(())), torch.tensor(0.02), flow.offset.expand(flow.image_shape), flow.scale
    )
    truth = flow.standardise(unseen).flatten(1)
    sound = estimator.estimate(whitened, whitened.simulate(truth, 0))
    monkeypatch.setattr(prior, "encode", lambda images: 1e4 * encode(images))
    rescued = estimator.estimate(whitened, whitened.simulate(truth, 0))
    assert (rescued.codes[:, None] == prior.codes).all(2).any(1).all()
    assert rms(sound.image - truth) < rms(rescued.image - truth) < 3 * rms(sound.image - truth)


def test_a_deeper_network_starts_as_the_refiner_and_further_steps_to_the_data(large_prior, truth):
    refiner, spec = large_prior.refiner, large_prior.architecture.refiner
    deeper = UnrolledNetwork(large_prior.image_shape, spec.model_copy(update={"stages": spec.stages + 2}))
    deeper.start_from(refiner)

    def data_consistency(image, ridge):
        return (truth - image) / (1 + ridge)

    given = torch.randn_like(truth), torch.randn_like(truth), torch.rand_like(truth) + 0.1, data_consistency
    with torch.no_grad():
        expected = refiner(*given)
        for _ in range(2):
            expected = expected + data_consistency(expected, refiner.log_ridges[-1].exp())
        torch.testing.assert_close(deeper(*given), expected)


def test_a_long_budget_gives_a_deeper_guide_that_opens_again(large_prior, truth, tmp_path, monkeypatch):
    monkeypatch.setattr("injflow.training.adaptation._comparison", lambda *given: {})
    y, physics, sigma = measure(truth[:1], "mri")
    images = phantoms(40, 46, seed=2)
    short, long = (injflow.adapt(images, physics, large_prior, noise_std=sigma, steps=1, minutes=m) for m in (1, 15))
    assert len(large_prior.refiner.stages) == len(short.mean.stages) < len(long.mean.stages)
    assert short.report["phases"]["mean"]["batch_size"] < long.report["phases"]["mean"]["batch_size"]
    injflow.save_guide(long, tmp_path / "guide.h5")
    before, after = (
        injflow.reconstruct(y, physics, large_prior, guide=guide, noise_std=sigma, draws=2).mean
        for guide in (long, injflow.load_guide(tmp_path / "guide.h5"))
    )
    torch.testing.assert_close(before, after)
