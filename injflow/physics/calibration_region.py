"""The centre of an MRI scan's k-space on a Cartesian grid, from which its coil maps are first estimated."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import spatial
from torch import Tensor

from injflow.core.conjugate_gradients import solve_with_ridge
from injflow.core.tensors import matching
from injflow.physics.centre import CALIBRATION_WIDTH, central
from injflow.physics.espirit import to_kspace
from injflow.physics.nonuniform import in_band
from injflow.physics.operators.nufft import Nufft
from injflow.physics.specs.coils import WithCoils
from injflow.physics.specs.mri import DisplacedMri
from injflow.physics.specs.non_cartesian import NonCartesian

_STEPS, _RIDGE = 20, 1e-3
_COVERED = 0.6
"""The distance in cycles within which a sample covers a grid point. At the Nyquist rate it is never above 0.5."""


@dataclass(frozen=True)
class CalibrationRegion:
    """Centred `kspace` (B, K, h, w), and the `masks` (B or 1, h, w) of where it is known."""

    kspace: Tensor
    masks: np.ndarray


def calibration_region(spec: WithCoils, samples: Tensor, unit: np.ndarray) -> CalibrationRegion:
    """From the calibration lines if the scan has any, or else from its `samples`, which are gridded if need be.

    The samples (B, K, …) are complex, and have been divided by `unit` (B,).
    """
    sides = tuple(min(side, CALIBRATION_WIDTH) for side in spec.image_shape[1:])
    if (block := spec.calibration) is not None:
        block = block.reshape(-1, *block.shape[-3:]) / unit[:, None, None, None]
        kspace = matching(torch.tensor(block, device="cpu"), samples.real)
        return CalibrationRegion(kspace, np.ones((1, *block.shape[2:]), bool))
    if isinstance(spec, NonCartesian):
        return _gridded(samples, spec.array.reshape(-1, *spec.array.shape[-3:]), sides)
    masks = central(spec.array.reshape(-1, *samples.shape[2:]), sides) != 0
    if isinstance(spec, DisplacedMri):
        points = np.moveaxis(central(np.moveaxis(spec.points, -1, 0), sides), 0, -1)
        return CalibrationRegion(_regridded(central(samples, sides), points, masks), masks)
    return CalibrationRegion(central(samples, sides), masks)


def covered(points: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Which samples of the central grid have one of the points (…, 2) near them."""
    grid = np.minimum(sides, CALIBRATION_WIDTH)
    cells = np.moveaxis(np.indices(tuple(grid)), 0, -1) - grid // 2
    distances, _ = spatial.KDTree(points.reshape(-1, 2)).query(cells, p=np.inf)
    return distances <= _COVERED


def _regridded(samples: Tensor, points: np.ndarray, masks: np.ndarray) -> Tensor:
    """The k-space of the coil images that fit the displaced samples, by least squares."""
    like = samples.real
    sampling = Nufft(like.new_tensor(points[None]), like.new_tensor(masks[:, None]), masks.shape[1:])
    return to_kspace(solve_with_ridge(sampling.gram, sampling.adjoint(samples), _RIDGE, _STEPS).value)


def _gridded(samples: Tensor, trajectories: np.ndarray, sides: tuple[int, ...]) -> CalibrationRegion:
    """A small image of each coil is fitted to its central samples, by density-weighted least squares."""
    like = samples.real
    sampling = Nufft(like.new_tensor(trajectories), like.new_tensor(in_band(trajectories, sides)[:, None]), sides)
    weights = sampling.precondition(torch.ones_like(sampling.weights)).sqrt()
    sampling = sampling.weighted(weights)
    rhs = sampling.adjoint(weights * samples)
    coil_images = solve_with_ridge(sampling.gram, rhs, 0.0, _STEPS, 1e-10).value
    masks = np.stack([covered(points, sides) for points in trajectories])
    return CalibrationRegion(to_kspace(coil_images), masks)
