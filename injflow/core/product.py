"""A linear map with a known transpose, as one step for autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


class Product(torch.autograd.Function):
    """The gradient is a product with the transpose, which is far quicker than autograd's own and stores nothing."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, matrix: Map, transpose: Map) -> Tensor:
        context.reverse = transpose, matrix
        return matrix(vectors.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return Product.apply(gradient, *context.reverse), None, None
