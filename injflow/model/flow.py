"""The injective flow F = G∘T0 of Eq. 1."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from injflow.core import batching
from injflow.core.arrays import Shape
from injflow.core.errors import InputError, dimensions
from injflow.layers.base import Chain
from injflow.model.encoder import Encoder
from injflow.model.volume import exact_log_volume, series_log_volume


class InjectiveFlow(nn.Module):
    """Maps latents z (B, n) to codes u = T0(z), and codes to images G(u) (B, C, H, W).

    The layers work on standardised images, (x − offset)/scale for each channel. The public methods take and
    return images in the units of the training images.
    """

    offset: Tensor
    scale: Tensor

    def __init__(self, density: Chain, manifold: Chain, image_shape: Shape, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.density, self.manifold, self.encoder = density, manifold, encoder
        self.image_shape = tuple(image_shape)
        self.latent_dim = density.shape_in[0]
        self.register_buffer("offset", torch.zeros(image_shape[0], 1, 1))
        self.register_buffer("scale", torch.ones(image_shape[0], 1, 1))

    @property
    def batch_size(self) -> int:
        """How many images to pass at once. The layers hold less for each pixel than the residual network does."""
        return 4 * batching.batch_size(self.image_shape, self.scale.device)

    def forward(self, z: Tensor) -> Tensor:
        """F(z), from (B, n) to (B, C, H, W)."""
        return self.to_units(self.decode(self.density(z)))

    def pseudo_inverse(self, x: Tensor) -> Tensor:
        """F†, from (B, C, H, W) to (B, n): a left inverse of F, taken layer by layer."""
        return self.density.pseudo_inverse(self.encode(self.standardise(x)))

    def project(self, x: Tensor) -> Tensor:
        """P = F∘F†. It is idempotent, and in general not orthogonal."""
        return self.to_units(self.decode(self.encode(self.standardise(x))))

    def log_prob(
        self,
        x: Tensor,
        method: Literal["layerwise", "exact", "series"] = "layerwise",
        *,
        terms: int = 200,
        probes: int = 16,
    ) -> Tensor:
        """The log-density on the manifold at P(x), with shape (B,).

        `layerwise` subtracts the sum of the layers' log-volumes (Lemma 8). `exact` subtracts ½ log det JᵀJ of the
        whole map, which costs n passes. `series` estimates that by Eq. 63, with `probes` vectors of signs.
        """
        code = self.encode(self.standardise(x))
        if method == "layerwise":
            return self.decode_with_log_prob(code)[1]

        def image(u: Tensor) -> Tensor:
            return self.to_units(self.decode(u))

        if method == "exact":
            volumes = [exact_log_volume(image, u) for u in code]
        elif method == "series":
            volumes = [series_log_volume(image, u, terms, torch.randn_like(u.repeat(probes, 1)).sign()) for u in code]
        else:
            raise InputError(f"there is no likelihood method '{method}'. Use layerwise, exact or series.")
        return self.code_log_prob(code) - torch.stack(volumes)

    def standardise(self, x: Tensor) -> Tensor:
        """(x − offset)/scale, for images (B, C, H, W) in the training images' units."""
        if x.shape[1:] != self.image_shape:
            raise InputError(f"expected images of B×{dimensions(self.image_shape)}, not {dimensions(x.shape)}.")
        return (x - self.offset) / self.scale

    def to_units(self, standardised: Tensor) -> Tensor:
        """The inverse of `standardise`."""
        return standardised * self.scale + self.offset

    def encode(self, standardised: Tensor) -> Tensor:
        """G†, or the separate encoder where there is one: from standardised images (B, C, H, W) to codes (B, n)."""
        return self.manifold.pseudo_inverse(standardised) if self.encoder is None else self.encoder(standardised)

    def decode(self, code: Tensor) -> Tensor:
        """G, from codes (B, n) to standardised images (B, C, H, W)."""
        return self.manifold(code).reshape(-1, *self.image_shape)

    def code_log_prob(self, code: Tensor) -> Tensor:
        """log p(u) = log N(z; 0, I) − log |det T0′(z)| at z = T0⁻¹(u), from codes (…, n) to (…), in nats."""
        z, log_volume = self.density.pull(code.reshape(-1, self.latent_dim))
        log_normal = -(z.square().sum(1) + self.latent_dim * math.log(2 * math.pi)) / 2
        return (log_normal - log_volume).reshape(code.shape[:-1])

    def decode_with_log_prob(self, code: Tensor) -> tuple[Tensor, Tensor]:
        """The standardised G(u), and Lemma 8's log p(u) − Σ log-volumes (B,), for the images' own units."""
        image, log_volume = self.manifold.push(code)
        # A change of units stretches the manifold's n directions, not all d of the image.
        log_volume = log_volume + self.latent_dim * self.scale.log().mean()
        return image.reshape(-1, *self.image_shape), self.code_log_prob(code) - log_volume
