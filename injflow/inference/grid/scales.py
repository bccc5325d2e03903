"""Each scan's own scale for every band of the posterior, and its noise level, by SVI in Pyro.

    log κ ~ Gumbel(·)          a factor on every band's s. A scan can be far harder than it looks, but not far easier
    log τ_b ~ N(log κ, ·)      one for each band, written as log κ + δ_b
    log ν ~ N(0, ·)            and one on the noise
    log λ ~ N(0, ·)            how much harder the few held-back measurements are to predict than the rest
    log E_b ~ N(log(τ_b² P_b + ν² N_b) + 2 log λ, ·)     the energy of the held-back errors in band b
    log R ~ N(log ν, ·)        the estimate's residual on all the data, over the noise level

P and N are the energies that the posterior and the noise predict. λ is integrated out. Given τ and ν, the image's
posterior is `gaussian.LocalGaussian`, so the variational distribution covers only six numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pyro
import torch
from pyro import poutine
from pyro.distributions import Distribution, Normal, TorchDistribution
from torch import Tensor

from injflow.core.noise_table import normal_rows
from injflow.core.pyro_lock import PYRO_LOCK
from injflow.inference.grid.held_back import HeldBack
from injflow.model.grid.transform import LEVELS


class _Gumbel(TorchDistribution):
    """Only its density. Pyro's own, like its multivariate normal, would import SymPy, a tenth of one slice's time."""

    def __init__(self, loc: float, scale: float) -> None:
        super().__init__(validate_args=False)
        self._loc, self._scale = loc, scale

    def log_prob(self, value: Tensor) -> Tensor:
        z = (value - self._loc) / self._scale
        return -z - (-z).exp() - math.log(self._scale)


@dataclass(frozen=True)
class Priors:
    """That of log κ, and the standard deviation of log λ."""

    common: Distribution
    ease: float


# On 68 simulated scans of validation images, of which 18 had texture added and 6 were of generated objects, the log of
# the factor that intervals needed had a mean of 0.03 and a standard deviation of 0.29. These are the Gumbel's moments.
# One factor of 4.3 counted as 2.6, and a further scan that needed 8.6 was left out. The likeliest standard deviation of
# log λ was 0.19.
PRIORS = Priors(_Gumbel(-0.1, 0.22), 0.2)
# The other standard deviations above are round numbers, not tuned.
_BAND, _NOISE, _ENERGY, _RESIDUAL = 0.15, 0.5, 0.3, 0.12
_PARTICLES = 16
_RATE, _MOMENTUM, _LONGEST_STEP = 0.7, 0.6, 0.3
_BANDS = LEVELS + 1


@dataclass(frozen=True)
class Scales:
    """The posterior medians of τ (B, 4) and ν (B,), log κ's standard deviation (B,), and the ELBO (B, steps)."""

    bands: Tensor
    noise: Tensor
    doubt: Tensor
    elbo: Tensor


class _NormalFromNoise(Normal):
    """A normal whose samples are made from given white noise, so that a fit depends on no other scan or global seed."""

    def __init__(self, loc: Tensor, scale: Tensor, white: Tensor) -> None:
        super().__init__(loc.expand(len(white), -1, -1), scale, validate_args=False)
        self._white = white

    def rsample(self, sample_shape: object = ()) -> Tensor:
        return torch.addcmul(self.loc, self.scale, self._white)


def fit_scales(held: HeldBack | None, residual: Tensor, steps: int, priors: Priors = PRIORS) -> Scales:
    """Fit τ and ν to the held-back errors and to `residual` (B,), each estimate's residual over its noise level.

    The fit has only six numbers for each scan, so it is quicker on the CPU.
    """
    unknown = residual.new_full((len(residual), _BANDS), torch.nan)
    energies = [unknown] * 3 if held is None else [held.observed, held.of_posterior, held.of_noise]
    # With few measurements an estimate fits some of the noise, so a small residual is no evidence of less noise.
    logs = torch.cat([*energies, residual.clamp(min=1)[:, None]], 1).log().cpu()
    model = _model(logs, priors)
    mean = torch.cat([logs.new_zeros(len(logs), _BANDS + 1), logs[:, -1:].nan_to_num(0)], 1)
    log_std = torch.full_like(mean, -2.3)
    move = torch.zeros_like(mean)
    trace, means = [], []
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
        means.append(mean)
    # The later steps only wander with the particles' noise, which their average removes.
    offsets, common, noise = torch.stack(means[steps // 2 :]).mean(0).to(residual).split([_BANDS, 1, 1], 1)
    doubt = log_std[:, _BANDS].exp().to(residual)
    return Scales((common + offsets).exp(), noise[:, 0].exp(), doubt, torch.stack(trace, 1).to(residual))


def _model(logs: Tensor, priors: Priors) -> Callable[[], None]:
    """Pyro's model of δ, log κ and log ν, given the `logs` of E, P, N and R (B, 13). NaN is unobserved."""
    seen_energies, seen_residual = logs[:, :_BANDS].isfinite().all(1), logs[:, -1].isfinite()
    observed, of_posterior, of_noise, residual = logs.nan_to_num(0, 0, 0).split(_BANDS, 1)
    # λ is common to the bands. Along their covariance's axes, the energies are independent.
    variances, axes = torch.linalg.eigh(logs.new_full((_BANDS,), _ENERGY**2).diag() + (2 * priors.ease) ** 2)

    def model() -> None:
        offsets = pyro.sample("offsets", Normal(logs.new_zeros(_BANDS), _BAND, validate_args=False).to_event(1))
        common = pyro.sample("common", priors.common)
        noise = pyro.sample("noise", Normal(0.0, _NOISE, validate_args=False))
        expected = torch.logaddexp(2 * (common[..., None] + offsets) + of_posterior, 2 * noise[..., None] + of_noise)
        energies = Normal(expected @ axes, variances.sqrt(), validate_args=False).to_event(1)
        pyro.sample("energies", energies.mask(seen_energies), obs=observed @ axes)
        pyro.sample("residual", Normal(noise, _RESIDUAL, validate_args=False).mask(seen_residual), obs=residual[:, 0])

    return model


def _elbo(model: Callable[[], None], guide: Normal) -> Tensor:
    """(B,). Pyro's own ELBOs sum over the scans, but each needs its own."""
    drawn = guide.rsample()
    values = {"offsets": drawn[..., :_BANDS], "common": drawn[..., _BANDS], "noise": drawn[..., -1]}
    with PYRO_LOCK:
        sites = poutine.trace(poutine.condition(model, values)).get_trace().nodes.values()
    log_joint = sum(site["fn"].log_prob(site["value"]) for site in sites if site["type"] == "sample")
    return (log_joint - guide.log_prob(drawn).sum(-1)).mean(0)
