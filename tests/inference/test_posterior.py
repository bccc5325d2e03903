"""Inference against answers that are known in closed form."""

import pytest
import torch
from helpers import measure, perturbed

import injflow
from injflow.core.architecture import ActNormSpec, Architecture, LinearSpec
from injflow.inference.fixed_size.variational.gaussian import CodeGaussian
from injflow.inference.fixed_size.variational.svi import fit_by_svi
from injflow.model.prior import Prior

SHAPE, PIXELS, LATENT = (1, 6, 6), 36, 4


@pytest.fixture
def linear():
    """A prior that is one Gaussian: a linear flow, and a residual that is the same everywhere."""
    architecture = Architecture(latent_dim=LATENT, density=[ActNormSpec()], manifold=[LinearSpec()])
    prior = Prior(architecture, SHAPE, code_count=50).double().requires_grad_(False)
    prior.flow.manifold.initialise(torch.randn(100, PIXELS).double())
    perturbed(prior.flow)
    prior.flow.offset.fill_(0.4)
    prior.flow.scale.fill_(0.5)
    prior.residual.head.bias.copy_(0.15 * torch.randn(14) + 0.1)
    prior.codes.copy_(prior.flow.density(torch.randn(50, LATENT).double()))
    return prior


def prior_moments(prior, with_residual):
    centre = prior.flow(torch.zeros(1, LATENT).double()).flatten()
    tangents = prior.flow(torch.eye(LATENT).double()).flatten(1) - centre
    if not with_residual:
        return centre, tangents.T @ tangents
    mean, gaussian = prior.conditional(prior.flow.density(torch.zeros(1, LATENT).double()))
    whitening = gaussian.whiten(torch.eye(PIXELS).double()).T / 0.5
    return prior.to_images(mean).flatten(), tangents.T @ tangents + (whitening.T @ whitening).inverse()


@pytest.mark.parametrize("method", ["full", "full, as for large images", "range"])
@pytest.mark.parametrize(
    ("operator", "flags"),
    [("matrix", {"fraction": 0.1}), ("mask", {"hole": 4}), ("mri", {"accelerate": 3}), ("ct", {"angles": 2})],
)
def test_linear_gaussian_posterior_matches_the_closed_form(linear, method, operator, flags, monkeypatch):
    method, large, _ = method.partition(",")
    monkeypatch.setattr(Prior, "is_large", bool(large))
    centre, covariance = prior_moments(linear, with_residual=method == "full")
    truth = linear.flow(2 * torch.ones(1, LATENT).double()).float()
    y, physics, sigma = measure(truth, operator, noise_std=0.1, **flags)
    matrix = physics.A(torch.eye(PIXELS).view(-1, *SHAPE)).flatten(1).T.double()
    gain = covariance @ matrix.T @ (matrix @ covariance @ matrix.T + sigma**2 * torch.eye(len(matrix))).inverse()
    mean, expected = centre + gain @ (y.flatten() - matrix @ centre), covariance - gain @ matrix @ covariance

    result = injflow.reconstruct(y, physics, linear, noise_std=sigma, method=method, draws=4096, device="cpu")

    def errors(estimate, spread):
        return ((estimate - mean) / expected.diagonal().sqrt()).abs().max(), (
            spread - expected
        ).norm() / expected.norm()

    draws = result.draws[0].flatten(1)
    for estimate in (result.mean.flatten(), draws.mean(0)):
        mean_error, covariance_error = errors(estimate, draws.T.cov())
        assert mean_error < 0.08 and covariance_error < 0.1
    mean_error, covariance_error = errors(centre, covariance)
    assert mean_error > 0.8 and covariance_error > 0.2, "the prior alone must fail these tolerances"
    torch.testing.assert_close(result.std.flatten(), expected.diagonal().sqrt(), rtol=0.06, atol=0)
    torch.testing.assert_close(result.upper - result.mean, 1.6448536 * result.std)
    assert result.converged.all()


def test_svi_finds_the_posterior_from_a_wrong_start(linear):
    """The Gauss-Newton start is already exact in the test above, so here SVI must do the work."""
    spread = linear.flow.density(torch.eye(LATENT).double()) - linear.flow.density(torch.zeros(1, LATENT).double())
    centre = linear.flow.density(torch.zeros(1, LATENT).double())[0]
    matrix, data = torch.randn(3, LATENT).double(), torch.randn(3).double()
    precision = (spread.T @ spread).inverse()
    covariance = (precision + matrix.T @ matrix).inverse()
    mean = covariance @ (precision @ centre + matrix.T @ data)
    start = CodeGaussian(mean[None] + 1, spread.T[None])

    def log_likelihood(codes):
        return -(codes @ matrix.T - data).square().sum(-1) / 2

    q, elbo = fit_by_svi(linear.flow, log_likelihood, start, torch.randn(300, 1, 4, LATENT).double())

    torch.testing.assert_close(q.mean[0], mean, atol=0.02, rtol=0)
    torch.testing.assert_close(q.factor[0] @ q.factor[0].T, covariance, atol=0.02, rtol=0)
    marginal = torch.distributions.MultivariateNormal(
        matrix @ centre, matrix @ precision.inverse() @ matrix.T + torch.eye(3)
    )
    log_evidence = marginal.log_prob(data) + 1.5 * torch.tensor(2 * torch.pi).log()
    assert elbo[0, 0] < log_evidence - 1
    assert elbo[0, -1] == pytest.approx(float(log_evidence), abs=0.05)


def test_the_elbo_is_the_same_with_all_of_lemma_8s_terms(prior):
    flow = prior.flow
    start = CodeGaussian(prior.codes[:3], 0.1 * torch.eye(flow.latent_dim).repeat(3, 1, 1))
    noise = torch.randn(1, 3, 4, flow.latent_dim)

    _, elbo = fit_by_svi(flow, lambda codes: -codes.square().sum(-1), start, noise)

    codes = start.codes(noise[0]).flatten(0, 1)
    points, log_volume = flow.manifold.push(codes)
    assert log_volume.std() > 0.1
    log_guide = torch.distributions.Normal(0, 0.1).log_prob(0.1 * noise[0]).sum(-1).flatten()
    log_guide = log_guide - log_volume - flow.latent_dim * flow.scale.log().sum()
    in_image_space = flow.log_prob(flow.to_units(points)) - codes.square().sum(-1) - log_guide
    torch.testing.assert_close(elbo[:, 0], in_image_space.view(3, 4).mean(1), atol=2e-3, rtol=0)
