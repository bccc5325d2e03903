"""Linear bijections. Each is invertible for any value of its parameters."""

import math

import torch
from torch import Tensor, nn
from torch.linalg import solve_triangular

from injflow.core.arrays import Shape
from injflow.core.errors import InputError
from injflow.layers.base import Layer, require_image
from injflow.layers.pca import principal_axes
from injflow.layers.shaping import rows

_EXPONENTIAL_TERMS = {torch.float64: 18, torch.float32: 10}
"""For ‖W‖ < 1 the first term left out is below 1/(k + 1)!, which is under that precision's rounding."""


class ActNorm(Layer):
    """y = x·exp(s) + b, for each channel. The log-volume is Σ s times the number of pixels."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape)
        self.log_scale = nn.Parameter(torch.zeros(shape[0], *[1] * (len(shape) - 1)))
        self.shift = nn.Parameter(torch.zeros_like(self.log_scale))

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        log_volume = self.log_scale.sum() * math.prod(self.shape_in[1:])
        return x * self.log_scale.exp() + self.shift, log_volume.expand(len(x))

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return (y - self.shift) * (-self.log_scale).exp()

    def initialise(self, y: Tensor) -> None:
        std, mean = torch.std_mean(rows(y), 0, correction=0)
        self.shift.copy_(mean.view_as(self.shift))
        self.log_scale.copy_(std.clamp(min=1e-3).log().view_as(self.log_scale))


class Mix(Layer):
    """y = L U diag(exp s) x + b on vectors (B, size), with L and U unit triangular. The log-volume is Σ s.

    zuko's LU transform leaves the diagonal free to reach zero.
    """

    def __init__(self, size: int, bias: bool = False) -> None:
        super().__init__((size,), (size,))
        self.triangles = nn.Parameter(torch.zeros(size, size))
        self.log_scale = nn.Parameter(torch.zeros(size))
        self.shift = nn.Parameter(torch.zeros(size)) if bias else 0.0

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = self._factors()
        return (x * self.log_scale.exp()) @ upper.T @ lower.T + self.shift, self.log_scale.sum().expand(len(x))

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        lower, upper = self._factors()
        x = solve_triangular(upper, solve_triangular(lower, (y - self.shift).T, upper=False), upper=True)
        return x.T * (-self.log_scale).exp()

    def _factors(self) -> tuple[Tensor, Tensor]:
        identity = torch.eye(len(self.log_scale), dtype=self.log_scale.dtype, device=self.log_scale.device)
        # Random triangular matrices are ill-conditioned unless their entries shrink with their size.
        triangles = self.triangles / len(identity) ** 0.5
        return identity + triangles.tril(-1), identity + triangles.triu(1)


class Rotation(Layer):
    """y = Q x + b, where Q is the product of `rank` reflections: an orthogonal d×d matrix at a cost of d·rank.

    It starts by turning the first `rank` entries onto the data's principal axes.
    """

    def __init__(self, shape: Shape, rank: int) -> None:
        super().__init__(shape, shape)
        size = math.prod(shape)
        if rank > size:
            raise InputError(f"its rank, {rank}, is more than its {size} entries.")
        self.normals = nn.Parameter(torch.eye(size, rank))
        self.shift = nn.Parameter(torch.zeros(size))

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return (self._turn(x.flatten(1), back=False) + self.shift).reshape(x.shape), x.new_zeros(len(x))

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return self._turn(y.flatten(1) - self.shift, back=True).reshape(y.shape)

    def initialise(self, y: Tensor) -> None:
        self.shift.copy_(y.flatten(1).mean(0))
        axes, _ = principal_axes(y.flatten(1) - self.shift, self.normals.shape[1])
        # A reflection depends only on its normal's direction. Long normals make an optimiser's steps small turns.
        self.normals.copy_(len(axes) ** 0.5 * torch.geqrf(axes)[0].tril(-1).fill_diagonal_(1))

    def _turn(self, x: Tensor, back: bool) -> Tensor:
        """Q = I − V T⁻¹ Vᵀ, where T is the upper triangle of VᵀV with its diagonal halved."""
        gram = self.normals.T @ self.normals
        triangle = gram.triu(1) + gram.diagonal().diag() / 2
        weights = solve_triangular(triangle.T if back else triangle, (x @ self.normals).T, upper=not back)
        return x - weights.T @ self.normals.T


class ConvExponential(Layer):
    """y = exp(W) x for a convolution W. Its inverse is exp(−W), and its log-determinant is W's trace."""

    def __init__(self, shape: Shape, kernel: int) -> None:
        super().__init__(require_image(shape), shape)
        if kernel % 2 == 0:
            raise InputError(f"its kernel must have an odd size, not {kernel}.")
        self.raw_kernel = nn.Parameter(torch.zeros(shape[0], shape[0], kernel, kernel))

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kernel = self._kernel()
        centre = kernel.shape[-1] // 2
        trace = kernel[:, :, centre, centre].diagonal().sum() * math.prod(self.shape_in[1:])
        return _exponential(kernel, x), trace.expand(len(x))

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return _exponential(-self._kernel(), y)

    def _kernel(self) -> Tensor:
        """With ‖W‖∞ below 1, the series reaches the last digit in a fixed number of terms."""
        return self.raw_kernel / (1 + self.raw_kernel.abs().sum((1, 2, 3), keepdim=True))


def _exponential(kernel: Tensor, x: Tensor) -> Tensor:
    total = term = x
    for order in range(1, _EXPONENTIAL_TERMS[x.dtype] + 1):
        term = nn.functional.conv2d(term, kernel, padding="same") / order
        total = total + term
    return total
