"""Fitting the residual model, by maximum likelihood."""

import torch
from torch import Tensor

from injflow.core.batching import training_batch_size
from injflow.model.prior import Prior
from injflow.model.residual import MIN_SCALE
from injflow.training.loop import Objective
from injflow.training.split import Split

_CODE_PERTURBATION = 0.15
"""The most noise on a code, as a share of the codes' spread: inference never finds one exactly. A round number, with
no recorded tuning."""
_VALIDATION_PIXELS = 2**20
"""It bounds the time of a validation. A round number, not tuned."""


def objective(prior: Prior, data: Split) -> Objective:
    """The images' negative log-likelihood given their codes, per pixel. Inference never finds a code exactly."""
    training, validation = data.codes(prior)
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
        batches = zip(validation.split(prior.batch_size), _validation(prior, data), strict=False)
        return float(torch.cat([scores(*batch) for batch in batches]).mean())

    size = min(32, 2 * training_batch_size(prior.image_shape, prior.device))
    # Muon makes up for the few, small batches that large images allow.
    kernels = prior.residual.kernels() if prior.is_large else []
    return Objective(prior.residual, loss, validate, len(training), size, 5e-3, kernels)


def _validation(prior: Prior, data: Split) -> tuple[Tensor, ...]:
    batches = data.validation.split(prior.batch_size)
    return batches[: max(1, _VALIDATION_PIXELS // batches[0].numel())]


def finish(prior: Prior, data: Split) -> None:
    """Widen s by the factor that suits the validation images: the manifold fits its own images too well."""
    factors = torch.logspace(0, 2, 25, base=2, device=prior.device)
    losses = torch.zeros_like(factors)
    for images in _validation(prior, data):
        mean, gaussian = prior.conditional(prior.flow.encode(images))
        innovation = gaussian.whiten(images.flatten(1) - mean) * gaussian.scale
        scale = MIN_SCALE + factors[:, None, None] * (gaussian.scale - MIN_SCALE)
        losses += ((innovation / scale).square() / 2 + scale.log()).sum((1, 2))
    prior.residual.widening.copy_(factors[losses.argmin()])
