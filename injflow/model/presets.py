"""Architectures sized for the data."""

import math
from collections.abc import Callable

from injflow.core import architecture as spec
from injflow.core.architecture import LARGE_PIXELS, Architecture, LayerSpec
from injflow.core.arrays import Shape
from injflow.core.settings import TrainSettings

_MAX_LATENT_DIM = 96
"""A posterior costs a solve for each latent dimension, and an n×n factor. A round number, with no recorded tuning."""
_MAX_LATENT_DIM_WITH_REFINER = 48
"""Half as many for large images, whose solves cost most. A round number, with no recorded tuning."""
_GUIDE_STAGES, _MINUTES_TO_DEEPEN = 7, 10
"""A guide gets this many stages once its budget is worth this many minutes at 64×64. Round numbers, with no recorded
tuning."""


def choose_architecture(settings: TrainSettings, image_shape: Shape, count: int) -> Architecture:
    """The settings' own stack, or their preset sized for `count` images of that shape (C, H, W).

    Unless it is given, n is at most an eighth of the values in an image and a sixteenth of the images.
    """
    if settings.architecture is not None:
        return settings.architecture
    pixels = math.prod(image_shape)
    refined = settings.arch in ("default", "fixed") and pixels > LARGE_PIXELS
    most = _MAX_LATENT_DIM_WITH_REFINER if refined else _MAX_LATENT_DIM
    architecture = PRESETS[settings.arch](
        image_shape, settings.latent_dim or max(1, min(most, pixels // 8, count // 16))
    )
    if refined:
        return architecture.model_copy(update={"refiner": unrolled_for(image_shape, settings.minutes)})
    return architecture


def unrolled_for(shape: Shape, minutes: float) -> spec.UnrolledSpec:
    """Wider where the budget allows enough steps to train a wider network."""
    budget = _minutes_at_64(shape, minutes)
    return spec.UnrolledSpec(width=32 if budget < 60 else 48 if budget < 400 else 64)


def deepened(refiner: spec.UnrolledSpec, shape: Shape, minutes: float) -> spec.UnrolledSpec:
    """A guide's network: the refiner's, with more stages where there is time to train them."""
    stages = _GUIDE_STAGES if _minutes_at_64(shape, minutes) >= _MINUTES_TO_DEEPEN else 0
    return refiner.model_copy(update={"stages": max(refiner.stages, stages)})


def _minutes_at_64(shape: Shape, minutes: float) -> float:
    """The budget that would allow as many steps on images of 64×64."""
    return minutes * 64**2 / math.prod(shape[1:])


def _default(shape: Shape, n: int) -> Architecture:
    manifold: list[LayerSpec] = [spec.LinearSpec()]
    # On large images, couplings overfit and cost time that the residual and the refiner put to better use.
    if math.prod(shape) <= LARGE_PIXELS:
        manifold.append(spec.CouplingSpec(hidden=[min(384, 4 * n)], repeat=6))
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
    if math.prod(shape) <= LARGE_PIXELS:
        return spec.CouplingSpec(hidden=[min(384, 4 * n)], repeat=repeat)
    return spec.ConvCouplingSpec(hidden=[16], repeat=repeat)


def _latent_couplings(n: int, splines: bool = False) -> list[LayerSpec]:
    coupling = spec.CouplingSpec(hidden=[min(128, 8 * n)], transform="spline" if splines else "affine")
    steps: list[LayerSpec] = [coupling, spec.MixSpec()] * 5 if n > 1 else []
    return [*steps, spec.ActNormSpec()]


PRESETS: dict[str, Callable[[Shape, int], Architecture]] = {
    "default": _default,
    "fixed": _default,
    "mflow": _mflow,
    "meflow": _meflow,
    "trumpet": _trumpet,
    "relu": _relu,
}
