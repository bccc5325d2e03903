"""Architectures sized for the data."""

import math
from collections.abc import Callable

from injflow import architecture as spec
from injflow.architecture import Architecture, LayerSpec
from injflow.settings import TrainSettings

Shape = tuple[int, ...]

_MAX_LATENT_DIM = 96
_MAX_DENSE_PIXELS = 2048


def choose_architecture(settings: TrainSettings, image_shape: Shape, count: int) -> Architecture:
    if settings.architecture is not None:
        return settings.architecture
    n = settings.latent_dim or max(1, min(_MAX_LATENT_DIM, math.prod(image_shape) // 8, count // 16))
    return PRESETS[settings.arch](image_shape, n)


def _default(shape: Shape, n: int) -> Architecture:
    pixels = math.prod(shape)
    manifold: list[LayerSpec]
    if pixels <= _MAX_DENSE_PIXELS or 4 * n >= pixels:
        manifold = [spec.LinearSpec(), spec.CouplingSpec(hidden=[min(384, 4 * n)], repeat=6)]
    else:
        # Dense couplings on every pixel would be slow and would overfit, so they work on the leading principal axes.
        manifold = [spec.LinearSpec(shape=[4 * n]), spec.CouplingSpec(hidden=[2 * n], repeat=4), spec.LinearSpec()]
    density: list[LayerSpec] = [spec.AutoregressiveSpec(hidden=[min(512, 8 * n)], repeat=4), spec.ActNormSpec()]
    return Architecture(latent_dim=n, density=density, manifold=manifold)


def _mflow(shape: Shape, n: int) -> Architecture:
    """Appendix B.1: couplings, zero padding, couplings. Without the rotation, the range would start as n pixels."""
    manifold = [spec.ZeroPadSpec(), spec.RotationSpec(rank=n), _image_couplings(shape, n, 5)]
    return Architecture(latent_dim=n, density=_latent_couplings(n, splines=True), manifold=manifold)


def _meflow(shape: Shape, n: int) -> Architecture:
    return _mflow(shape, n).model_copy(update={"encoder": [min(384, 4 * n)] * 2})


def _trumpet(shape: Shape, n: int) -> Architecture:
    """Appendix B.2: 1×1 convolutions double the size, each followed by couplings. Built from the image down."""
    channels, height, width = shape
    downwards: list[LayerSpec] = []
    while channels * height * width >= 4 * n:
        if height % 2 == width % 2 == 0 and (channels % 2 or height * width > n):
            downwards.append(spec.SqueezeSpec())
            channels, height, width = 4 * channels, height // 2, width // 2
        if channels % 2:
            break
        downwards += [spec.ConvCouplingSpec(repeat=2), spec.Conv1x1Spec(channels=channels)]
        channels //= 2
    downwards += [spec.ConvCouplingSpec(repeat=2), spec.LinearSpec(shape=[channels, height, width], learn=True)]
    return Architecture(latent_dim=n, density=_latent_couplings(n), manifold=downwards[::-1])


def _relu(shape: Shape, n: int) -> Architecture:
    manifold = [spec.ReluNetworkSpec(), _image_couplings(shape, n, 4)]
    return Architecture(latent_dim=n, density=_latent_couplings(n), manifold=manifold)


def _image_couplings(shape: Shape, n: int, repeat: int) -> LayerSpec:
    if math.prod(shape) <= _MAX_DENSE_PIXELS:
        return spec.CouplingSpec(hidden=[min(384, 4 * n)], repeat=repeat)
    return spec.ConvCouplingSpec(hidden=[16], repeat=repeat)


def _latent_couplings(n: int, splines: bool = False) -> list[LayerSpec]:
    coupling = spec.CouplingSpec(hidden=[min(128, 8 * n)], transform="spline" if splines else "affine")
    steps: list[LayerSpec] = [coupling, spec.MixSpec()] * 5 if n > 1 else []
    return [*steps, spec.ActNormSpec()]


PRESETS: dict[str, Callable[[Shape, int], Architecture]] = {
    "default": _default,
    "mflow": _mflow,
    "meflow": _meflow,
    "trumpet": _trumpet,
    "relu": _relu,
}
