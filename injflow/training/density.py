"""Fitting T0 to the codes, by maximum likelihood."""

import torch
from torch import Tensor

from injflow.model.prior import Prior
from injflow.training.loop import Objective
from injflow.training.split import Split

CODE_NOISE = 0.03
"""Noise on the training codes, as a share of their spread, so that T0 cannot collapse on a small set. A round
number, with no recorded tuning."""


def start(prior: Prior, data: Split) -> None:
    """Set T0's normalisations from the stored codes."""
    prior.flow.density.initialise(prior.codes)


def code_loss(prior: Prior, codes: Tensor) -> Tensor:
    """The mean of −log p(u)/n over the codes (B, n), in nats."""
    return -prior.flow.code_log_prob(codes).mean() / prior.flow.latent_dim


def objective(prior: Prior, data: Split) -> Objective:
    """The codes' negative log-likelihood, per dimension."""
    training, validation = data.codes(prior)
    noise = CODE_NOISE * prior.code_spread

    def loss(indices: Tensor) -> Tensor:
        codes = training[indices]
        return code_loss(prior, codes + noise * torch.randn_like(codes))

    def validate() -> float:
        return float(code_loss(prior, validation))

    return Objective(prior.flow.density, loss, validate, len(training), batch_size=256, learning_rate=3e-3)
