"""Stochastic variational inference over the codes, with Pyro.

The ELBO's prior term is Lemma 8's log p(G(u)). q is pushed through the same G, so G's log-volumes
appear in both and cancel: only T0's terms are computed.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import MultivariateNormal, TorchDistribution, constraints
from pyro.infer import SVI
from pyro.optim import ClippedAdam
from torch import Tensor

from injflow.core.pyro_lock import PYRO_LOCK
from injflow.inference.variational.gaussian import CodeGaussian
from injflow.model.flow import InjectiveFlow

_LEARNING_RATE = 0.15
"""For parameters that are whitened by the Gauss-Newton Hessian. A round number, with no recorded tuning."""
_FINAL_SHARE_OF_RATE = 0.05
"""The rate falls geometrically to this share, which quiets the last steps' noise. A round number, with no recorded
tuning."""


class _Codes(TorchDistribution):
    """A density on codes. Its draws are made outside, since each image has a random stream of its own."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, density: Callable[[Tensor], Tensor], draws: Tensor) -> None:
        super().__init__(draws.shape[:-1], draws.shape[-1:], validate_args=False)
        self._density, self._draws = density, draws

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._draws

    def log_prob(self, value: Tensor) -> Tensor:
        return self._density(value)


def fit_by_svi(
    flow: InjectiveFlow, log_likelihood: Callable[[Tensor], Tensor], start: CodeGaussian, noise: Tensor
) -> tuple[CodeGaussian, Tensor]:
    """Maximise each image's ELBO from `start`, with standard normal `noise` (steps, B, particles, n).

    The parameters are whitened by `start`, so one learning rate suits every operator and noise level.
    Returns q and the ELBO at each step, (B, steps).
    """
    steps, count, particles, n = noise.shape
    trace: list[Tensor] = []

    def current() -> CodeGaussian:
        shift = pyro.param("shift", lambda: torch.zeros_like(start.mean))
        log_diagonal = pyro.param("log_diagonal", lambda: torch.zeros_like(start.mean))
        below = pyro.param("below", lambda: torch.zeros_like(start.factor))
        # Adam moves every parameter about equally far, and these multipliers even out their effects.
        correction = torch.diag_embed((0.3 * log_diagonal).exp()) + below.tril(-1) * (0.3 / n**0.5)
        return CodeGaussian(start.codes(2 * shift[:, None])[:, 0], start.factor @ correction)

    def plates() -> tuple[pyro.plate, pyro.plate]:
        return pyro.plate("images", count, dim=-2, device=noise.device), pyro.plate(
            "particles", particles, dim=-1, device=noise.device
        )

    def model(step_noise: Tensor) -> None:
        images, draws = plates()
        with images, draws:
            code = pyro.sample("code", _Codes(flow.code_log_prob, step_noise))
            pyro.factor("measurements", log_likelihood(code))

    def variational(step_noise: Tensor) -> None:
        q = current()
        # With the density's parameters detached, the gradient's noise vanishes as q nears the posterior.
        density = MultivariateNormal(
            q.mean.detach()[:, None], scale_tril=q.factor.detach()[:, None], validate_args=False
        )
        images, draws = plates()
        with images, draws:
            pyro.sample("code", _Codes(density.log_prob, q.codes(step_noise)))

    def loss(model: Callable[[Tensor], None], variational: Callable[[Tensor], None], step_noise: Tensor) -> Tensor:
        """Pyro's own ELBOs sum over the plate, but each image needs a trace of its own."""
        drawn = poutine.trace(variational).get_trace(step_noise)
        scored = poutine.trace(poutine.replay(model, trace=drawn)).get_trace(step_noise)
        sites = scored.nodes["code"], scored.nodes["measurements"], drawn.nodes["code"]
        log_prior, log_data, log_q = (site["fn"].log_prob(site["value"]) for site in sites)
        elbo = (log_prior + log_data - log_q).mean(1)
        trace.append(elbo.detach())
        return -elbo.sum()

    decay = _FINAL_SHARE_OF_RATE ** (1 / steps)
    optimiser = ClippedAdam({"lr": _LEARNING_RATE, "lrd": decay, "betas": (0.8, 0.99), "eps": 1e-2})
    with PYRO_LOCK, pyro.get_param_store().scope():
        with torch.enable_grad():
            svi = SVI(model, variational, optimiser, loss)
            for step_noise in noise:
                svi.step(step_noise)
        with torch.no_grad():
            return current(), torch.stack(trace, 1)
