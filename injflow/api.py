"""The Python interface, on tensors."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from numpy.typing import ArrayLike
from torch import Tensor

from injflow.arrays import as_images, real
from injflow.devices import choose_device
from injflow.errors import InputError
from injflow.inference.physics import noise_std_of
from injflow.inference.reconstruction import reconstruct_in_chunks, reconstruct_without_prior
from injflow.measurements import broadcast_noise
from injflow.model.prior import Prior
from injflow.result import Result, concatenate
from injflow.settings import ReconstructSettings, TrainSettings, checked
from injflow.storage.hdf5 import provenance
from injflow.storage.prior import read_prior, write_prior
from injflow.training.run import train_prior

__all__ = ["InputError", "Prior", "Result", "load_prior", "reconstruct", "save_prior", "train"]


def train(
    images: Tensor | ArrayLike,
    *,
    subjects: Tensor | ArrayLike | None = None,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Prior:
    """Fit a prior to images (B, H, W) or (B, C, H, W), and return it on the images' device.

    `settings` are those of `injflow train`, such as `minutes=5` or `seed=1`. With `subjects`, one for each image,
    validation holds out whole subjects.
    """
    stack = torch.from_numpy(as_images(_array(images)))
    names = None if subjects is None else _array(subjects)
    prior = train_prior(stack, names, checked(TrainSettings, settings), choose_device(device))
    return prior.to(images.device if isinstance(images, Tensor) else "cpu")


def reconstruct(
    y: Tensor,
    physics: LinearPhysics,
    prior: Prior | None = None,
    *,
    noise_std: Tensor | ArrayLike | None = None,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Result:
    """The posterior of each image behind the measurements y (B, …), on y's device.

    The noise level is that of the physics' `GaussianNoise`, unless `noise_std` gives one that broadcasts to y.
    `settings` are those of `injflow reconstruct`, such as `method="range"`, `level=0.95` or `seed=1`.
    """
    chosen = checked(ReconstructSettings, settings)
    y = torch.as_tensor(y).detach()
    if y.ndim < 2 or len(y) == 0:
        raise InputError("y must have a batch axis first, with one image or more.")
    if not y.isfinite().all():
        raise InputError("y holds NaN or infinite values. Remove or repair them.")
    noise = real(_array(noise_std_of(physics, y) if noise_std is None else noise_std), "noise_std")
    problem, where = (y, broadcast_noise(noise, y.shape), physics), choose_device(device)
    if chosen.method == "dpi":
        chunks = reconstruct_without_prior(*problem, physics.A_adjoint(y).shape[1:], where, chosen)
    elif prior is None:
        raise InputError(f"the method '{chosen.method}' needs a prior.")
    else:
        chunks = reconstruct_in_chunks(*problem, copy.deepcopy(prior).to(where).requires_grad_(False), chosen)
    return concatenate(list(chunks), y.device)


def load_prior(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Prior:
    """Read a prior file, whichever device it was trained on."""
    return read_prior(Path(path)).to(choose_device(device))


def save_prior(prior: Prior, path: str | os.PathLike[str]) -> None:
    """Write a prior file, atomically."""
    write_prior(Path(path), prior, provenance(prior.report.get("settings", {}), {}))


def _array(values: Tensor | ArrayLike) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
