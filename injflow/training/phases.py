"""The phases of training: what each fits, and in which order (Corollary 1)."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from injflow.batching import in_batches
from injflow.layers.base import Chain
from injflow.model.prior import Prior
from injflow.model.residual import MIN_SCALE
from injflow.settings import TrainSettings
from injflow.training.loop import Objective

_MANIFOLD_SHARE = 0.5
_RESIDUAL_SHARE = 0.4
_INPUT_NOISE = 0.3
_CODE_NOISE = 0.03
_CODE_PERTURBATION = 0.15
_INITIAL_PIXELS = 2**25
_MAX_INITIAL_IMAGES = 10_000
_MAX_INITIAL_IMAGES_INSIDE = 2048
_CODE_PIXELS = 2**24
_MAX_CODES = 16_384


@dataclass
class Split:
    """Standardised images, on the device that trains. The training images are in random order."""

    training: Tensor
    validation: Tensor
    seconds_to_encode: float
    _codes: tuple[Tensor, Tensor] | None = None

    def codes(self, prior: Prior) -> tuple[Tensor, Tensor]:
        """The codes of both sets, computed once, so G must no longer change.

        A short budget would go on encoding a large set, so it gets the leading images that there is time for.
        """
        if self._codes is None:
            deadline, parts = time.monotonic() + self.seconds_to_encode, [prior.codes.clone()]
            for batch in self.training[len(prior.codes) :].split(4 * prior.batch_size):
                if len(batch) == 0 or time.monotonic() > deadline:
                    break
                parts.append(prior.flow.encode(batch))
            self._codes = torch.cat(parts), _encode(prior, self.validation)
        return self._codes


@dataclass(frozen=True)
class Phase:
    """`start` sets weights from the data, and is skipped on resuming. `finish` runs on the best weights."""

    name: str
    share_of_time: float
    steps: int | None
    objective: Callable[[Prior, Split], Objective]
    start: Callable[[Prior, Split], None] = lambda prior, data: None
    finish: Callable[[Prior, Split], None] = lambda prior, data: None


def plan(prior: Prior, settings: TrainSettings) -> list[Phase]:
    """In reverse: each block of G from the last, then T0. Jointly: all of them at once. Then the residual."""
    steps = dict.fromkeys(("manifold", "density", "residual")) if settings.steps is None else dict(settings.steps)
    residual = Phase("residual", _RESIDUAL_SHARE, steps["residual"], _residual, finish=_finish_residual)
    if settings.order == "joint":
        total = None if settings.steps is None else settings.steps.manifold + settings.steps.density
        return [Phase("flow", 1 - _RESIDUAL_SHARE, total, _joint, _start_joint, _finish_manifold), residual]
    # A separate encoder spans the whole of G, which is then one block.
    blocks = prior.flow.manifold.blocks() if prior.flow.encoder is None else [prior.flow.manifold]
    # A block with no weight matrix to learn is all but fitted by its start.
    needs = [1 if any(weight.ndim > 1 for weight in block.parameters()) else 0.02 for block in blocks]
    phases = []
    for number in range(len(blocks), 0, -1):
        block = blocks[number - 1]
        after = Chain(block.shape_out, blocks[number:])
        phases.append(
            Phase(
                "manifold" if len(blocks) == 1 else f"block {number}",
                _MANIFOLD_SHARE * needs[number - 1] / sum(needs),
                steps["manifold"],
                partial(_block, block, after),
                partial(_start_block, block, after),
            )
        )
    phases[-1] = replace(phases[-1], finish=_finish_manifold)
    density_share = 1 - _MANIFOLD_SHARE - _RESIDUAL_SHARE
    return [*phases, Phase("density", density_share, steps["density"], _density, _start_density), residual]


def _encode(prior: Prior, images: Tensor) -> Tensor:
    return in_batches(prior.flow.encode, images, 4 * prior.batch_size)


def _projection_errors(prior: Prior, images: Tensor) -> Tensor:
    return (prior.decode(_encode(prior, images)) - images.flatten(1)).square().mean(1)


def _start_block(block: Chain, after: Chain, prior: Prior, data: Split) -> None:
    count = min(_MAX_INITIAL_IMAGES, max(1024, _INITIAL_PIXELS // data.training[0].numel()))
    count = min(count, _MAX_INITIAL_IMAGES_INSIDE) if len(after.layers) else count
    outputs = in_batches(after.pseudo_inverse, data.training[:count], 4 * prior.batch_size)
    block.initialise(outputs)
    if prior.flow.encoder is not None:
        prior.flow.encoder.initialise(outputs, in_batches(block.pseudo_inverse, outputs, 4 * prior.batch_size))


def _block(block: Chain, after: Chain, prior: Prior, data: Split) -> Objective:
    """The log of each image's squared error, once it is projected on the range of this block and those after it.

    Noise on the input keeps the projection tame off that range.
    """
    encoder, size = prior.flow.encoder, 4 * prior.batch_size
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


def _whole(prior: Prior) -> tuple[Chain, Chain]:
    return prior.flow.manifold, Chain(prior.image_shape, [])


def _start_joint(prior: Prior, data: Split) -> None:
    _start_block(*_whole(prior), prior, data)
    _finish_manifold(prior, data)
    _start_density(prior, data)


def _joint(prior: Prior, data: Split) -> Objective:
    """The sum of the projection loss and the codes' negative log-likelihood.

    The second does not reach G, which would otherwise lower it without end by shrinking the codes.
    """
    flow, manifold = prior.flow, _block(*_whole(prior), prior, data)

    def loss(indices: Tensor) -> Tensor:
        with torch.no_grad():
            codes = flow.encode(data.training[indices])
        codes = codes + _CODE_NOISE * prior.code_spread * torch.randn_like(codes)
        return manifold.loss(indices) + _code_loss(prior, codes)

    def validate() -> float:
        # Codes that merely spread out cost likelihood and no quality, so their scale is taken out of the score.
        codes = _encode(prior, data.validation)
        spread = _encode(prior, data.training[:256]).std(0, correction=0).clamp(min=1e-2)
        return manifold.validate() + float(_code_loss(prior, codes) - spread.log().mean())

    return replace(manifold, module=flow, loss=loss, validate=validate)


def _finish_manifold(prior: Prior, data: Split) -> None:
    prior.projection_error.copy_(_projection_errors(prior, data.validation).mean())
    prior.codes.copy_(_encode(prior, data.training[: len(prior.codes)]))


def code_count(images: Tensor) -> int:
    """How many codes a prior keeps: as many as can be decoded and searched in a second or two."""
    return min(len(images), _MAX_CODES, max(256, _CODE_PIXELS // images[0].numel()))


def _start_density(prior: Prior, data: Split) -> None:
    prior.flow.density.initialise(prior.codes)


def _code_loss(prior: Prior, codes: Tensor) -> Tensor:
    return -prior.flow.code_log_prob(codes).mean() / prior.flow.latent_dim


def _density(prior: Prior, data: Split) -> Objective:
    """The codes' negative log-likelihood, per dimension."""
    training, validation = data.codes(prior)
    noise = _CODE_NOISE * prior.code_spread

    def loss(indices: Tensor) -> Tensor:
        codes = training[indices]
        return _code_loss(prior, codes + noise * torch.randn_like(codes))

    def validate() -> float:
        return float(_code_loss(prior, validation))

    return Objective(prior.flow.density, loss, validate, len(training), batch_size=256, learning_rate=3e-3)


def _residual(prior: Prior, data: Split) -> Objective:
    """The images' negative log-likelihood given their codes, per pixel. Inference never finds a code exactly."""
    training, validation = data.codes(prior)
    perturbation = _CODE_PERTURBATION * training.std(0, correction=0).mean()

    def scores(codes: Tensor, images: Tensor) -> Tensor:
        with torch.no_grad():
            points = prior.flow.decode(codes)
        mean, gaussian = prior.residual(points)
        return -gaussian.log_prob(images.flatten(1) - mean) / mean.shape[1]

    def loss(indices: Tensor) -> Tensor:
        codes = training[indices]
        codes = codes + perturbation * torch.rand_like(codes[:, :1]) * torch.randn_like(codes)
        return scores(codes, data.training[indices]).mean()

    def validate() -> float:
        batches = zip(validation.split(prior.batch_size), data.validation.split(prior.batch_size), strict=True)
        return float(torch.cat([scores(*batch) for batch in batches]).mean())

    batch_size = min(32, max(4, prior.batch_size))
    return Objective(prior.residual, loss, validate, len(training), batch_size, learning_rate=5e-3)


def _finish_residual(prior: Prior, data: Split) -> None:
    """Widen s by the factor that suits the validation images: the manifold fits its own images too well."""
    factors = torch.logspace(0, 2, 25, base=2, device=prior.device)
    losses = torch.zeros_like(factors)
    for images in data.validation.split(prior.batch_size):
        mean, gaussian = prior.conditional(prior.flow.encode(images))
        innovation = gaussian.whiten(images.flatten(1) - mean) * gaussian.scale
        scale = MIN_SCALE + factors[:, None, None] * (gaussian.scale - MIN_SCALE)
        losses += ((innovation / scale).square() / 2 + scale.log()).sum((1, 2))
    prior.residual.widening.copy_(factors[losses.argmin()])
