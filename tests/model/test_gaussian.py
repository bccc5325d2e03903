import pytest
import torch

from injflow.model.gaussian import CausalGaussian, neighbourhood

SHAPES = [(1, 5, 6), (3, 4, 3), (1, 1, 7), (2, 4, 1)]


def example(shape):
    """A Gaussian, and its W written out from the pixels' coordinates."""
    lags, inside = neighbourhood(shape)
    pixels = inside.shape[1]
    gaussian = CausalGaussian(
        torch.rand(pixels).double() + 0.5, 0.3 * torch.randn(inside.shape).double() * inside, lags
    )
    offsets = [(0, dy, dx) for dy in (-2, -1) for dx in range(-2, 3)] + [(0, 0, -2), (0, 0, -1)]
    offsets += [(-1, 0, 0), (-1, 0, -1), (-1, -1, -1), (-1, -1, 0), (-1, -1, 1)] * (shape[0] > 1)
    index = {tuple(place): i for i, place in enumerate(torch.ones(shape).nonzero().tolist())}
    phi = torch.zeros(pixels, pixels).double()
    for (c, y, x), i in index.items():
        for j, (dc, dy, dx) in enumerate(offsets):
            if (c + dc, y + dy, x + dx) in index:
                phi[i, index[c + dc, y + dy, x + dx]] = gaussian.weights[j, i]
    assert phi.triu().eq(0).all()
    return gaussian, (torch.eye(pixels) - phi) / gaussian.scale[:, None]


@pytest.mark.parametrize("shape", SHAPES)
def test_products_match_the_matrix(shape):
    gaussian, matrix = example(shape)
    vectors = torch.randn(4, len(matrix)).double()
    torch.testing.assert_close(gaussian.whiten(vectors), vectors @ matrix.T)
    torch.testing.assert_close(gaussian.whiten_transposed(vectors), vectors @ matrix)
    torch.testing.assert_close(gaussian.precision_diagonal(), (matrix.T @ matrix).diagonal())


@pytest.mark.parametrize("shape", SHAPES)
def test_density_is_the_multivariate_normal(shape):
    gaussian, matrix = example(shape)
    vectors = torch.randn(4, len(matrix)).double()
    normal = torch.distributions.MultivariateNormal(0 * vectors[0], precision_matrix=matrix.T @ matrix)
    torch.testing.assert_close(gaussian.log_prob(vectors), normal.log_prob(vectors))
