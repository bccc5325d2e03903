"""R2: multiplication by a matrix of full rank."""

import torch
from torch import Tensor, nn

from injflow.core.arrays import Shape
from injflow.layers.base import Layer, require_growth
from injflow.layers.linear import Mix
from injflow.layers.pca import principal_axes


class Linear(Layer):
    """y = Q diag(exp s) x + b, where Q (d, n) is fixed at the data's principal axes.

    Its columns are orthonormal, so the rank is always full, least squares is x = diag(exp −s) Qᵀ(y − b), and the
    log-volume is Σ s.
    """

    basis: Tensor

    def __init__(self, shape_in: Shape, shape_out: Shape) -> None:
        super().__init__(shape_in, shape_out)
        inputs, outputs = require_growth(shape_in, shape_out)
        self.register_buffer("basis", torch.eye(outputs, inputs))
        self.log_scale = nn.Parameter(torch.zeros(inputs))
        self.shift = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return (self._expand(x.flatten(1) * self.log_scale.exp()) + self.shift).reshape(-1, *self.shape_out)

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self(x), self._log_volume().expand(len(x))

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        x = self._least_squares(y.flatten(1) - self.shift) * (-self.log_scale).exp()
        return x.reshape(-1, *self.shape_in)

    def initialise(self, y: Tensor) -> None:
        data = y.flatten(1)
        self.shift.copy_(data.mean(0))
        axes, spread = principal_axes(data - self.shift, len(self.log_scale))
        self.basis.copy_(axes)
        # Halfway to whitening: the layers below see inputs of order one, with the leading axes still largest.
        self.log_scale.copy_(spread.clamp(min=1e-2).log() / 2)

    def _expand(self, x: Tensor) -> Tensor:
        return x @ self.basis.T

    def _least_squares(self, y: Tensor) -> Tensor:
        return y @ self.basis

    def _log_volume(self) -> Tensor:
        return self.log_scale.sum()


class LearnedLinear(Linear):
    """In place of Q stands W = (Q + (I − QQᵀ)M) B, with M free and B invertible. QᵀW = B, so the rank stays full."""

    def __init__(self, shape_in: Shape, shape_out: Shape) -> None:
        super().__init__(shape_in, shape_out)
        self.tilt = nn.Parameter(torch.zeros_like(self.basis))
        self.mix = Mix(len(self.log_scale))

    def _expand(self, x: Tensor) -> Tensor:
        return self.mix(x) @ self._columns().T

    def _least_squares(self, y: Tensor) -> Tensor:
        columns = self._columns()
        factor = torch.linalg.cholesky_ex(columns.T @ columns).L
        return self.mix.pseudo_inverse(torch.cholesky_solve((y @ columns).T, factor).T)

    def _log_volume(self) -> Tensor:
        columns = self._columns()
        return super()._log_volume() + self.mix.log_scale.sum() + (columns.T @ columns).logdet() / 2

    def _columns(self) -> Tensor:
        tilt = self.tilt / len(self.tilt) ** 0.5
        return self.basis + tilt - self.basis @ (self.basis.T @ tilt)
