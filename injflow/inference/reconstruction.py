"""The whole of inference: range projection, then SVI, then the residual draw."""

import math
from collections.abc import Iterator
from statistics import NormalDist

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.inference import draws
from injflow.inference.physics import for_each_image, moved, naive_reconstruction
from injflow.inference.posterior import fit_posterior
from injflow.inference.projection import Starts, project
from injflow.inference.scan import Scan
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
    like = prior.flow.scale
    physics = for_channels(moved(physics, like), prior.image_shape[0])
    probe = torch.rand(1, *prior.image_shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)
    operators = for_each_image(physics, y, probe)
    starts = Starts(prior)
    size = _MAX_DRAWN_PIXELS_AT_ONCE // (settings.draws * math.prod(prior.image_shape))
    size = min(max(size, 1), _MAX_IMAGES_AT_ONCE)
    dtype = like.dtype.to_complex() if y.is_complex() else like.dtype
    for first in range(0, len(y), size):
        rows = [(y[i, None].to(like.device, dtype), i) for i in range(first, min(first + size, len(y)))]
        scans = [Scan(row, noise_std[i, None].to(like), operators[i], prior.flow, settings.seed) for row, i in rows]
        naive = torch.cat([naive_reconstruction(operators[i], row) for row, i in rows])
        codes = torch.stack([starts.best(scan) for scan in scans])
        codes, settled = project(prior, scans, codes, settings.projection_steps)
        if settings.method == "projection":
            yield _point_estimate(prior, scans, codes, settled, naive, settings.level)
        else:
            yield _posterior(prior, scans, codes, naive, settings)


def _point_estimate(
    prior: Prior, scans: list[Scan], codes: Tensor, converged: Tensor, naive: Tensor, level: float
) -> Result:
    points = prior.decode(codes)
    image = prior.clip(prior.to_images(points))
    return Result(
        level=level,
        mean=image,
        std=torch.zeros_like(image),
        lower=image,
        upper=image,
        projection=image,
        naive=naive,
        misfit=torch.stack([scan.misfit(point[None]) for scan, point in zip(scans, points, strict=True)]),
        converged=converged,
    )


def _posterior(prior: Prior, scans: list[Scan], start: Tensor, naive: Tensor, settings: ReconstructSettings) -> Result:
    flow = prior.flow
    fit = fit_posterior(prior, scans, start, settings)
    codes = fit.guide.codes(torch.stack([scan.random("codes", settings.draws, flow.latent_dim) for scan in scans]))
    drawn = [
        draws.on_manifold(prior, own)
        if settings.method == "range"
        else draws.around_manifold(prior, scan, own, settings.solver_steps)
        for scan, own in zip(scans, codes, strict=True)
    ]
    mean = prior.to_images(torch.stack([each.mean for each in drawn]))
    std = torch.stack([each.variance for each in drawn]).sqrt().view_as(mean) * flow.scale
    reach = NormalDist().inv_cdf((1 + settings.level) / 2) * std
    solved = torch.tensor([each.solved for each in drawn], device=codes.device)
    return Result(
        level=settings.level,
        mean=prior.clip(mean),
        std=std,
        lower=prior.clip(mean - reach),
        upper=prior.clip(mean + reach),
        projection=prior.clip(prior.to_images(prior.decode(start))),
        naive=naive,
        misfit=torch.stack([scan.misfit(each.images) for scan, each in zip(scans, drawn, strict=True)]),
        converged=fit.converged & solved & reach.isfinite().flatten(1).all(1),
        elbo=fit.elbo,
        draws=prior.to_images(torch.stack([each.images for each in drawn])),
        latent=flow.density.pseudo_inverse(codes.flatten(0, 1)).view_as(codes),
        log_prior=torch.stack([flow.decode_with_log_prob(own)[1] for own in codes]),
    )
