"""Each scan's own scale for every band of the posterior, and its noise level, by SVI in Pyro.

    log κ ~ N(0, ·)            a factor on every band's s
    log τ_b ~ N(log κ, ·)      one for each band
    log ν ~ N(0, ·)            and one on the noise
    log E_b ~ N(log(τ_b² P_b + ν² N_b), ·)     the energy of the held-back errors in band b
    log R ~ N(log ν, ·)        the estimate's residual on all the data, over the noise level

P and N are the energies that the posterior and the noise predict. Given τ and ν, the image's posterior is
`gaussian.LocalGaussian`, so the variational distribution covers only these six numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pyro
import torch
from pyro import poutine
from pyro.distributions import MultivariateNormal, Normal
from torch import Tensor

from injflow.core.noise_table import normal_rows
from injflow.core.pyro_lock import PYRO_LOCK
from injflow.inference.grid.held_back import HeldBack
from injflow.model.grid.transform import LEVELS

# The standard deviations of the five lines above. They are round numbers, not tuned.
_COMMON, _BAND, _NOISE, _ENERGY, _RESIDUAL = 0.3, 0.15, 0.5, 0.3, 0.12
_PARTICLES = 16
_RATE, _MOMENTUM, _LONGEST_STEP = 0.7, 0.6, 0.3
_BANDS = LEVELS + 1


@dataclass(frozen=True)
class Scales:
    """The posterior medians of τ (B, 4) and ν (B,), and the ELBO at each step (B, steps)."""

    bands: Tensor
    noise: Tensor
    elbo: Tensor


class _NormalFromNoise(Normal):
    """A normal whose samples are made from given white noise, so that a fit depends on no other scan or global seed."""

    def __init__(self, loc: Tensor, scale: Tensor, white: Tensor) -> None:
        super().__init__(loc.expand(len(white), -1, -1), scale, validate_args=False)
        self._white = white

    def rsample(self, sample_shape: object = ()) -> Tensor:
        return torch.addcmul(self.loc, self.scale, self._white)


def fit_scales(held: HeldBack | None, residual: Tensor, steps: int) -> Scales:
    """Fit τ and ν to the held-back errors and to `residual` (B,), each estimate's residual over its noise level.

    The fit has only six numbers for each scan, so it is quicker on the CPU.
    """
    unknown = residual.new_full((len(residual), _BANDS), torch.nan)
    energies = [unknown] * 3 if held is None else [held.observed, held.of_posterior, held.of_noise]
    # With few measurements an estimate fits some of the noise, so a small residual is no evidence of less noise.
    logs = torch.cat([*energies, residual.clamp(min=1)[:, None]], 1).log().cpu()
    model = _model(*logs.split(_BANDS, 1))
    mean = torch.cat([logs.new_zeros(len(logs), _BANDS + 1), logs[:, -1:].nan_to_num(0)], 1)
    log_std = torch.full_like(mean, -2.3)
    move = torch.zeros_like(mean)
    trace = []
    # The particles are antithetic pairs.
    halves = normal_rows(torch.arange(steps), _PARTICLES // 2 * (_BANDS + 2), logs).view(steps, -1, 1, _BANDS + 2)
    for white in torch.cat([halves, -halves], 1):
        with torch.enable_grad():
            parameters = mean.detach().requires_grad_(), log_std.detach().requires_grad_()
            elbo = _elbo(model, _NormalFromNoise(parameters[0], parameters[1].exp(), white))
            mean_gradient, log_std_gradient = torch.autograd.grad(elbo.sum(), parameters)
        # Natural-gradient ascent, which needs none of torch's optimisers. They take a second to import.
        move = (_MOMENTUM * move + _RATE * (2 * log_std).exp() * mean_gradient).clamp(-_LONGEST_STEP, _LONGEST_STEP)
        mean = mean + move
        log_std = log_std + (_RATE / 4 * log_std_gradient).clamp(-_LONGEST_STEP, _LONGEST_STEP)
        trace.append(elbo.detach())
    medians = mean.exp().to(residual)
    return Scales(medians[:, :_BANDS], medians[:, -1], torch.stack(trace, 1).to(residual))


def _model(observed: Tensor, of_posterior: Tensor, of_noise: Tensor, residual: Tensor) -> Callable[[], None]:
    """Pyro's model of log τ, κ and ν, given the logarithms of E, P and N (B, 4) and of R (B, 1). NaN is unobserved."""
    values = torch.cat([observed, residual], 1)
    seen = values.isfinite()
    spread = values.new_tensor([*[_ENERGY] * _BANDS, _RESIDUAL])
    values, of_posterior, of_noise = (part.nan_to_num(0, 0, 0) for part in (values, of_posterior, of_noise))
    covariance = values.new_tensor([*[_BAND] * _BANDS, 0, _NOISE]).square().diag()
    covariance[:-1, :-1] += _COMMON**2
    prior = MultivariateNormal(values.new_zeros(_BANDS + 2), covariance, validate_args=False)

    def model() -> None:
        bands, _, noise = pyro.sample("logs", prior).split([_BANDS, 1, 1], -1)
        expected = torch.cat([torch.logaddexp(2 * bands + of_posterior, 2 * noise + of_noise), noise], -1)
        pyro.sample("seen", Normal(expected, spread, validate_args=False).mask(seen).to_event(1), obs=values)

    return model


def _elbo(model: Callable[[], None], guide: Normal) -> Tensor:
    """(B,). Pyro's own ELBOs sum over the scans, but each needs its own."""
    with PYRO_LOCK:
        drawn = poutine.trace(lambda: pyro.sample("logs", guide.to_event(1))).get_trace()
        scored = poutine.trace(poutine.replay(model, trace=drawn)).get_trace()
    sites = scored.nodes["logs"], scored.nodes["seen"], drawn.nodes["logs"]
    log_prior, log_data, log_q = (site["fn"].log_prob(site["value"]) for site in sites)
    return (log_prior + log_data - log_q).mean(0)
