"""Coil sensitivity maps from the fully sampled centre of k-space, by ESPIRiT (Uecker et al., 2014).

Patches of the centre span a subspace. Projecting every patch of k-space onto it is, in the image, a Hermitian K×K
matrix at each pixel. The coils' sensitivities there are its eigenvectors of eigenvalue 1.
"""

import math

import torch
from torch import Tensor

MIN_CENTRE = 12
"""A narrower centre holds too few patches of four samples a side, and blurred coil images then serve better."""
_KERNEL = 6
"""The side of a patch, as in the method's paper."""
_LEAST_SINGULAR_VALUE, _MOST_SINGULAR_VALUE = 0.005, 0.5
"""Bounds on the cut-off, as shares of the largest. On simulated scans of validation brains the lower one gained
0.4 dB over the usual 0.02. The upper one keeps some kernels however high the noise."""
_NOISE_SHARE = 0.2
"""The share of the singular values, from the smallest, that is taken for noise. Signal fills up to half of them."""
_NOISE_MARGIN = 1.5
"""That estimate is low where patches overlap. A round number, not tuned."""
_ENTRIES_AT_ONCE = 2**21
"""Bounds the memory of the pixels' matrices."""


def central(array: Tensor, sides: tuple[int, ...]) -> Tensor:
    """The block of the last two axes that has these sides, about index N // 2."""
    for axis, side in zip((-2, -1), sides, strict=True):
        array = array.narrow(axis, array.shape[axis] // 2 - side // 2, side)
    return array


def full_centre(mask: Tensor, most: int) -> tuple[int, int]:
    """The sides, up to `most`, of a fully sampled block about the centre of the mask (H, W), grown evenly."""
    sides = [0, 0]
    for _ in range(most):
        for axis in (0, 1):
            grown = [max(1, side + (other == axis)) for other, side in enumerate(sides)]
            if grown[axis] <= min(most, mask.shape[axis]) and central(mask, tuple(grown)).all():
                sides = grown
    return sides[0], sides[1]


def to_image(kspace: Tensor) -> Tensor:
    """The centred orthonormal inverse Fourier transform of the last two axes."""
    return torch.fft.fftshift(torch.fft.ifft2(torch.fft.ifftshift(kspace, (-2, -1)), norm="ortho"), (-2, -1))


def blurred_views(kspace: Tensor, widths: tuple[int, ...]) -> Tensor:
    """Each coil's image (K, H, W), from a central block of k-space under a Hann window of these widths."""
    rows, columns = (
        torch.cos(math.pi * (_offsets(side, kspace) / (max(width, 4) + 1)).clamp(-0.5, 0.5)) ** 2
        for side, width in zip(kspace.shape[1:], widths, strict=True)
    )
    return to_image(kspace * rows[:, None] * columns)


def in_phase(maps: Tensor, views: Tensor) -> Tensor:
    """Maps (…, K, H, W), turned at each pixel so that they explain the views (K, H, W) by a positive image."""
    angle = (maps.conj() * views).sum(-3, keepdim=True).angle()
    return maps * torch.polar(torch.ones_like(angle), angle)


def unit(maps: Tensor) -> Tensor:
    """Maps (K, H, W), scaled so that their squares sum to 1 at each pixel."""
    length = root_sum_of_squares(maps)
    return torch.where(length > 0, maps / length, len(maps) ** -0.5)


def root_sum_of_squares(views: Tensor) -> Tensor:
    """√Σ|v_k|², from (…, K, H, W) to (…, H, W)."""
    return (views.real.square() + views.imag.square()).sum(-3).sqrt()


def principal_coils(kspace: Tensor, most: int) -> Tensor:
    """Orthonormal rows (up to `most`, K) that mix coils (K, H, W) into virtual ones, the strongest first."""
    samples = kspace.flatten(1)
    return (
        torch.linalg.eigh((samples @ samples.mH).to(torch.cdouble)).eigenvectors.flip(1)[:, :most].mH.to(kspace.dtype)
    )


def espirit(centre: Tensor, sides: tuple[int, ...], noise_std: float) -> tuple[Tensor, Tensor]:
    """The two leading eigenvalues (2, H, W) and unit eigenvectors (2, K, H, W), on a grid of these sides.

    `centre` (K, h, w) is fully sampled, with K ≥ 2. `noise_std` bounds the noise of a real or imaginary part from
    above. An eigenvector's phase is arbitrary at each pixel. A second eigenvalue near 1 marks where two parts of the
    object overlap.
    """
    coils, kernel = len(centre), [min(_KERNEL, side // 3) for side in centre.shape[1:]]
    patches = centre.unfold(1, kernel[0], 1).unfold(2, kernel[1], 1).permute(0, 3, 4, 1, 2).flatten(3).flatten(0, 2)
    basis, values, _ = torch.linalg.svd(patches, full_matrices=False)
    basis = basis[:, values >= _cut_off(values, patches.shape, noise_std)]
    projector = (basis @ basis.mH).reshape(coils, *kernel, coils, *kernel)
    down, across = (_waves(side, width, centre) for side, width in zip(sides, kernel, strict=True))
    eigenvalues, eigenvectors = [], []
    for rows in down.split(max(1, _ENTRIES_AT_ONCE // (sides[1] * coils**2))):
        matrices = torch.einsum("yajbl,xjl->yxab", torch.einsum("aijbkl,yik->yajbl", projector, rows), across)
        found = torch.linalg.eigh(matrices)
        eigenvalues.append(found.eigenvalues[..., -2:].flip(-1))
        eigenvectors.append(found.eigenvectors[..., -2:].flip(-1))
    return torch.cat(eigenvalues).permute(2, 0, 1), torch.cat(eigenvectors).permute(3, 2, 0, 1).contiguous()


def _cut_off(values: Tensor, shape: torch.Size, noise_std: float) -> Tensor:
    """The largest singular value that noise alone gives. With a fixed cut-off, a noisy scan's maps are noise too."""
    white = torch.randn(shape, dtype=torch.cfloat, generator=torch.Generator().manual_seed(0), device="cpu")
    expected, count = math.sqrt(2) * torch.linalg.svdvals(white).to(values), math.ceil(_NOISE_SHARE * len(values))
    level = (_NOISE_MARGIN * (values / expected)[-count:].mean()).clamp(max=noise_std)
    return (level * expected[0]).clamp(_LEAST_SINGULAR_VALUE * values[0], _MOST_SINGULAR_VALUE * values[0])


def _waves(side: int, width: int, like: Tensor) -> Tensor:
    """exp(2πi (j − l) x/side)/width, for each pixel x and each pair j, l of a patch's samples."""
    steps = _offsets(width, like)
    return torch.exp(2j * math.pi * (steps[:, None] - steps) * _offsets(side, like)[:, None, None] / side) / width


def _offsets(side: int, like: Tensor) -> Tensor:
    return torch.arange(side, device=like.device, dtype=like.real.dtype) - side // 2
