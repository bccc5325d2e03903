"""A separate encoder, as in Mₑ-flows: it is trained to invert G, and is not bound to."""

import math

from torch import Tensor, nn
from zuko.nn import MLP

from injflow.core.arrays import Shape
from injflow.layers.coupling import zeroed
from injflow.layers.pca import principal_axes


class Encoder(nn.Module):
    """A linear map plus a dense network, from standardised images to codes."""

    def __init__(self, image_shape: Shape, latent_dim: int, hidden: list[int]) -> None:
        super().__init__()
        self.pixels = math.prod(image_shape)
        self.linear = zeroed(nn.Linear(self.pixels, latent_dim))
        self.network = MLP(self.pixels, latent_dim, hidden, activation=nn.SiLU)
        zeroed(self.network[-1])

    def forward(self, images: Tensor) -> Tensor:
        # The divisor keeps an optimiser's step on d weights from moving a code by d times as much.
        return self.linear(images.flatten(1) / self.pixels**0.5) + self.network(images.flatten(1))

    def initialise(self, images: Tensor, codes: Tensor) -> None:
        """Start as the regression of the codes on the images' leading principal axes."""
        inputs = images.flatten(1) / self.pixels**0.5
        centred = inputs - inputs.mean(0)
        axes, spread = principal_axes(centred, min(2 * codes.shape[1], self.pixels))
        slopes = (centred @ axes).T @ codes / len(codes) / (spread.square() + 1e-6 * spread[0].square())[:, None]
        self.linear.weight.copy_((axes @ slopes).T)
        self.linear.bias.copy_(codes.mean(0) - self.linear.weight @ inputs.mean(0))
