"""How well a flow fits a set of images: its range, its density and its likelihood."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from injflow.core.batching import in_batches
from injflow.inference.fixed_size.variational.search import descend
from injflow.model.flow import InjectiveFlow

# Round numbers that bound the time of an evaluation, not tuned.
MAX_IMAGES = 2000
_LIKELIHOOD_IMAGES = 32
_REFINED_IMAGES = 64
_REFINING_STEPS = 200


@dataclass(frozen=True)
class EmbeddingGap:
    """Two estimates of Definition 3's gap, as Euclidean distances between images.

    Any embedding r of the data into the range moves a point at least its distance from the range, so the largest such
    distance bounds the gap from `below`. The projection P is one such r if it is injective on the data, so the
    largest ‖x − P(x)‖ bounds it from `above`. Neither is certain: a sample can miss the farthest point, which makes
    both too small, and a local search can miss the nearest point of the range, which makes the first too large.
    """

    below: float
    above: float


@torch.no_grad()
def embedding_gap(flow: InjectiveFlow, images: Tensor) -> EmbeddingGap:
    """Estimate the gap from images (B, C, H, W), in their own units. Adam searches for the nearest points."""
    errors = (in_batches(flow.project, images, flow.batch_size) - images).flatten(1).norm(dim=1)
    farthest = 0.0
    # No image is farther from the range than from its projection, so the search can stop early.
    for batch in errors.argsort(descending=True).split(min(_REFINED_IMAGES, flow.batch_size)):
        if errors[batch[0]] <= farthest:
            break
        farthest = max(farthest, float(_distances(flow, images[batch]).fmin(errors[batch]).max()))
    return EmbeddingGap(below=farthest, above=float(errors.max()))


def _distances(flow: InjectiveFlow, images: Tensor) -> Tensor:
    """Each image's distance from the range, by a local search from its projection."""

    def distances(codes: Tensor) -> Tensor:
        return (flow.to_units(flow.decode(codes)) - images).flatten(1).norm(dim=1)

    start = flow.encode(flow.standardise(images))
    unit = flow.scale.mean()
    return distances(descend(lambda codes: (distances(codes) / unit).square(), start, _REFINING_STEPS, 0.03))


def wasserstein(first: Tensor, second: Tensor) -> float:
    """W2 between two sets of N images each, in the images' units: the root of min_π mean ‖aᵢ − b_π(i)‖².

    Between equal sets of equal weights, an optimal transport is a matching π. A value that is not finite gives NaN.
    """
    if len(first) != len(second):
        raise ValueError(f"the sets must be of one size, not {len(first)} and {len(second)}.")
    costs = torch.cdist(first.flatten(1).double(), second.flatten(1).double()).square().cpu().numpy()
    if not np.isfinite(costs).all():
        return math.nan
    return float(costs[linear_sum_assignment(costs)].mean()) ** 0.5


@torch.no_grad()
def sample(flow: InjectiveFlow, count: int, seed: int) -> Tensor:
    """F(z) for `count` draws of z ~ N(0, I): (count, C, H, W), in the training images' units."""
    z = torch.randn(count, flow.latent_dim, generator=torch.Generator().manual_seed(seed), device="cpu")
    return in_batches(flow, z.to(flow.scale), flow.batch_size)


def wasserstein_beside_floor(samples: Tensor, images: Tensor) -> tuple[float, float]:
    """W2 from half of the images to as many samples, and to the other half. Finite sets keep both above 0."""
    half = len(images) // 2
    first, second = images[:half], images[half : 2 * half]
    return wasserstein(first, samples[:half]), wasserstein(first, second)


@torch.no_grad()
def likelihood_gaps(flow: InjectiveFlow, images: Tensor) -> Tensor:
    """The layer-wise log-likelihood minus the exact one, in nats, for the first few images."""
    images = images[:_LIKELIHOOD_IMAGES]
    return flow.log_prob(images, "layerwise") - flow.log_prob(images, "exact")
