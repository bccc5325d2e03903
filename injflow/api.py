"""The Python interface, on tensors."""

import copy
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from numpy.typing import ArrayLike
from torch import Tensor

from injflow.core.arrays import as_images, real
from injflow.core.devices import choose_device
from injflow.core.errors import InputError, dimensions
from injflow.core.posterior import Result, concatenate
from injflow.core.settings import AdaptSettings, CalibrateSettings, ReconstructSettings, TrainSettings, checked
from injflow.evaluation import calibrate as calibration_run
from injflow.inference.calibration import Calibration, calibrated
from injflow.inference.compatibility import find_mismatch
from injflow.inference.fixed_size.whitening import Problem
from injflow.inference.guide import Guide
from injflow.inference.reconstruct import Reconstructor, reconstruct_without_prior
from injflow.io.storage.calibration import read_calibration, write_calibration
from injflow.io.storage.guide import read_guide, write_guide
from injflow.io.storage.hdf5 import provenance
from injflow.io.storage.prior import read_prior, write_prior
from injflow.model.prior import Prior
from injflow.physics.adapters import blank_measurements, noise_std_of
from injflow.physics.operators.mri import for_channels
from injflow.physics.scans import broadcast_noise
from injflow.physics.whitened import WhitenedOperator
from injflow.training.adaptation import train_guide
from injflow.training.data import resize
from injflow.training.run import train_prior

__all__ = [
    "Calibration",
    "Guide",
    "InputError",
    "Prior",
    "Result",
    "adapt",
    "calibrate",
    "load_calibration",
    "load_guide",
    "load_prior",
    "reconstruct",
    "save_calibration",
    "save_guide",
    "save_prior",
    "train",
]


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


def adapt(
    images: Tensor | ArrayLike,
    physics: LinearPhysics,
    prior: Prior,
    *,
    noise_std: Tensor | ArrayLike | None = None,
    subjects: Tensor | ArrayLike | None = None,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Guide:
    """Train a guide for one operator and noise level on clean images, and return it on the prior's device.

    `settings` are those of `injflow adapt`. The other arguments are as for `train` and `reconstruct`.
    """
    chosen, reconstructor = checked(AdaptSettings, settings), _reconstructor(prior, None, device)
    stack, operators = _fitting(images, chosen.size, prior), _instruments(reconstructor, physics, noise_std)
    names = None if subjects is None else _array(subjects)
    return train_guide(stack, names, reconstructor.prior, operators, {}, chosen).to(prior.device)


def calibrate(
    images: Tensor | ArrayLike,
    physics: LinearPhysics,
    prior: Prior,
    *,
    guide: Guide | None = None,
    noise_std: Tensor | ArrayLike | None = None,
    subjects: Tensor | ArrayLike | None = None,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Calibration:
    """Find the width at which intervals hold for one operator and noise level, on images that the prior never saw.

    `settings` are those of `injflow calibrate`. The other arguments are as for `train` and `reconstruct`.
    """
    chosen, reconstructor = checked(CalibrateSettings, settings), _reconstructor(prior, guide, device)
    stack, operators = _fitting(images, chosen.size, prior), _instruments(reconstructor, physics, noise_std)
    if mismatch := find_mismatch(reconstructor, None, operators, {}, chosen):
        raise InputError(str(mismatch))
    names = None if subjects is None else _array(subjects)
    return calibration_run.calibrate(stack, names, reconstructor, operators, {}, chosen)


def reconstruct(
    y: Tensor,
    physics: LinearPhysics,
    prior: Prior | None = None,
    *,
    guide: Guide | None = None,
    calibration: Calibration | None = None,
    gain: Literal["unknown"] | None = None,
    noise_std: Tensor | ArrayLike | None = None,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Result:
    """The posterior of each image behind the measurements y (B, …), on y's device.

    The noise level is that of the physics' `GaussianNoise`, unless `noise_std` gives one that broadcasts to y.
    With `gain="unknown"`, the scale between y and the prior's images is estimated.
    `settings` are those of `injflow reconstruct`, such as `method="range"`, `level=0.95` or `seed=1`.
    """
    chosen = checked(ReconstructSettings, settings)
    y = torch.as_tensor(y).detach()
    if y.ndim < 2 or len(y) == 0:
        raise InputError("y must have a batch axis first, with one image or more.")
    if not y.isfinite().all():
        raise InputError("y holds NaN or infinite values. Remove or repair them.")
    if gain not in (None, "unknown"):
        raise InputError(f"gain is {gain!r}, but it can only be 'unknown'. Divide y and its noise by a known one.")
    problem = Problem(y, _noise(y, physics, noise_std), physics, unknown_gain=gain is not None)
    if chosen.method == "dpi":
        if guide is not None or calibration is not None:
            raise InputError("the method 'dpi' uses no prior, so it takes neither a guide nor a calibration.")
        shape = physics.A_adjoint(y).shape[1:]
        return concatenate(list(reconstruct_without_prior(problem, shape, choose_device(device), chosen)), y.device)
    if prior is None:
        raise InputError(f"the method '{chosen.method}' needs a prior.")
    reconstructor = _reconstructor(prior, guide, device)
    if mismatch := find_mismatch(reconstructor, calibration, reconstructor.intake.operators(problem), {}, chosen):
        raise InputError(str(mismatch))
    chunks = list(reconstructor.reconstruct(problem, chosen))
    if calibration is not None:
        chunks = [calibrated(chunk, calibration, reconstructor.prior) for chunk in chunks]
    return concatenate(chunks, y.device)


def load_prior(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Prior:
    """Read a prior file, whichever device it was trained on."""
    return read_prior(Path(path)).to(choose_device(device))


def save_prior(prior: Prior, path: str | os.PathLike[str]) -> None:
    """Write a prior file, atomically."""
    write_prior(Path(path), prior, provenance(prior.report.get("settings", {}), {}))


def load_guide(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Guide:
    return read_guide(Path(path)).to(choose_device(device))


def save_guide(guide: Guide, path: str | os.PathLike[str]) -> None:
    write_guide(Path(path), guide, provenance(guide.report.get("settings", {}), {}))


def load_calibration(path: str | os.PathLike[str]) -> Calibration:
    return read_calibration(Path(path))


def save_calibration(calibration: Calibration, path: str | os.PathLike[str]) -> None:
    write_calibration(Path(path), calibration, provenance({"level": calibration.level}, {}))


def _reconstructor(prior: Prior, guide: Guide | None, device: str | torch.device) -> Reconstructor:
    """It works on copies, so that the caller's models stay where they are."""
    where = choose_device(device)
    own_guide = None if guide is None else copy.deepcopy(guide).to(where).requires_grad_(False)
    return Reconstructor(copy.deepcopy(prior).to(where).requires_grad_(False), own_guide)


def _fitting(images: Tensor | ArrayLike, size: int | None, prior: Prior) -> Tensor:
    stack = resize(torch.from_numpy(as_images(_array(images))), size)
    if stack.shape[1:] != prior.image_shape:
        sizes = dimensions(stack.shape[1:]), dimensions(prior.image_shape)
        raise InputError("the images are {}, but the prior was trained on {}.".format(*sizes))
    return stack


def _instruments(
    reconstructor: Reconstructor, physics: LinearPhysics, noise_std: Tensor | ArrayLike | None
) -> list[WhitenedOperator]:
    shape = reconstructor.prior.image_shape
    y = blank_measurements(for_channels(physics, shape[0]), shape, reconstructor.prior.flow.scale)
    return list(dict.fromkeys(reconstructor.intake.operators(Problem(y, _noise(y, physics, noise_std), physics))))


def _noise(y: Tensor, physics: LinearPhysics, noise_std: Tensor | ArrayLike | None) -> Tensor:
    return broadcast_noise(
        real(_array(noise_std_of(physics, y) if noise_std is None else noise_std), "noise_std"), y.shape
    )


def _array(values: Tensor | ArrayLike) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
