"""Small operations on tensors whose first axis is the scan."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def flat(values: Tensor) -> Tensor:
    """(B, …) as real vectors (B, M). A complex entry becomes two."""
    real = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
    return real.reshape(len(real), -1)


def per_scan(values: Tensor, like: Tensor) -> Tensor:
    """(B,), with axes added so that it broadcasts to `like` (B, …)."""
    return values.view(-1, *[1] * (like.ndim - 1))


def matching(values: Tensor, like: Tensor) -> Tensor:
    """Real or complex values, on the device of the real tensor `like` and at its precision."""
    return values.to(like.device, like.dtype.to_complex() if values.is_complex() else like.dtype)


def compact(values: Tensor) -> Tensor:
    """Values (B, …) for broadcasting, with one entry along each later axis on which they do not vary."""
    for axis in range(1, values.ndim):
        if values.shape[axis] > 1 and (values == values.narrow(axis, 0, 1)).all():
            values = values.narrow(axis, 0, 1)
    return values


def peak_of(images: Tensor) -> Tensor:
    """The 99.9th percentile of each image's magnitude (B,), or a quarter of its maximum where few pixels are bright."""
    magnitudes = images.abs().amax(1).flatten(1)
    percentile = magnitudes.kthvalue(max(1, round(0.999 * magnitudes.shape[1])), 1).values
    return percentile.maximum(magnitudes.amax(1) / 4).clamp(min=1e-6)


def gradient(images: Tensor) -> Tensor:
    """Forward differences of images (…, H, W) down and across, (2, …, H, W). The last of each is zero."""
    return torch.stack([pad(images.diff(dim=-2), (0, 0, 0, 1)), pad(images.diff(dim=-1), (0, 1))])


def gradient_transposed(differences: Tensor) -> Tensor:
    """The adjoint of `gradient`."""
    down, across = pad(differences[0, ..., :-1, :], (0, 0, 1, 1)), pad(differences[1, ..., :-1], (1, 1))
    return -(down.diff(dim=-2) + across.diff(dim=-1))
