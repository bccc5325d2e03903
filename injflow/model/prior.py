"""Everything that is learned from clean images."""

import math
from typing import Any

import torch
from torch import Tensor

from injflow.core.architecture import LARGE_PIXELS, Architecture
from injflow.core.arrays import Shape
from injflow.core.batching import batch_size, in_batches
from injflow.model.base import BasePrior
from injflow.model.build import build_flow
from injflow.model.gaussian import CausalGaussian
from injflow.model.residual import ResidualModel
from injflow.model.unrolled import UnrolledNetwork


class Prior(BasePrior):
    """An injective flow, and the residual model that covers what its range misses.

    `codes` are the points from which a range projection may start. `bounds` are the lowest and highest values
    that a pixel can take. `projection_error` is the mean squared distance of standardised validation images from
    their projections. `held_out` holds the images on which each operator is tried out. They and the codes are the
    prior's own samples, unless it was trained with `keep_training_codes`. `report` says how training went.
    """

    kind = "fixed_size"
    codes: Tensor
    bounds: Tensor
    projection_error: Tensor
    held_out: Tensor

    def __init__(
        self, architecture: Architecture, image_shape: Shape, code_count: int = 1, held_out_count: int = 0
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.flow = build_flow(architecture, image_shape)
        self.residual = ResidualModel(image_shape, architecture.residual_width)
        self.refiner = None if architecture.refiner is None else UnrolledNetwork(image_shape, architecture.refiner)
        self.report: dict[str, Any] = {}
        self.register_buffer("codes", torch.zeros(code_count, architecture.latent_dim))
        self.register_buffer("bounds", torch.tensor([-math.inf, math.inf]))
        self.register_buffer("projection_error", torch.zeros(()))
        self.register_buffer("held_out", torch.zeros(held_out_count, *image_shape))

    @property
    def image_shape(self) -> Shape:
        """(C, H, W): the one size that this prior serves."""
        return self.flow.image_shape

    @property
    def device(self) -> torch.device:
        return self.codes.device

    @property
    def batch_size(self) -> int:
        """How many images to pass through the residual network at once."""
        return batch_size(self.image_shape, self.device)

    @property
    def is_large(self) -> bool:
        """Whether inference must spare the residual network, and share b and S between codes."""
        return math.prod(self.image_shape) > LARGE_PIXELS

    @property
    def is_linear(self) -> bool:
        """Whether G is affine."""
        return all(layer.kind == "linear" for layer in self.architecture.manifold)

    @property
    def mirrored(self) -> bool:
        """Whether it was trained on left-right flips too."""
        return bool(self.report.get("mirrored"))

    @property
    def code_spread(self) -> Tensor:
        """The standard deviation of each entry of the stored codes, (n,)."""
        return self.codes.std(0, correction=0).clamp(min=1e-2)

    def encode(self, images: Tensor) -> Tensor:
        """G†, from standardised images (B, C, H, W) to codes (B, n)."""
        return in_batches(self.flow.encode, images, self.flow.batch_size)

    def decode(self, codes: Tensor) -> Tensor:
        """G(u), standardised and flattened to (B, d)."""
        return in_batches(self.flow.decode, codes, self.flow.batch_size).flatten(1)

    def conditional(self, codes: Tensor) -> tuple[Tensor, CausalGaussian]:
        """x given u: its mean (B, d) and the Gaussian around it, standardised."""
        points = self.decode(codes).view(-1, *self.image_shape)
        means, parts = zip(*map(self.residual, points.split(self.batch_size)), strict=True)
        scale, weights = torch.cat([part.scale for part in parts]), torch.cat([part.weights for part in parts])
        return torch.cat(means), CausalGaussian(scale, weights, self.residual.lags)

    def to_images(self, rows: Tensor) -> Tensor:
        """From standardised rows (…, d) to images (…, C, H, W) in the training images' units."""
        return self.flow.to_units(rows.unflatten(-1, self.image_shape))

    def clip(self, images: Tensor) -> Tensor:
        """Images in the training images' units, brought within `bounds`."""
        return images.clamp(self.bounds[0], self.bounds[1])
