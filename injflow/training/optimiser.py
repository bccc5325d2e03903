"""Muon, for convolutions. On a CPU's small batches it needs a fraction of the steps that Adam does.

torch's own takes matrices alone, one at a time, and works in bfloat16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from injflow.core.graphs import Replay

_MOMENTUM = 0.9
"""Nesterov's. A round number, with no recorded tuning."""
_QUINTIC = 3.4445, -4.775, 2.0315
"""The polynomial a s + b s³ + c s⁵ that moves each singular value s towards 1. It is that of `torch.optim.Muon`."""
_ITERATIONS = 5
"""As in `torch.optim.Muon`."""


class Muon(torch.optim.Optimizer):
    """Steps along each kernel's momentum, with all the singular values of that step set near 1."""

    def __init__(self, kernels: Iterable[nn.Parameter], learning_rate: float, decay: float) -> None:
        super().__init__(list(kernels), {"lr": learning_rate, "decay": decay})
        self._replay = Replay()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for kernel in group["params"]:
            if kernel.grad is not None:
                by_shape[kernel.shape].append(kernel)
        for shape, kernels in by_shape.items():
            for kernel in kernels:
                if not self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            gradients = [kernel.grad for kernel in kernels]
            momenta = [self.state[kernel]["momentum"] for kernel in kernels]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            # Channels last, as the kernels are stored, so that neither reshape copies.
            ahead = torch.stack([step.movedim(1, -1) for step in torch._foreach_lerp(gradients, momenta, _MOMENTUM)])
            steps = self._replay(orthogonalised, ahead.flatten(2)).reshape(ahead.shape).movedim(-1, 2)
            stretch = max(1, shape[0] / shape[1:].numel()) ** 0.5
            torch._foreach_mul_(kernels, 1 - group["lr"] * group["decay"])
            torch._foreach_add_(kernels, list(steps), alpha=-group["lr"] * stretch)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Nearly UVᵀ for each USVᵀ in a stack, by Newton-Schulz steps on the smaller Gram matrix."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    gram = matrices @ matrices.mT
    size = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-30
    gram, total = gram / size, torch.diag_embed(size[:, 0].rsqrt().expand(gram.shape[:2]))
    a, b, c = _QUINTIC
    for iteration in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        total = factor @ total
        if iteration < _ITERATIONS - 1:
            gram = factor @ gram @ factor
    return total @ matrices
