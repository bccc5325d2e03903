"""The injective flow F = G∘T0 of Eq. 1."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from injflow.errors import InputError, dimensions
from injflow.layers.base import Chain, Shape


class InjectiveFlow(nn.Module):
    """Maps latents z (B, n) to codes u = T0(z), and codes to images G(u) (B, C, H, W).

    The layers work on standardised images, (x − offset)/scale for each channel. The public methods take and
    return images in the units of the training images.
    """

    offset: Tensor
    scale: Tensor

    def __init__(self, density: Chain, manifold: Chain, image_shape: Shape) -> None:
        super().__init__()
        self.density, self.manifold = density, manifold
        self.image_shape = tuple(image_shape)
        self.latent_dim = density.shape_in[0]
        self.register_buffer("offset", torch.zeros(image_shape[0], 1, 1))
        self.register_buffer("scale", torch.ones(image_shape[0], 1, 1))

    def forward(self, z: Tensor) -> Tensor:
        return self.to_units(self.decode(self.density(z)))

    def pseudo_inverse(self, x: Tensor) -> Tensor:
        """F†: a left inverse of F, taken layer by layer."""
        return self.density.pseudo_inverse(self.encode(self.standardise(x)))

    def project(self, x: Tensor) -> Tensor:
        """P = F∘F†. It is idempotent, and in general not orthogonal."""
        return self.to_units(self.decode(self.encode(self.standardise(x))))

    def log_prob(self, x: Tensor, method: Literal["layerwise", "exact"] = "layerwise") -> Tensor:
        """The log-density on the manifold at P(x), with shape (B,).

        `layerwise` subtracts the sum of the layers' log-volumes (Lemma 8); `exact` subtracts ½ log det JᵀJ of
        the whole map, which costs n passes.
        """
        code = self.encode(self.standardise(x))
        if method == "layerwise":
            return self.decode_with_log_prob(code)[1]
        if method != "exact":
            raise InputError(f"there is no likelihood method '{method}'. Use layerwise or exact.")
        return self.code_log_prob(code) - torch.stack([self._exact_log_volume(u) for u in code])

    def standardise(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.image_shape:
            raise InputError(f"expected images of B×{dimensions(self.image_shape)}, not {dimensions(x.shape)}.")
        return (x - self.offset) / self.scale

    def to_units(self, standardised: Tensor) -> Tensor:
        return standardised * self.scale + self.offset

    def encode(self, standardised: Tensor) -> Tensor:
        """G†."""
        return self.manifold.pseudo_inverse(standardised)

    def decode(self, code: Tensor) -> Tensor:
        """G, as a standardised image."""
        return self.manifold(code).reshape(-1, *self.image_shape)

    def code_log_prob(self, code: Tensor) -> Tensor:
        """The density that T0 gives to codes (…, n)."""
        z, log_volume = self.density.pull(code.reshape(-1, self.latent_dim))
        log_normal = -(z.square().sum(1) + self.latent_dim * math.log(2 * math.pi)) / 2
        return (log_normal - log_volume).reshape(code.shape[:-1])

    def decode_with_log_prob(self, code: Tensor) -> tuple[Tensor, Tensor]:
        """G(u), and Lemma 8's value there."""
        image, log_volume = self.manifold.push(code)
        # A change of units stretches the manifold's n directions, not all d of the image.
        log_volume = log_volume + self.latent_dim * self.scale.log().mean()
        return image.reshape(-1, *self.image_shape), self.code_log_prob(code) - log_volume

    def _exact_log_volume(self, code: Tensor) -> Tensor:
        n = self.latent_dim
        directions = torch.eye(n, dtype=code.dtype, device=code.device)
        _, tangents = torch.autograd.functional.jvp(
            self.decode, code.repeat(n, 1), directions, create_graph=code.requires_grad
        )
        return torch.linalg.svdvals((tangents * self.scale).flatten(1)).log().sum()
