"""Coil sensitivity maps from the fully sampled centre of k-space, by ESPIRiT (Uecker et al., 2014).

Patches of the centre span a subspace. Projecting every patch of k-space onto it is, in the image, a Hermitian K×K
matrix at each pixel. The coils' sensitivities there are its eigenvectors of eigenvalue 1, which `eigenmaps` finds.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from injflow.core.eigen import eigh
from injflow.physics.centre import central

_KERNEL = 6
"""The side of a patch, as in the method's paper."""
_LEAST_SINGULAR_VALUE, _MOST_SINGULAR_VALUE = 0.005, 0.5
"""Bounds on the cut-off, as shares of the largest singular value. The lower one is below the usual 0.02, which loses
signal in simulated scans of validation brains. The upper one keeps some kernels however high the noise."""
_NOISE_SHARE = 0.2
"""The share of the singular values, from the smallest, that is taken for noise. Signal fills up to half of them."""
_NOISE_MARGIN = 1.5
"""The noise level from those is too low where patches overlap, and is multiplied by this. Not tuned."""


def to_image(kspace: Tensor) -> Tensor:
    """The centred orthonormal inverse Fourier transform of the last two axes."""
    return torch.fft.fftshift(torch.fft.ifft2(torch.fft.ifftshift(kspace, (-2, -1)), norm="ortho"), (-2, -1))


def to_kspace(images: Tensor) -> Tensor:
    """The inverse of `to_image`."""
    return torch.fft.fftshift(torch.fft.fft2(torch.fft.ifftshift(images, (-2, -1)), norm="ortho"), (-2, -1))


def resized(kspace: Tensor, sides: tuple[int, ...]) -> Tensor:
    """Centred k-space, cropped or padded with zeros to these sides."""
    result = kspace.new_zeros(*kspace.shape[:-2], *sides)
    kept = tuple(map(min, kspace.shape[-2:], sides))
    central(result, kept).copy_(central(kspace, kept))
    return result


def blurred_views(kspace: Tensor, widths: tuple[int, ...], sides: tuple[int, ...]) -> Tensor:
    """Each coil's image (…, K, *sides), from the centre of its k-space under a Hann window of these widths."""
    rows, columns = (
        torch.cos(math.pi * (offsets(side, kspace) / (max(width, 4) + 1)).clamp(-0.5, 0.5)) ** 2
        for side, width in zip(kspace.shape[-2:], widths, strict=True)
    )
    return to_image(resized(kspace * (rows[:, None] * columns), sides))


def in_phase(maps: Tensor, views: Tensor) -> Tensor:
    """Maps (…, K, H, W) with the phase at each pixel that makes Sᴴ v positive, for the coil images v in `views`."""
    angle = (maps.conj() * views).sum(-3, keepdim=True).angle()
    return maps * torch.polar(torch.ones_like(angle), angle)


def unit(maps: Tensor) -> Tensor:
    """Maps (…, K, H, W), scaled so that their squares sum to 1 at each pixel."""
    length = root_sum_of_squares(maps).unsqueeze(-3)
    return torch.where(length > 0, maps * (1 / length), maps.shape[-3] ** -0.5)


def root_sum_of_squares(views: Tensor) -> Tensor:
    """√Σ|v_k|², from (…, K, H, W) to (…, H, W)."""
    return (views.real.square() + views.imag.square()).sum(-3).sqrt()


def mixed(matrix: Tensor, coils: Tensor) -> Tensor:
    """`matrix` (…, J, K), applied to the coil axis of (…, K, H, W)."""
    return (matrix @ coils.flatten(-2)).unflatten(-1, coils.shape[-2:])


def principal_coils(kspace: Tensor, most: int) -> Tensor:
    """Orthonormal rows (…, up to `most`, K) that mix coils (…, K, H, W) into virtual ones, the strongest first."""
    samples = kspace.flatten(-2)
    # On the CPU, so that the vectors' arbitrary phases are the same for every device.
    vectors = torch.linalg.eigh((samples @ samples.mH).to("cpu", torch.cdouble)).eigenvectors
    return vectors.flip(-1)[..., :most].mH.resolve_conj().to(kspace)


def projector(centres: Tensor, noise_std: Tensor) -> Tensor:
    """The projection onto the patches' subspace, (B, K, i, j, K, i, j), for fully sampled `centres` (B, K, h, w).

    K ≥ 2, and `noise_std` (B,) bounds the noise of a real or imaginary part from above.
    """
    count, coils = centres.shape[:2]
    kernel = [min(_KERNEL, side // 3) for side in centres.shape[2:]]
    windows = centres.unfold(2, kernel[0], 1).unfold(3, kernel[1], 1)
    # The calibration matrix, with a column for each patch.
    patches = windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
    rank = min(patches.shape[1:])
    # Squaring loses singular values below a thousandth of the largest, which are under the cut-off anyway.
    squares, basis = (part.flip(-1)[..., :rank] for part in eigh(patches @ patches.mH))
    singular_values = squares.clamp(min=0).sqrt()
    cut_off = _cut_off(singular_values, tuple(patches.shape[1:]), noise_std[:, None])
    basis = basis * (singular_values >= cut_off)[:, None]
    return (basis @ basis.mH).reshape(count, coils, *kernel, coils, *kernel)


def _cut_off(values: Tensor, shape: tuple[int, ...], noise_std: Tensor) -> Tensor:
    """The largest singular value that noise alone gives. With a fixed cut-off, a noisy scan's maps are noise too."""
    expected = _white_noise_singular_values(shape).to(values)
    count = math.ceil(_NOISE_SHARE * values.shape[1])
    level = (_NOISE_MARGIN * (values / expected)[:, -count:].mean(1, keepdim=True)).minimum(noise_std)
    return (level * expected[0]).clamp(_LEAST_SINGULAR_VALUE * values[:, :1], _MOST_SINGULAR_VALUE * values[:, :1])


@lru_cache(64)
def _white_noise_singular_values(shape: tuple[int, ...]) -> Tensor:
    white = torch.randn(shape, dtype=torch.cfloat, generator=torch.Generator().manual_seed(0), device="cpu")
    return math.sqrt(2) * torch.linalg.svdvals(white)


def offsets(side: int, like: Tensor) -> Tensor:
    """Of each sample or pixel along a side, from its centre."""
    return torch.arange(side, device=like.device, dtype=like.real.dtype) - side // 2
