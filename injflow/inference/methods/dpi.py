"""`dpi`: deep probabilistic imaging (Sun and Bouman, 2020), a flow fitted to each scan with no learned prior."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.arrays import Shape
from injflow.core.posterior import Posterior, concatenate, half_width
from injflow.core.settings import ReconstructSettings
from injflow.layers.base import Chain
from injflow.layers.coupling import Coupling
from injflow.layers.linear import ActNorm
from injflow.physics.adapters import flat, naive_reconstruction
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator
from injflow.physics.whitened_scan import WhitenedScan

# Round numbers, with no recorded tuning, for images that are scaled to order one.
_TV_WEIGHT = 3.0
_COUPLINGS = 4
_HIDDEN = 32
_BATCH = 8
_INITIAL_LOG_SPREAD = -3.0
_PIXEL_RATE = 0.05
_NETWORK_RATE = 5e-4
_SHARE_ANNEALED = 0.5
"""The share of the steps over which the data's weight rises to 1."""
_SETTLED_NATS_PER_PIXEL = 0.05
_WORST_MISFIT = 2.0
"""A fit has converged if its ELBO has settled to within the figure above, and its misfit is below this."""


def reconstruct(prior: None, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Fit q(x) to N(y; A x, σ²I)·exp(−λ TV(x)) for each scan. With no prior to match, an unknown gain is taken as 1."""
    shape, parts = scans.image_shape, []
    probe = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(scans.device)
    for y, noise_std, physics in scans.each(shape, probe):
        # With no prior to give the image's units, the size of the measurements must.
        scale = flat(y).norm() / flat(physics.A(2 * probe)).norm()
        operator = WhitenedOperator(physics, noise_std, torch.zeros_like(probe[0]), torch.where(scale > 0, scale, 1))
        scan = WhitenedScan.of(y, operator, settings.seed)
        parts.append(_posterior(scan, naive_reconstruction(physics, y), settings))
    return concatenate(parts)


def _posterior(scan: WhitenedScan, naive: Tensor, settings: ReconstructSettings) -> Posterior:
    """There is no range to project on, so the mean stands in for the projection."""
    shape = scan.operator.shape
    fit = fit_flow(scan, shape, settings.dpi_steps, settings.draws)
    images = scan.operator.scale * fit.images.view(1, -1, *shape)
    std, mean = torch.std_mean(images, 1)
    reach = half_width(std, settings.level)
    return Posterior(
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


@dataclass(frozen=True)
class FittedFlow:
    """Draws (K, d) with their latents and the log of the fixed prior, and the ELBO at each step."""

    images: Tensor
    latent: Tensor
    log_prior: Tensor
    elbo: Tensor
    converged: Tensor


def log_prior(images: Tensor, shape: Shape) -> Tensor:
    """−λ TV(x), the anisotropic total variation's log-density up to a constant, from rows (K, d) to (K,)."""
    images = images.view(-1, *shape)
    return -_TV_WEIGHT * (images.diff(dim=2).abs().sum((1, 2, 3)) + images.diff(dim=3).abs().sum((1, 2, 3)))


def fit_flow(scan: WhitenedScan, shape: Shape, steps: int, draws: int) -> FittedFlow:
    """Maximise the ELBO of a bijective flow on the pixels. The scan's images must be of order one."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(scan.seed("dpi"))
        couplings = Chain(shape, [Coupling(shape, index, [_HIDDEN]) for index in range(_COUPLINGS)])
    pixels = ActNorm((scan.operator.pixels,))
    torch.nn.init.constant_(pixels.log_scale, _INITIAL_LOG_SPREAD)
    flow = Chain((scan.operator.pixels,), [couplings, pixels]).to(scan.data)
    rates = [(pixels, _PIXEL_RATE), (couplings, _NETWORK_RATE)]
    optimiser = torch.optim.Adam([{"params": part.parameters(), "lr": rate} for part, rate in rates], betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    trace = []
    with torch.enable_grad():
        for step in range(steps):
            noise = scan.random(f"dpi {step}", _BATCH // 2, scan.operator.pixels)
            images, log_volume = flow.push(torch.cat([noise, -noise]))
            log_data = -scan.errors(images) / 2
            rest = log_prior(images, shape) + log_volume
            # At full weight from the start, the data's steep directions keep the prior from filling in the others.
            softening = (1 + scan.operator.signal_to_noise / 10) ** max(0.0, 1 - step / (_SHARE_ANNEALED * steps))
            optimiser.zero_grad()
            (-(log_data / softening + rest).mean()).backward()
            optimiser.step()
            schedule.step()
            trace.append((log_data + rest).mean().detach())
    latent, elbo = scan.random("dpi draws", draws, scan.operator.pixels), torch.stack(trace)
    images = flow(latent).detach()
    earlier, later = elbo[-2 * (steps // 10) :].chunk(2)
    settled = (later.mean() - earlier.mean()).abs() < _SETTLED_NATS_PER_PIXEL * scan.operator.pixels
    return FittedFlow(images, latent, log_prior(images, shape), elbo, settled & (scan.misfit(images) < _WORST_MISFIT))
