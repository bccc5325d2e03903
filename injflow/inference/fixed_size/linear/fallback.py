"""A posterior that assumes only piecewise smoothness, for scans far from the prior's images.

A learned prior is sure that the margins of its images are empty, and would force any object into their outline.
Here the image's gradient is Gaussian with a variance for each pixel, fitted to the scan by expectation-maximisation.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from injflow.core.arrays import derived_seed
from injflow.core.conjugate_gradients import SmallProgress, Solution, conjugate_gradients, joined
from injflow.core.noise_table import normal_numbers
from injflow.core.tensors import gradient, gradient_transposed
from injflow.inference.cross_validation import prediction_loss
from injflow.inference.fixed_size.linear.draws import Draws
from injflow.inference.fixed_size.linear.initial import InitialEstimator
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator

# Round numbers, with no recorded tuning. Images are standardised.
_FAR = 2.0
"""Above this out-of-distribution score a near tie goes to the fallback, and below it to the prior."""
_MARGIN = 1.1
"""Errors on the left-out measurements that are within this factor are a near tie."""
_ROUNDS = 10
_DRAWS_IN_A_ROUND = 2
_FIRST_WEIGHT = 10.0
"""The precision of each pixel's gradient in the first round."""
_RIDGE = 0.01
"""A weak prior on the pixels themselves, since gradients leave a constant free."""
_LEAST_GRADIENT = 0.01
"""It bounds the weights in flat regions."""
_TOLERANCE_PER_PIXEL = 1e-3
"""A solve's squared error, as a share of the posterior's variance."""


def replace_where_better(
    estimator: InitialEstimator, scans: WhitenedBatch, scores: Tensor, draws: Draws, solver_steps: int
) -> list[int]:
    """Overwrite the draws of the scans that should do without the prior, and return their indices. They are rare."""
    chosen = [k for k, score in enumerate(scores.tolist()) if is_better(estimator, scans, k, score, solver_steps)]
    for index in chosen:
        smooth = smooth_posterior(scans[index : index + 1], draws.images.shape[1], solver_steps)
        for name, values in vars(smooth).items():
            getattr(draws, name)[index] = values[0]
    return chosen


def is_better(estimator: InitialEstimator, scans: WhitenedBatch, index: int, score: float, solver_steps: int) -> bool:
    """Whether a scan with this out-of-distribution score should do without the prior.

    The score alone cannot tell, since too low a stated noise level raises it too. So the prior and the fallback are
    compared by cross-validation: each predicts some of the measurements from the rest.
    """
    if score <= 1:
        return False
    scan = scans[index : index + 1]
    thinned = scan.operator.thinned
    left_out = (thinned.weights != scan.operator.weights).flatten(1)
    data = scan.data * ~left_out
    smooth = smooth_posterior(replace(scan, operator=thinned, data=data), 1, solver_steps).mean
    images = torch.cat([smooth, estimator.estimate(thinned, data).image])
    smooth_error, prior_error = prediction_loss(scan.operator.forward(images) - scan.data, left_out)
    return bool(smooth_error < prior_error * _MARGIN ** (1 if score > _FAR else -1))


def smooth_posterior(scan: WhitenedBatch, count: int, solver_steps: int) -> Draws:
    """`count` draws of N(P⁻¹Aᵀy, P⁻¹) for one scan, with P = AᵀA + ∇ᵀdiag(w)∇ + ridge.

    Each round sets a pixel's weight w to 1/(E|∇x|² + ε²), with the expectation under the round before.
    """
    operator = scan.operator
    backprojection = operator.adjoint(scan.data)
    mean = torch.zeros_like(backprojection)
    weight = backprojection.new_full((1, *operator.shape), _FIRST_WEIGHT)
    for number in range(_ROUNDS + 1):
        draws = count if number == _ROUNDS else _DRAWS_IN_A_ROUND
        seed = derived_seed(str(int(scan.streams)), f"smooth {number}")
        perturbations = _perturbations(operator, weight, seed, draws)
        rhs = torch.cat([backprojection - _precision(operator, weight, mean), perturbations])
        step = _solve(operator, weight, rhs, solver_steps)
        mean, errors = mean + step.value[:1], step.value[1:]
        gradient_variance = _squared_gradient(errors, operator).mean(0, keepdim=True)
        gradient_variance = avg_pool2d(pad(gradient_variance, (1, 1, 1, 1), mode="replicate"), 3, 1)
        weight = 1 / (_squared_gradient(mean, operator) + gradient_variance + _LEAST_GRADIENT**2)
    return Draws((mean + errors)[None], mean, errors.square().mean(0)[None], step.met.all(0, keepdim=True))


def _solve(operator: WhitenedOperator, weight: Tensor, rhs: Tensor, steps: int) -> Solution:
    diagonal = 2 * weight + pad(weight, (1, -1)) + pad(weight, (0, 0, 1, -1)) + _RIDGE
    preconditioner = 1 / (diagonal.flatten() + operator.gram_diagonal)
    precision = partial(_precision, operator, weight)
    tolerance = _TOLERANCE_PER_PIXEL * operator.pixels
    batches = rhs.split(operator.batch_size)
    return joined(
        [conjugate_gradients(precision, rows, SmallProgress(tolerance), steps, preconditioner) for rows in batches]
    )


def _precision(operator: WhitenedOperator, weight: Tensor, rows: Tensor) -> Tensor:
    return operator.gram(rows) + gradient_transposed(weight * _gradient(rows, operator)).flatten(1) + _RIDGE * rows


def _perturbations(operator: WhitenedOperator, weight: Tensor, seed: int, count: int) -> Tensor:
    """Draws whose covariance is the precision."""
    white = normal_numbers(derived_seed(str(seed)), (3, count, *operator.shape), weight)
    prior = gradient_transposed(weight.sqrt() * white[:2]).flatten(1) + _RIDGE**0.5 * white[2].flatten(1)
    return prior + operator.adjoint_noise(seed, count)


def _gradient(rows: Tensor, operator: WhitenedOperator) -> Tensor:
    return gradient(rows.view(-1, *operator.shape))


def _squared_gradient(rows: Tensor, operator: WhitenedOperator) -> Tensor:
    return _gradient(rows, operator).square().sum(0)
