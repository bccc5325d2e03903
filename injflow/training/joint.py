"""Fitting all of G and T0 at once."""

from dataclasses import replace

import torch
from torch import Tensor

from injflow.layers.base import Chain
from injflow.model.prior import Prior
from injflow.training import density, manifold
from injflow.training.loop import Objective
from injflow.training.split import Split


def _whole(prior: Prior) -> tuple[Chain, Chain]:
    return prior.flow.manifold, Chain(prior.image_shape, [])


def start(prior: Prior, data: Split) -> None:
    """Start G at the principal axes, and T0 at the spread of their codes."""
    manifold.start(*_whole(prior), prior, data)
    manifold.finish(prior, data)
    density.start(prior, data)


def objective(prior: Prior, data: Split) -> Objective:
    """The sum of the projection loss and the codes' negative log-likelihood.

    The second does not reach G, which would otherwise lower it without end by shrinking the codes.
    """
    flow, projection = prior.flow, manifold.objective(*_whole(prior), prior, data)

    def loss(indices: Tensor) -> Tensor:
        with torch.no_grad():
            codes = flow.encode(data.training[indices])
        codes = codes + density.CODE_NOISE * codes.std(0, correction=0) * torch.randn_like(codes)
        return projection.loss(indices) + density.code_loss(prior, codes)

    def validate() -> float:
        # Codes that merely spread out cost likelihood and no quality, so their scale is taken out of the score.
        codes = prior.encode(data.validation)
        spread = prior.encode(data.training[:256]).std(0, correction=0).clamp(min=1e-2)
        return projection.validate() + float(density.code_loss(prior, codes) - spread.log().mean())

    return replace(projection, module=flow, loss=loss, validate=validate)
