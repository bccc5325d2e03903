"""Which of an operator's samples are measured, and how far its signal stands above their noise."""

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.errors import InputError
from injflow.core.noise_table import normal_numbers
from injflow.physics.linear_model import MIN_NOISE
from injflow.physics.operators.base import LinearOperator

_PROBES = 8
"""White images whose response is averaged. Stored protocols depend on it, so it must not change."""


def noise_weights(
    operator: LinearOperator, noise_std: Tensor, scale: Tensor, scans: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights 1/σ (B, …), the root mean square of white images' measurements (B,), and their power over σ² (B,).

    The operator is between real images and real y, and the white images have the standard deviation `scale` (C, H, W).
    `noise_std` broadcasts to the y of so many `scans`, and is raised to `MIN_NOISE` where it is less. What is not
    measured has no weight, and is left out of the means.
    """
    responses = white_responses(operator, scale, "operator", _PROBES)
    noise_std = noise_std.expand(scans, *responses.shape[2:]).flatten(1)
    power = responses.flatten(2).double().square().mean(0).expand(scans, -1)
    measured = power > 0
    counts = measured.sum(1)
    if not counts.all():
        raise InputError("the operator measures nothing: it maps every image to zero.")
    white_response = (power.sum(1) / counts).sqrt().to(scale.dtype)
    weight = torch.where(measured, 1 / noise_std.maximum(MIN_NOISE * white_response[:, None]), 0)
    signal_to_noise = (power * weight.double().square()).sum(1).to(scale.dtype) / counts
    return weight.view(scans, *responses.shape[2:]), white_response, signal_to_noise


def white_responses(operator: LinearOperator, scale: Tensor, purpose: str, count: int) -> Tensor:
    """Each scan's measurements (count, B, …) of white images that depend on the purpose alone."""
    images = scale * normal_numbers(derived_seed(purpose), (count, 1, *scale.shape), scale)
    return operator.forward(images.expand(-1, operator.scans, -1, -1, -1))
