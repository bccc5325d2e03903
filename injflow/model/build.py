"""From the description of a stack to its layers."""

import math

from injflow.core import architecture as spec
from injflow.core.arrays import Shape
from injflow.core.errors import InputError, StackError, dimensions
from injflow.layers.autoregressive import Autoregressive
from injflow.layers.base import Chain, Layer, require_growth, require_image
from injflow.layers.coupling import ConvCoupling, Coupling
from injflow.layers.expansion import LearnedLinear, Linear
from injflow.layers.linear import ActNorm, Mix, Rotation
from injflow.layers.relu import InjectiveReLU, InjectiveReLUConv, InjectiveReLUNetwork
from injflow.layers.shaping import PerPixel, Reshape, Squeeze, ZeroPad
from injflow.model.encoder import Encoder
from injflow.model.flow import InjectiveFlow


def build_flow(architecture: spec.Architecture, image_shape: Shape) -> InjectiveFlow:
    """The untrained flow F = G∘T0 for images of that shape (C, H, W). A stack that does not fit is a `StackError`."""
    n, hidden = architecture.latent_dim, architecture.encoder
    if n > math.prod(image_shape):
        raise StackError(f"latent_dim is {n}, which is more than the values in a {dimensions(image_shape)} image.")
    density = build_chain("density", architecture.density, (n,), (n,))
    manifold = build_chain("manifold", architecture.manifold, (n,), image_shape)
    return InjectiveFlow(density, manifold, image_shape, None if hidden is None else Encoder(image_shape, n, hidden))


def build_chain(name: str, specs: list[spec.LayerSpec], start: Shape, end: Shape) -> Chain:
    """The layers that `specs` describe, from the shape `start` to `end`. `name` names the stack in an error."""
    layers: list[Layer] = []
    shape, place, turn = start, "the latent", 0
    for number, item in enumerate(specs, 1):
        place = f"layer {number} ({item.kind})"
        try:
            for _ in range(getattr(item, "repeat", 1)):
                layers.append(_layer(item, shape, end, turn))
                # Successive couplings on one shape take turns at the masks, even with other layers between them.
                turn = 0 if layers[-1].shape_out != shape else turn + hasattr(item, "repeat")
                shape = layers[-1].shape_out
        except InputError as error:
            raise StackError(f"in the {name}, {place} does not fit: {error}") from None
        if math.prod(shape) > math.prod(end):
            break
    if math.prod(shape) != math.prod(end) or (len(shape) == len(end) and shape != end):
        raise StackError(f"in the {name}, {place} gives {dimensions(shape)}, but it must end at {dimensions(end)}.")
    return Chain(start, layers)


def _layer(item: spec.LayerSpec, shape: Shape, end: Shape, turn: int) -> Layer:
    target = tuple(getattr(item, "shape", None) or end)
    if math.prod(target) > math.prod(end):
        raise InputError(f"{dimensions(target)} is larger than {dimensions(end)}, where the stack must end.")
    match item:
        case spec.ZeroPadSpec():
            return ZeroPad(shape, target)
        case spec.LinearSpec():
            return (LearnedLinear if item.learn else Linear)(shape, target)
        case spec.Conv1x1Spec():
            require_growth(require_image(shape), (item.channels, *shape[1:]))
            return PerPixel(LearnedLinear(shape[:1], (item.channels,)), shape[1:])
        case spec.ReluSpec():
            return InjectiveReLU(math.prod(shape), item.extra_rows, item.bias)
        case spec.ConvReluSpec():
            return InjectiveReLUConv(shape, item.kernel, item.extra_rows, item.bias)
        case spec.ReluNetworkSpec():
            require_growth((math.prod(shape) * 2**item.depth,), target)
            return InjectiveReLUNetwork(shape, target, item.depth)
        case spec.CouplingSpec():
            return Coupling(shape, turn, item.hidden, item.transform)
        case spec.ConvCouplingSpec():
            return ConvCoupling(shape, turn, item.hidden, item.transform)
        case spec.AutoregressiveSpec():
            return Autoregressive(shape, turn, item.hidden, item.passes, item.transform)
        case spec.ActNormSpec():
            return ActNorm(shape)
        case spec.MixSpec():
            return PerPixel(Mix(shape[0]), shape[1:])
        case spec.RotationSpec():
            return Rotation(shape, item.rank)
        case spec.SqueezeSpec():
            return Squeeze(shape)
        case spec.ReshapeSpec():
            return Reshape(shape, target)
