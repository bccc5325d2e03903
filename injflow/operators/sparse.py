"""A fixed sparse matrix, applied to many vectors at once."""

from typing import Any

import torch
from torch import Tensor, nn


class _Rows(nn.Module):
    """The matrix in compressed rows. `embedding_bag` is their product with a dense matrix, on any device."""

    columns: Tensor
    values: Tensor
    starts: Tensor

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, count: int) -> None:
        super().__init__()
        order = rows.argsort(stable=True)
        self.register_buffer("columns", columns[order].int())
        self.register_buffer("values", values[order])
        self.register_buffer("starts", torch.searchsorted(rows[order], torch.arange(count)).int())

    def forward(self, vectors: Tensor) -> Tensor:
        table = vectors.detach().T.contiguous()
        return nn.functional.embedding_bag(
            self.columns, table, self.starts, mode="sum", per_sample_weights=self.values
        ).T


class _Product(torch.autograd.Function):
    """The gradient is a product with the stored transpose, which is far quicker than `embedding_bag`'s own."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, matrix: _Rows, transpose: _Rows) -> Tensor:
        context.reverse = transpose, matrix
        return matrix(vectors)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Product.apply(gradient, *context.reverse), None, None


class SparseMatrix(nn.Module):
    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]) -> None:
        super().__init__()
        self.by_row, self.by_column = _Rows(rows, columns, values, shape[0]), _Rows(columns, rows, values, shape[1])

    def forward(self, vectors: Tensor) -> Tensor:
        """M v for each row v."""
        return _Product.apply(vectors, self.by_row, self.by_column)

    def transposed(self, vectors: Tensor) -> Tensor:
        return _Product.apply(vectors, self.by_column, self.by_row)
