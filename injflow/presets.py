"""Architectures sized for the data."""

import math

from injflow.architecture import ActNormSpec, Architecture, AutoregressiveSpec, CouplingSpec, LayerSpec, LinearSpec
from injflow.settings import TrainSettings

_MAX_LATENT_DIM = 96
_MAX_DENSE_PIXELS = 2048


def choose_architecture(settings: TrainSettings, image_shape: tuple[int, ...], count: int) -> Architecture:
    if settings.architecture is not None:
        return settings.architecture
    pixels = math.prod(image_shape)
    n = settings.latent_dim or max(1, min(_MAX_LATENT_DIM, pixels // 8, count // 16))
    manifold: list[LayerSpec]
    if pixels <= _MAX_DENSE_PIXELS or 4 * n >= pixels:
        manifold = [LinearSpec(), CouplingSpec(hidden=[min(384, 4 * n)], repeat=6)]
    else:
        # Dense couplings on every pixel would be slow and would overfit, so they work on the leading principal axes.
        manifold = [LinearSpec(shape=[4 * n]), CouplingSpec(hidden=[2 * n], repeat=4), LinearSpec()]
    density: list[LayerSpec] = [AutoregressiveSpec(hidden=[min(512, 8 * n)], repeat=4), ActNormSpec()]
    return Architecture(latent_dim=n, density=density, manifold=manifold)
