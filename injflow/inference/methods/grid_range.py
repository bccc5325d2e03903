"""`projection`, `csgm` and `range` for the prior of any size: images confined to the flow's range.

G is linear, so the code that best fits a scan is one linear solve. T0 is a bijection, so a search over z finds the
same point. The range holds an eighth of the resolution, so these show what the rest of the model adds.
"""

from dataclasses import replace

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import SmallResidual, Solution, conjugate_gradients, dot
from injflow.core.noise_table import normal_rows
from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.tensors import peak_of
from injflow.inference.batches import solve_in_groups
from injflow.inference.grid.estimate import Estimate
from injflow.inference.grid.iteration import first_image
from injflow.inference.grid.summary import summarise
from injflow.inference.preparation import Preparation
from injflow.inference.prepared import PreparedScans
from injflow.model.grid.frame import smooth_phase
from injflow.model.grid.prior import GridPrior
from injflow.model.grid.transform import CELL
from injflow.physics.coil_maps import refined_by_least_squares
from injflow.physics.scans import ScanBatch

_TOLERANCE = 1e-8
"""A solve is finished when its squared residual is this share of the squared right-hand side."""


def reconstruct(prior: GridPrior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """The mean of the code under a wide Gaussian prior and, for `range`, its draws."""
    preparation = Preparation(scans, prior.scale, settings.seed)
    return solve_in_groups(lambda scan: _on_range(prior, scan, settings), preparation, scans, None)


def _on_range(prior: GridPrior, scan: PreparedScans, settings: ReconstructSettings) -> Posterior:
    model = scan.model if scan.coils is None else refined_by_least_squares(scan.model)
    planes, *sides = model.shape
    rough = first_image(model)
    phase = torch.ones_like(rough) if model.real else smooth_phase(rough)
    flow = prior.flow_for(((1 if model.real else 2) * planes, *sides), prior.scale.new_ones(()))
    # A code is CELL times the mean of its block, which is no more than the peak.
    spread = CELL * peak_of(rough)
    ridge = (model.noise / spread).square()

    def images(codes: Tensor) -> Tensor:
        x = flow.decode(codes)
        return (x if model.real else torch.complex(*x.chunk(2, 1))) * phase

    def adjoint(x: Tensor) -> Tensor:
        with torch.enable_grad():
            codes = spread.new_zeros(len(x), flow.latent_dim).requires_grad_()
            return torch.autograd.grad(images(codes), codes, x)[0]

    def matrix(codes: Tensor) -> Tensor:
        return adjoint(model.gram(images(codes))) + ridge * codes

    def solve(rhs: Tensor) -> Solution:
        return conjugate_gradients(matrix, rhs, SmallResidual(_TOLERANCE * dot(rhs, rhs)), settings.solver_steps)

    fit = solve(adjoint(model.backprojection))
    estimate = Estimate(model, images(fit.value), torch.zeros_like(rough), peak_of(rough))
    deviations = None
    if settings.method == "range":
        # Perturb-and-MAP: the same solve, with draws from the prior and the noise on the right-hand side.
        seeds = scan.seeds + 2 * torch.arange(settings.draws, device=spread.device)
        of_prior = ridge * spread * normal_rows(seeds, flow.latent_dim, spread)
        of_noise = model.noise * adjoint(model.adjoint(model.white_noise(seeds + 1)))
        deviations = images(solve(of_prior + of_noise).value)[:, None]
    display = scan.display(model, estimate.image)
    posterior = summarise(prior, scan, display, deviations, estimate.inferred(), settings.level)
    misfit = model.residual_std(estimate.image) / estimate.noise
    return replace(posterior, misfit=misfit, converged=posterior.converged & fit.converged, projection=posterior.mean)
