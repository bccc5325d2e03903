"""What a user would pick instead: total variation, a diffusion sampler and a supervised network.

The two networks are trained by the product's own loop and optimiser, so that neither is held back by them.
"""

import math
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import torch
from deepinv.models import DRUNet, TVDenoiser
from deepinv.optim import L2
from deepinv.physics import LinearPhysics
from deepinv.sampling import DiffPIR
from torch import Tensor, nn

from injflow.core.architecture import UnrolledSpec
from injflow.core.batching import training_batch_size
from injflow.inference.fixed_size.linear.initial import InitialEstimate
from injflow.inference.fixed_size.linear.refinement import refine
from injflow.inference.fixed_size.linear.solver import solve_ridge
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.gaussian import CausalGaussian
from injflow.model.precision import mixed_precision
from injflow.model.presets import deepened
from injflow.model.unrolled import Stage, UnrolledNetwork, position_map
from injflow.training.loop import Objective, PhaseState, fit
from injflow.training.split import Stack

DIFFPIR_STEPS, DIFFPIR_DRAWS = 50, 16
DIFFPIR_SETTINGS = [{"lambda_": weight, "zeta": zeta} for weight, zeta in product((0.3, 1.0, 3.0), (0.7, 1.0))]
_START_RIDGE = 3.0


def total_variation(physics: LinearPhysics, y: Tensor, weights: Tensor, steps: int = 600) -> Tensor:
    """Minimise ½‖A x − y‖²/‖A‖² + weight·TV(x) over x ≥ 0, by FISTA with deepinv's proximal step."""
    backprojection, denoiser = physics.A_adjoint(y), TVDenoiser(n_it_max=4, tau=0.25, rho=1)
    size = physics.compute_sqnorm(torch.ones_like(backprojection[:1]), verbose=False)
    x = ahead = torch.zeros_like(backprojection)
    for step in range(steps):
        descended = ahead - (physics.A_adjoint(physics.A(ahead)) - backprojection) / size
        before, x = x, denoiser(descended, weights).clamp(min=0)
        ahead = x + step / (step + 3) * (x - before)
    return x


def trained(network: nn.Module, path: Path, objective: Callable[[], Objective], minutes: float) -> Any:
    """The network with the weights at `path`, trained first if there are none."""
    if not path.exists():
        deadline = time.monotonic() + 60 * minutes
        for _ in fit(objective(), PhaseState(), path.name, None, deadline):
            pass
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path, weights_only=True))
    return network.requires_grad_(False).eval()


def small_drunet(channels: int) -> DRUNet:
    network = DRUNet(channels, channels, nc=(16, 32, 64, 128), nb=1, pretrained=None)
    return network.to(memory_format=torch.channels_last)


def denoising(network: DRUNet, training: Stack, validation: Tensor) -> Objective:
    """On images in their own units, with noise over the whole range that the sampler visits."""

    def losses(standardised: Tensor) -> Tensor:
        images = standardised * training.scale + training.offset
        sigma = torch.empty(len(images), 1, 1, 1).uniform_(math.log(0.005), math.log(20)).exp()
        noisy = images + sigma * torch.randn_like(images)
        with mixed_precision(images):
            output = denoised(network, noisy, sigma)
        return (output - images).square().flatten(1).mean(1).log().mean()

    def validate() -> float:
        torch.manual_seed(0)
        return float(losses(validation[:64]))

    kernels = [weight for weight in network.parameters() if weight.ndim == 4 and min(weight.shape[:2]) > 4]
    size = 2 * training_batch_size(validation.shape[1:], validation.device)
    return Objective(network, lambda rows: losses(training[rows]), validate, len(training), size, 1e-3, kernels)


def denoised(network: DRUNet, noisy: Tensor, sigma: Tensor) -> Tensor:
    """The network sees an input of unit size and gives a correction of unit size, as diffusion models do."""
    size = (sigma**2 + 0.25**2).sqrt()
    output = network(noisy / size, (sigma.log() / 4).expand(len(noisy), 1, *noisy.shape[2:]))
    return (0.25 / size) ** 2 * noisy + 0.25 * sigma / size * output.float()


class _Denoiser(nn.Module):
    def __init__(self, network: DRUNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        return denoised(self.network, x, torch.as_tensor(sigma).to(x).reshape(-1, 1, 1, 1))


class _FastL2(L2):
    """The product's proximal step, which is in closed form where it can be. deepinv's would iterate."""

    def __init__(self, physics: LinearPhysics, blank: Tensor) -> None:
        super().__init__()
        self._plain = WhitenedOperator.of(physics.operator(blank), blank.new_ones(()), blank, blank.new_ones(()))

    def prox(self, x: Tensor, y: Tensor, physics: LinearPhysics, *args: Any, gamma: Any = 1.0, **kwargs: Any) -> Tensor:
        rhs = self._plain.adjoint(y.flatten(1) * self._plain.weights.flatten(1) - self._plain.forward(x.flatten(1)))
        return x + solve_ridge(self._plain, rhs, 1 / torch.as_tensor(gamma).to(x), 20).view_as(x)


def diffpir(
    network: DRUNet, physics: LinearPhysics, y: Tensor, noise_std: float, draws: int, **settings: float
) -> Tensor:
    """Draws (B, K, C, H, W) from deepinv's sampler."""
    fidelity = _FastL2(physics, torch.zeros_like(physics.A_adjoint(y[:1])[0]))
    sampler = DiffPIR(
        _Denoiser(network), fidelity, sigma=noise_std, max_iter=DIFFPIR_STEPS, device=y.device, **settings
    )
    return torch.stack([sampler(row.expand(draws, *row.shape[1:]), physics) for row in y.split(1)])


class Supervised(nn.Module):
    """The guide's unrolled stages with no prior under them, and a head for the standard deviation."""

    def __init__(self, whitened: WhitenedOperator, minutes: float) -> None:
        super().__init__()
        shape, spec = whitened.shape, deepened(UnrolledSpec(), whitened.shape, minutes)
        self.whitened, self.mean = whitened, UnrolledNetwork(shape, spec)
        self.position, self.spread = position_map(shape, 16), Stage(2 * shape[0], shape[0], 16)
        self.to(memory_format=torch.channels_last)

    def estimate(self, data: Tensor, mirrored: bool) -> Tensor:
        """The mean and the standard deviation, stacked. Like the guide's, they can be averaged with the mirror's."""
        direct = torch.stack(self(self.whitened, data))
        if not mirrored:
            return direct
        return (direct + torch.stack([self.whitened.flip(rows) for rows in self(self.whitened.mirrored, data)])) / 2

    def forward(self, whitened: WhitenedOperator, data: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation, standardised and flattened."""
        with torch.no_grad():
            backprojection = whitened.adjoint(data)
            start = solve_ridge(whitened, backprojection, torch.tensor(_START_RIDGE), 12)
        flat = CausalGaussian(torch.full_like(start, 0.1), start, ())
        mean = refine(self.mean, whitened, InitialEstimate(backprojection, start, start, flat, start))
        maps = [rows.detach().view(-1, *whitened.shape) for rows in (mean, 4 * (mean - start))]
        return mean, 2e-3 + (self.spread(maps, self.position, None)[0].flatten(1).clamp(max=5) - 3).exp()

    def objective(self, training: Stack, validation: Tensor) -> Objective:
        def losses(images: Tensor, seed: int) -> Tensor:
            truth = images.flatten(1)
            mean, std = self(self.whitened, self.whitened.simulate(truth, seed))
            spread = ((mean.detach() - truth) / std).square() / 2 + std.log()
            return (mean - truth).square().mean(1).log().mean() + 0.3 * spread.mean()

        long_run = len(self.mean.stages) > UnrolledSpec().stages
        return Objective(
            self,
            lambda rows: losses(training[rows], torch.initial_seed()),
            lambda: float(losses(validation[:64], 0)),
            len(training),
            training_batch_size(self.whitened.shape, validation.device, long_run),
            4e-3 if long_run else 3e-3,
            [*self.mean.kernels(), *self.spread.kernels()],
        )
