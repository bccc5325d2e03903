"""Each scan's own scale for every band of the posterior, and its noise level, by SVI in Pyro.

    log κ ~ N(0, ·)            a factor on every band's s
    log τ_b ~ N(log κ, ·)      one for each band
    log ν ~ N(0, ·)            and one on the noise
    log E_b ~ N(log(τ_b² P_b + ν² N_b), ·)     the energy of the held-back misses in band b
    log R ~ N(log ν, ·)        what the estimate leaves of all the data, over the noise level

Given τ and ν, the image's posterior is `gaussian.LocalGaussian`, so the guide needs only these six.
"""

from dataclasses import dataclass

import pyro
import torch
from pyro.distributions import Normal
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import ClippedAdam
from torch import Tensor

from injflow.inference.grid.held_back import HeldBack
from injflow.inference.variational.svi import PYRO_LOCK
from injflow.model.grid.transform import LEVELS

# The standard deviations of the five lines above. They are round numbers, not tuned.
_COMMON, _BAND, _NOISE, _ENERGY, _RESIDUAL = 0.3, 0.15, 0.5, 0.3, 0.12
_PARTICLES = 16
_LEARNING_RATE, _FINAL_SHARE_OF_RATE = 0.15, 0.05


@dataclass(frozen=True)
class Scales:
    """The posterior medians of τ (4,) and ν, and the ELBO at each step."""

    bands: Tensor
    noise: Tensor
    elbo: Tensor


def fit_scales(held: HeldBack | None, residual: Tensor, steps: int) -> Scales:
    """`residual` is the root mean square of what the estimate leaves of the data, over the noise level."""
    zero = residual.new_zeros(1)
    # With few measurements an estimate fits some of the noise, so a small residual does not tell of less.
    left = residual.clamp(min=1).log().view(1)

    def model() -> None:
        common = pyro.sample("common", Normal(zero, _COMMON).to_event(1))
        bands = pyro.sample("bands", Normal(common + zero.expand(LEVELS + 1), _BAND).to_event(1))
        noise = pyro.sample("noise", Normal(zero, _NOISE).to_event(1))
        pyro.sample("residual", Normal(noise, _RESIDUAL).to_event(1), obs=left)
        if held is not None:
            energy = torch.logaddexp(2 * bands + held.of_posterior.log(), 2 * noise + held.of_noise.log())
            pyro.sample("held_back", Normal(energy, _ENERGY).to_event(1), obs=held.observed.log())

    def guide() -> None:
        for name, start in (("common", zero), ("bands", zero.expand(LEVELS + 1)), ("noise", left)):
            mean = pyro.param(f"{name}_mean", start.clone())
            log_std = pyro.param(f"{name}_log_std", torch.full_like(start, -2.3))
            pyro.sample(name, Normal(mean, log_std.exp()).to_event(1))

    optimiser = ClippedAdam({"lr": _LEARNING_RATE, "lrd": _FINAL_SHARE_OF_RATE ** (1 / steps), "betas": (0.7, 0.99)})
    loss = Trace_ELBO(_PARTICLES, max_plate_nesting=0, vectorize_particles=True)
    devices = [zero.device] if zero.is_cuda else []
    with PYRO_LOCK, pyro.get_param_store().scope(), pyro.validation_enabled(False), torch.random.fork_rng(devices):
        torch.manual_seed(0)
        with torch.enable_grad():
            svi = SVI(model, guide, optimiser, loss)
            elbo = zero.new_tensor([-svi.step() for _ in range(steps)])
        return Scales(pyro.param("bands_mean").detach().exp(), pyro.param("noise_mean").detach().exp(), elbo)
