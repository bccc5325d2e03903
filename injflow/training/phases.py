"""The three phases of training, last layer first (Corollary 1)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.batching import in_batches
from injflow.model.prior import Prior
from injflow.model.residual import MIN_SCALE
from injflow.training.loop import Objective

_INPUT_NOISE = 0.3
_CODE_NOISE = 0.03
_CODE_PERTURBATION = 0.15
_INITIAL_PIXELS = 2**25
_MAX_INITIAL_IMAGES = 10_000
_CODE_PIXELS = 2**24
_MAX_CODES = 16_384


@dataclass(frozen=True)
class Split:
    """Standardised images, on the device that trains. The training images are in random order."""

    training: Tensor
    validation: Tensor


@dataclass(frozen=True)
class Phase:
    """`start` sets weights from the data, and is skipped on resuming. `finish` runs on the best weights."""

    name: str
    share_of_time: float
    objective: Callable[[Prior, Split], Objective]
    start: Callable[[Prior, Split], None] = lambda prior, data: None
    finish: Callable[[Prior, Split], None] = lambda prior, data: None


def _encode(prior: Prior, images: Tensor) -> Tensor:
    return in_batches(prior.flow.encode, images, 4 * prior.batch_size)


def _projection_errors(prior: Prior, images: Tensor) -> Tensor:
    return (prior.decode(_encode(prior, images)) - images.flatten(1)).square().mean(1)


def _start_manifold(prior: Prior, data: Split) -> None:
    count = min(_MAX_INITIAL_IMAGES, max(1024, _INITIAL_PIXELS // data.training[0].numel()))
    prior.flow.manifold.initialise(data.training[:count])


def _manifold(prior: Prior, data: Split) -> Objective:
    """The log of each image's squared projection error. Noise on the input keeps P tame off the manifold."""
    flow = prior.flow

    def loss(indices: Tensor) -> Tensor:
        images = data.training[indices]
        noisy = images + _INPUT_NOISE * torch.rand_like(images[:, :1, :1, :1]) * torch.randn_like(images)
        errors = (flow.decode(flow.encode(noisy)) - images).square().flatten(1).mean(1)
        return (errors + MIN_SCALE**2).log().mean()

    def validate() -> float:
        return float((_projection_errors(prior, data.validation) + MIN_SCALE**2).log().mean())

    return Objective(flow.manifold, loss, validate, len(data.training), batch_size=128, learning_rate=2e-3)


def _finish_manifold(prior: Prior, data: Split) -> None:
    prior.projection_error.copy_(_projection_errors(prior, data.validation).mean())
    prior.codes.copy_(_encode(prior, data.training[: len(prior.codes)]))


def code_count(images: Tensor) -> int:
    """How many codes a prior keeps: as many as can be decoded and searched in a second or two."""
    return min(len(images), _MAX_CODES, max(256, _CODE_PIXELS // images[0].numel()))


def _start_density(prior: Prior, data: Split) -> None:
    prior.flow.density.initialise(prior.codes)


def _density(prior: Prior, data: Split) -> Objective:
    """The codes' negative log-likelihood, per dimension."""
    flow = prior.flow
    training, validation = _encode(prior, data.training), _encode(prior, data.validation)
    noise = _CODE_NOISE * training.std(0, correction=0).clamp(min=1e-2)

    def score(codes: Tensor) -> Tensor:
        return -flow.code_log_prob(codes).mean() / flow.latent_dim

    def loss(indices: Tensor) -> Tensor:
        codes = training[indices]
        return score(codes + noise * torch.randn_like(codes))

    return Objective(
        flow.density, loss, lambda: float(score(validation)), len(training), batch_size=256, learning_rate=3e-3
    )


def _residual(prior: Prior, data: Split) -> Objective:
    """The images' negative log-likelihood given their codes, per pixel. Inference never finds a code exactly."""
    training, validation = _encode(prior, data.training), _encode(prior, data.validation)
    perturbation = _CODE_PERTURBATION * training.std(0, correction=0).mean()

    def scores(codes: Tensor, images: Tensor) -> Tensor:
        with torch.no_grad():
            points = prior.flow.decode(codes)
        mean, gaussian = prior.residual(points)
        return -gaussian.log_prob(images.flatten(1) - mean) / mean.shape[1]

    def loss(indices: Tensor) -> Tensor:
        codes = training[indices]
        codes = codes + perturbation * torch.rand_like(codes[:, :1]) * torch.randn_like(codes)
        return scores(codes, data.training[indices]).mean()

    def validate() -> float:
        batches = zip(validation.split(prior.batch_size), data.validation.split(prior.batch_size), strict=True)
        return float(torch.cat([scores(*batch) for batch in batches]).mean())

    batch_size = min(32, max(4, prior.batch_size))
    return Objective(prior.residual, loss, validate, len(training), batch_size, learning_rate=5e-3)


def _finish_residual(prior: Prior, data: Split) -> None:
    """Widen s by the factor that suits the validation images: the manifold fits its own images too well."""
    factors = torch.logspace(0, 2, 25, base=2, device=prior.device)
    losses = torch.zeros_like(factors)
    for images in data.validation.split(prior.batch_size):
        mean, gaussian = prior.conditional(prior.flow.encode(images))
        innovation = gaussian.whiten(images.flatten(1) - mean) * gaussian.scale
        scale = MIN_SCALE + factors[:, None, None] * (gaussian.scale - MIN_SCALE)
        losses += ((innovation / scale).square() / 2 + scale.log()).sum((1, 2))
    prior.residual.widening.copy_(factors[losses.argmin()])


PHASES = (
    Phase("manifold", 0.5, _manifold, _start_manifold, _finish_manifold),
    Phase("density", 0.1, _density, _start_density),
    Phase("residual", 0.4, _residual, finish=_finish_residual),
)
