"""The linear algebra that the steps of the recovery share."""

import numpy as np

Array = np.ndarray


def homogeneous(x: Array) -> Array:
    """Append a 1 to each point, so that an affine function is one row: its weights, then its bias."""
    return np.concatenate([x, np.ones((*x.shape[:-1], 1))], axis=-1)


def length(x: Array) -> Array:
    """The Euclidean norm along the last axis."""
    return np.linalg.norm(x, axis=-1)


def extent(x: Array) -> Array:
    """1 + |x|. A ReLU network's values, and so their rounding errors, grow in proportion to it."""
    return 1 + length(x)


def solve(matrix: Array, target: Array) -> Array:
    """The least-squares solution of least norm."""
    return np.linalg.lstsq(matrix, target, rcond=1e-10)[0]


def split_space(rows: Array, tolerance: float = 1e-8) -> tuple[Array, Array]:
    """Orthonormal bases, as rows, of the span of `rows` and of its orthogonal complement."""
    _, values, basis = np.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
    rank = int((values > tolerance).sum())
    return basis[:rank], basis[rank:]


def independent_rows(rows: Array, tolerance: float = 1e-7) -> list[int]:
    """The indices of a well-conditioned basis among `rows`, by Gram–Schmidt with pivoting."""
    chosen: list[int] = []
    while rows.size and length(rows).max() > tolerance:
        chosen.append(int(length(rows).argmax()))
        unit = rows[chosen[-1]] / length(rows[chosen[-1]])
        rows = rows - np.outer(rows @ unit, unit)
    return chosen


def solve_robustly(matrix: Array, target: Array, tolerance: float) -> Array:
    """Reweighted least squares, which leaves the misfit on the rows at fault and does not spread it over all."""
    weights = np.ones((len(matrix), 1))
    for _ in range(12):
        solution = solve(weights * matrix, weights * target)
        misfit = length(matrix @ solution - target)
        if misfit.max() <= tolerance:
            break
        weights = 1 / np.maximum(misfit, max(tolerance, float(np.median(misfit))))[:, None]
    return solution


def satisfy(matrix: Array, bound: Array) -> Array:
    """A small t with `matrix @ t ≥ bound`, or nearly so, by Newton's method on the squared shortfall."""
    ridge = 1e-12

    def cost(t: Array) -> float:
        return float((np.maximum(bound - matrix @ t, 0) ** 2).sum() + ridge * t @ t)

    t = np.zeros(matrix.shape[1])
    for _ in range(40):
        short = matrix @ t < bound
        rows = matrix[short]
        step = np.linalg.solve(rows.T @ rows + ridge * np.eye(len(t)), rows.T @ bound[short]) - t
        before = cost(t)
        fraction = next((0.25**k for k in range(8) if cost(t + 0.25**k * step) < before * (1 - 1e-6)), None)
        if fraction is None:
            break
        t = t + fraction * step
    return t
