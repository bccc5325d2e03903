"""Three couplings that turn standard normal latents into one level of Haar's details, given the coarser image.

    d = μ + s·sinh(t·z)/t          log ∂d/∂z = log s + log cosh(t·z)

Coupling k moves the details with (row + 2·column + band) mod 3 = k. Its network reads the coarser image, the noise
level σ, and the details of the couplings before it. The map is Johnson's S_U (1949): it is affine as t → 0, which
suits noise, and has heavy tails as t → 1, which suits edges. Noise of σ leaves no detail more certain than that, so
s > σ.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, silu, softplus

from injflow.core.tensors import gradient
from injflow.layers.coupling import zeroed

_COUPLINGS = 3
_BANDS = 3
_LEAST_TAIL = 0.01
"""Keeps the division by t well conditioned."""


class DetailCouplings(nn.Module):
    """The couplings' networks, of `width` channels, for a grid of any size. The coarse image's peak is near `gain`.

    In both directions `coarse` is (B, C, h, w), details and latents are (B, 3C, h, w), and `noise` is (B,) or (1,).
    C is 2 for complex images. It is 1 for real ones, which use the weights of the real parts alone. The log-volumes
    are log ∂d/∂z, one for each detail.
    """

    def __init__(self, width: int, gain: float) -> None:
        super().__init__()
        self.gain = gain
        self.condition = nn.Linear(2, width)
        self.read_coarse = _kernel(width, 2 * 3)
        self.context = nn.Conv2d(width, width, 3, padding=1)
        self.read_details = nn.ParameterList(_kernel(width, 2 * _BANDS) for _ in range(_COUPLINGS - 1))
        self.bodies = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(_COUPLINGS))
        self.heads = nn.ModuleList(zeroed(nn.Conv2d(width, 3 * 2 * _BANDS, 1)) for _ in range(_COUPLINGS))
        # A linear part of μ holds at any contrast, which a network of compressed inputs could only approximate.
        self.predict = nn.Parameter(torch.zeros(2 * _BANDS, 2 * 2, 3, 3))
        self.to(memory_format=torch.channels_last)

    def kernels(self) -> list[nn.Parameter]:
        """The weights between hidden layers, which suit Muon."""
        return [layer.get_parameter("weight") for layer in (self.context, *self.bodies)]

    def push(self, latents: Tensor, coarse: Tensor, noise: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The details and their log-volumes. `present` (1, 3C, h, w) is 0 for the details that an odd side lacks."""
        sigma, moved = noise.view(-1, 1, 1, 1), _masks(coarse)
        hidden, prediction = self._context(coarse, sigma)
        details = log_volumes = torch.zeros_like(latents)
        for k in range(_COUPLINGS):
            hidden, outputs = self._coupling(k, hidden, _compressed(details, sigma), coarse.shape[1])
            shift, log_scale, tail = _parameters(outputs, prediction, sigma)
            details = details + moved[k] * present * (shift + log_scale.exp() * (tail * latents).sinh() / tail)
            log_volumes = log_volumes + moved[k] * (log_scale + (tail * latents).cosh().log())
        return details, log_volumes

    def pull(self, details: Tensor, coarse: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The latents and their log-volumes. Every network reads details that are given, so one map inverts all."""
        sigma, moved = noise.view(-1, 1, 1, 1), _masks(coarse)
        hidden, prediction = self._context(coarse, sigma)
        details = details.contiguous(memory_format=torch.channels_last)
        compressed, chosen = _compressed(details, sigma), sigma.new_zeros(())
        for k in range(_COUPLINGS):
            hidden, outputs = self._coupling(k, hidden, compressed * sum(moved[:k]), coarse.shape[1])
            chosen = chosen.addcmul(outputs, torch.cat([moved[k]] * 3, 1))
        shift, log_scale, tail = _parameters(chosen, prediction, sigma)
        sinh = tail * (details - shift) * (-log_scale).exp()
        return sinh.asinh() / tail, log_scale + sinh.square().log1p() / 2

    def _context(self, coarse: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden features that the first coupling starts from, and the linear prediction of the details."""
        stride = 2 // coarse.shape[1]
        slopes = _channels_last(torch.cat([*gradient(coarse)], 1))
        features = _channels_last(torch.cat([2 * coarse / self.gain, slopes / (4 * sigma)], 1)).asinh()
        condition = self.condition(torch.cat([sigma.log() + 3.5, torch.full_like(sigma, stride - 1)], 3))
        hidden = conv2d(features, self.read_coarse[:, ::stride], padding=1) + condition.permute(0, 3, 1, 2)
        return self.context(silu(hidden)), conv2d(slopes, self.predict[::stride, ::stride], padding=1)

    def _coupling(self, k: int, hidden: Tensor, known: Tensor, parts: int) -> tuple[Tensor, Tensor]:
        """Coupling k's network: the features that it passes on, and its outputs for every detail."""
        stride = 2 // parts
        if k:
            hidden = hidden + conv2d(_channels_last(known), self.read_details[k - 1][:, ::stride], padding=1)
        hidden = hidden + self.bodies[k](silu(hidden))
        weight, bias = self.heads[k].parameters()
        return hidden, conv2d(silu(hidden), weight[::stride], bias[::stride])


def _kernel(outputs: int, inputs: int) -> nn.Parameter:
    return nn.Parameter(nn.Conv2d(inputs, outputs, 3, bias=False).weight.data)


def _compressed(details: Tensor, sigma: Tensor) -> Tensor:
    """Linear within the noise and logarithmic beyond it, so that faint details and edges both stay visible."""
    return (details / (2 * sigma)).asinh()


def _parameters(outputs: Tensor, prediction: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """μ, log s and t."""
    shift, scale, tail = map(_channels_last, outputs.chunk(3, 1))
    log_scale = sigma.log() + softplus(2 * scale)
    return prediction + shift * log_scale.exp(), log_scale, _LEAST_TAIL + tail.sigmoid()


def _masks(coarse: Tensor) -> list[Tensor]:
    """For each coupling, 1 at the details that it moves and 0 elsewhere: (1, 3C, h, w)."""
    parts, *sides = coarse.shape[1:]
    bands, rows, columns = (torch.arange(count, device=coarse.device) for count in (_BANDS * parts, *sides))
    turn = (rows[:, None] + 2 * columns + bands[:, None, None] // parts) % _COUPLINGS
    return [_channels_last((turn[None] == k).to(coarse.dtype)) for k in range(_COUPLINGS)]


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
