"""Reconstruction of many images, a chunk at a time, by the method that the settings name."""

import math
from collections.abc import Iterator

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.inference import csgm, results
from injflow.inference.physics import flat, for_each_image, moved, naive_reconstruction
from injflow.inference.projection import Starts, project
from injflow.inference.scan import Scan
from injflow.layers.base import Shape
from injflow.model.prior import Prior
from injflow.operators.mri import for_channels
from injflow.result import Result
from injflow.settings import ReconstructSettings

_MAX_IMAGES_AT_ONCE = 32
_MAX_DRAWN_PIXELS_AT_ONCE = 2**24


@torch.no_grad()
def reconstruct_in_chunks(
    y: Tensor, noise_std: Tensor, physics: LinearPhysics, prior: Prior, settings: ReconstructSettings
) -> Iterator[Result]:
    """Results for consecutive chunks of y, on the prior's device. `noise_std` has y's shape."""
    scale, offset = prior.flow.scale, prior.flow.offset.expand(prior.image_shape)
    operators = _operators(physics, y, _probe(prior.image_shape, scale))
    starts = None if settings.method == "csgm" else Starts(prior)
    size = _MAX_DRAWN_PIXELS_AT_ONCE // (settings.draws * math.prod(prior.image_shape))
    size = min(max(size, 1), _MAX_IMAGES_AT_ONCE)
    for first in range(0, len(y), size):
        rows = [(_row(y, i, scale), i) for i in range(first, min(first + size, len(y)))]
        scans = [Scan(row, _row(noise_std, i, scale), operators[i], offset, scale, settings.seed) for row, i in rows]
        naive = torch.cat([naive_reconstruction(operators[i], row) for row, i in rows])
        if starts is None:
            codes, settled = csgm.search(prior, scans, settings.csgm_steps)
        else:
            codes = torch.stack([starts.best(scan) for scan in scans])
            codes, settled = project(prior, scans, codes, settings.projection_steps)
        if settings.method in ("projection", "csgm"):
            yield results.point_estimate(prior, scans, codes, settled, naive, settings.level)
        else:
            yield results.posterior(prior, scans, codes, naive, settings)


@torch.no_grad()
def reconstruct_without_prior(
    y: Tensor,
    noise_std: Tensor,
    physics: LinearPhysics,
    shape: Shape,
    device: torch.device,
    settings: ReconstructSettings,
) -> Iterator[Result]:
    """A result for each image in turn, by `dpi`."""
    probe = _probe(shape, torch.zeros((), device=device))
    for index, operator in enumerate(_operators(physics, y, probe)):
        row, noise = _row(y, index, probe), _row(noise_std, index, probe)
        # With no prior to give the image's units, the size of the measurements must.
        scale = flat(row).norm() / flat(operator.A(2 * probe)).norm()
        scale = torch.where(scale > 0, scale, 1)
        scan = Scan(row, noise, operator, torch.zeros_like(probe[0]), scale, settings.seed)
        yield results.fitted_flow(scan, scale, naive_reconstruction(operator, row), settings)


def _probe(shape: Shape, like: Tensor) -> Tensor:
    return torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)


def _operators(physics: LinearPhysics, y: Tensor, probe: Tensor) -> list[LinearPhysics]:
    return for_each_image(for_channels(moved(physics, probe), probe.shape[1]), y, probe)


def _row(values: Tensor, index: int, like: Tensor) -> Tensor:
    return values[index, None].to(like.device, like.dtype.to_complex() if values.is_complex() else like.dtype)
