"""From the description of a stack to its layers."""

import math

from injflow import architecture as spec
from injflow.errors import InputError, dimensions
from injflow.layers.autoregressive import Autoregressive
from injflow.layers.base import Chain, Layer, Shape
from injflow.layers.coupling import Coupling
from injflow.layers.linear import ActNorm, Linear
from injflow.model.flow import InjectiveFlow


def build_flow(architecture: spec.Architecture, image_shape: Shape) -> InjectiveFlow:
    latent = (architecture.latent_dim,)
    density = _chain("density", architecture.density, latent, latent)
    return InjectiveFlow(density, _chain("manifold", architecture.manifold, latent, image_shape), image_shape)


def _chain(name: str, specs: list[spec.LayerSpec], start: Shape, end: Shape) -> Chain:
    layers: list[Layer] = []
    shape, place = start, "it has no layers, so it"
    for number, item in enumerate(specs, 1):
        place = f"layer {number} ({item.kind})"
        try:
            for index in range(getattr(item, "repeat", 1)):
                layers.append(_layer(item, shape, end, index))
                shape = layers[-1].shape_out
        except InputError as error:
            raise InputError(f"in the {name}, {place} does not fit: {error}") from None
    if math.prod(shape) != math.prod(end):
        raise InputError(f"in the {name}, {place} ends at {dimensions(shape)}, but {dimensions(end)} is needed.")
    return Chain(start, layers)


def _layer(item: spec.LayerSpec, shape: Shape, end: Shape, index: int) -> Layer:
    match item:
        case spec.LinearSpec():
            return Linear(shape, tuple(item.shape or end))
        case spec.ActNormSpec():
            return ActNorm(shape)
        case spec.CouplingSpec():
            return Coupling(shape, index, item.hidden)
        case spec.AutoregressiveSpec():
            return Autoregressive(shape, index, item.hidden, item.passes)
