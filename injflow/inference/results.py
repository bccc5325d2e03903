"""What each method makes of a chunk of scans, as a `Result` in the images' own units."""

from statistics import NormalDist

import torch
from torch import Tensor

from injflow.inference import dpi, draws
from injflow.inference.posterior import fit_posterior
from injflow.inference.scan import Scan
from injflow.model.prior import Prior
from injflow.result import Result
from injflow.settings import ReconstructSettings


def point_estimate(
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


def posterior(prior: Prior, scans: list[Scan], start: Tensor, naive: Tensor, settings: ReconstructSettings) -> Result:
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
    reach = _half_width(std, settings.level)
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


def fitted_flow(scan: Scan, scale: Tensor, naive: Tensor, settings: ReconstructSettings) -> Result:
    """There is no range to project on, so the mean stands in for the projection."""
    fit = dpi.fit_flow(scan, naive.shape[1:], settings.dpi_steps, settings.draws)
    images = scale * fit.images.view(1, -1, *naive.shape[1:])
    std, mean = torch.std_mean(images, 1)
    reach = _half_width(std, settings.level)
    return Result(
        level=settings.level,
        mean=mean,
        std=std,
        lower=mean - reach,
        upper=mean + reach,
        projection=mean,
        naive=naive,
        misfit=scan.misfit(fit.images)[None],
        converged=fit.converged[None],
        elbo=fit.elbo[None],
        draws=images,
        latent=fit.latent[None],
        log_prior=fit.log_prior[None],
    )


def _half_width(std: Tensor, level: float) -> Tensor:
    return NormalDist().inv_cdf((1 + level) / 2) * std
