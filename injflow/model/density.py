"""log p(u) for fixed weights, in few operations. Fitting a code asks for it and its gradient hundreds of times."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from injflow.layers.autoregressive import Autoregressive
from injflow.layers.base import Layer
from injflow.layers.elementwise import FAMILIES, MAX_LOG_SCALE
from injflow.layers.linear import ActNorm
from injflow.model.flow import InjectiveFlow

_Weights = tuple[Tensor, Tensor, Tensor, Tensor]


@torch.no_grad()
def frozen_log_prob(flow: InjectiveFlow) -> Callable[[Tensor], Tensor]:
    """`flow.code_log_prob`, with a first derivative for the codes alone. Only the default form of T0 is sped up."""
    layers, n = list(flow.density)[::-1], flow.latent_dim
    if not (layers and isinstance(norm := layers[0], ActNorm) and (weights := _weights(layers[1:], n))):
        return flow.code_log_prob
    shift, scale = norm.shift.detach(), (-norm.log_scale).exp()
    constant = norm.log_scale.sum() + n * math.log(2 * math.pi) / 2

    def log_prob(codes: Tensor) -> Tensor:
        return _Affine.apply(((codes - shift) * scale).reshape(-1, n), weights).view(codes.shape[:-1]) - constant

    return log_prob


def _weights(layers: Sequence[Layer], n: int) -> list[_Weights]:
    """Each layer's two matrices and biases, masked, with the shifts before the scales. Empty for other layers."""
    found = []
    for layer in layers:
        if not (isinstance(layer, Autoregressive) and layer.shape_in == (n,) and n > 1):
            return []
        if layer.inverse.univariate is not FAMILIES["affine"].build or len(layer.inverse.hyper) != 3:
            return []
        first, _, second = layer.inverse.hyper
        outer = (second.mask * second.weight).T, second.bias
        matrix, bias = (torch.cat([each[..., 0::2], each[..., 1::2]], -1) for each in outer)
        found.append(((first.mask * first.weight).T.contiguous(), first.bias.detach(), matrix, bias))
    return found


class _Affine(torch.autograd.Function):
    """−‖z‖²/2 + Σ log s, for layers z = shift(y) + s(y)·y. Autograd's own record costs more than the arithmetic."""

    @staticmethod
    def forward(context: Any, z: Tensor, weights: list[_Weights]) -> Tensor:
        steps, total = [], torch.zeros_like(z)
        for first, first_bias, second, second_bias in weights:
            hidden = torch.addmm(first_bias, z, first)
            shift, raw = torch.addmm(second_bias, silu(hidden), second).chunk(2, 1)
            bounded = raw.contiguous().tanh_()
            scale = (MAX_LOG_SCALE * bounded).exp_()
            steps.append((z, hidden, bounded, scale, first, second))
            total.add_(bounded, alpha=MAX_LOG_SCALE)
            z = torch.addcmul(shift, z, scale)
        context.steps, context.latent = steps, z
        return total.addcmul_(z, z, value=-0.5).sum(1)

    @staticmethod
    def backward(context: Any, weight: Tensor) -> tuple[Tensor, None]:
        gradient, aten = -context.latent, torch.ops.aten
        for y, hidden, bounded, scale, first, second in reversed(context.steps):
            direct = gradient * scale
            raw = aten.tanh_backward.default((direct * y).add_(1).mul_(MAX_LOG_SCALE), bounded)
            inner = aten.silu_backward.default(torch.cat([gradient, raw], 1) @ second.T, hidden)
            gradient = direct.addmm_(inner, first.T)
        return gradient * weight[:, None], None
