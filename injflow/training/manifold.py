"""Fitting G, or one block of it, so that the projection stays close to each image."""

import torch
from torch import Tensor, nn

from injflow.core.batching import in_batches
from injflow.layers.base import Chain
from injflow.model.prior import Prior
from injflow.model.residual import MIN_SCALE
from injflow.training.loop import Objective
from injflow.training.split import Split

_INPUT_NOISE = 0.3
"""The most noise on a training input, as a share of its spread. A round number, with no recorded tuning."""
_INITIAL_PIXELS = 2**25
_MAX_INITIAL_IMAGES = 10_000
_MAX_INITIAL_IMAGES_INSIDE = 2048
"""These three bound the time and memory of the PCA that starts a block. Round numbers, not tuned."""


def start(block: Chain, after: Chain, prior: Prior, data: Split) -> None:
    """Set the block's weights from the training images, taken back through the blocks `after` it."""
    count = min(_MAX_INITIAL_IMAGES, max(1024, _INITIAL_PIXELS // data.validation[0].numel()))
    count = min(count, _MAX_INITIAL_IMAGES_INSIDE) if len(after.layers) else count
    outputs = in_batches(after.pseudo_inverse, data.training[:count], prior.flow.batch_size)
    block.initialise(outputs)
    if prior.flow.encoder is not None:
        prior.flow.encoder.initialise(outputs, in_batches(block.pseudo_inverse, outputs, prior.flow.batch_size))


def objective(block: Chain, after: Chain, prior: Prior, data: Split) -> Objective:
    """The log of each image's squared error, once it is projected on the range of this block and those after it.

    Noise on the input keeps the projection tame off that range.
    """
    encoder, size = prior.flow.encoder, prior.flow.batch_size
    inverse = block.pseudo_inverse if encoder is None else encoder
    validation = in_batches(after.pseudo_inverse, data.validation, size)
    # Standardised images have a spread of one, and so need no measuring.
    noise = _INPUT_NOISE * (validation.std(0, correction=0).mean().clamp(max=1) if len(after.layers) else 1)

    def losses(outputs: Tensor, images: Tensor) -> Tensor:
        errors = (after(block(inverse(outputs))).flatten(1) - images.flatten(1)).square().mean(1)
        return (errors + MIN_SCALE**2).log()

    def loss(indices: Tensor) -> Tensor:
        images = data.training[indices]
        with torch.no_grad():
            outputs = after.pseudo_inverse(images)
        levels = noise * torch.rand_like(outputs.flatten(1)[:, :1]).view(-1, *[1] * (outputs.ndim - 1))
        return losses(outputs + levels * torch.randn_like(outputs), images).mean()

    def validate() -> float:
        batches = zip(validation.split(size), data.validation.split(size), strict=True)
        return float(torch.cat([losses(*batch) for batch in batches]).mean())

    module = block if encoder is None else nn.ModuleList([block, encoder])
    convolutional = any(isinstance(part, nn.Conv2d) for part in module.modules())
    batch_size, learning_rate = (32, 4e-3) if convolutional else (128, 2e-3)
    return Objective(module, loss, validate, len(data.training), batch_size, learning_rate)


def finish(prior: Prior, data: Split) -> None:
    """Record the validation images' mean squared projection error, and the codes of the first training images."""
    errors = prior.decode(prior.encode(data.validation)) - data.validation.flatten(1)
    prior.projection_error.copy_(errors.square().mean())
    prior.codes.copy_(prior.encode(data.training[: len(prior.codes)]))
