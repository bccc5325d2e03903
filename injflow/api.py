"""The Python interface, on tensors."""

import copy
import os
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from numpy.typing import ArrayLike
from torch import Tensor, nn

from injflow.core.arrays import Shape, as_images, real
from injflow.core.devices import choose_device
from injflow.core.errors import InputError, SizeMismatch
from injflow.core.posterior import Posterior as Result
from injflow.core.registry import needs_prior
from injflow.core.settings import AdaptSettings, CalibrateSettings, ReconstructSettings, TrainSettings, checked
from injflow.evaluation.calibrate import calibrate as find_calibration
from injflow.inference import reconstruct as inference
from injflow.inference.calibration import Calibration
from injflow.inference.fixed_size.checks import distinct_operators
from injflow.inference.guide import Guide, with_guide
from injflow.io.storage.calibration import read_calibration, write_calibration
from injflow.io.storage.guide import read_guide, write_guide
from injflow.io.storage.hdf5 import provenance
from injflow.io.storage.prior import prior_file, read_prior, write_prior
from injflow.model.prior import Prior
from injflow.physics.adapters import blank_measurements
from injflow.physics.noise import GaussianNoise, noise_of
from injflow.physics.operators.given import Given
from injflow.physics.operators.mri import for_channels
from injflow.physics.scans import ScanBatch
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

M = TypeVar("M", bound=nn.Module)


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
    prior: Prior | None = None,
    *,
    noise_std: Tensor | ArrayLike | None = None,
    subjects: Tensor | ArrayLike | None = None,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Guide:
    """Train a guide for one operator and noise level on clean images, and return it on the prior's device.

    `settings` are those of `injflow adapt`. The other arguments are as for `train` and `reconstruct`.
    """
    prior = load_prior() if prior is None else prior
    chosen, own = checked(AdaptSettings, settings), _copy(prior, choose_device(device))
    stack, like = _fitting(images, chosen.size, prior.image_shape), _blank_scans(own, physics, noise_std)
    names = None if subjects is None else _array(subjects)
    return train_guide(stack, names, own, distinct_operators(own, [like]), {}, chosen).to(prior.device)


def calibrate(
    images: Tensor | ArrayLike,
    physics: LinearPhysics,
    prior: Prior | None = None,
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
    prior = load_prior() if prior is None else prior
    chosen, where = checked(CalibrateSettings, settings), choose_device(device)
    own = _copy(prior, where)
    stack, like = _fitting(images, chosen.size, prior.image_shape), _blank_scans(own, physics, noise_std)
    model = with_guide(own, None if guide is None else _copy(guide, where))
    inference.check(model, like, chosen)
    names = None if subjects is None else _array(subjects)
    return find_calibration(stack, names, model, distinct_operators(model, [like]), {}, chosen)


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
    where, model = choose_device(device), None
    scans = _scans(y, physics, noise_std, 1.0 if gain is None else None, where)
    if needs_prior(chosen.method):
        model = _copy(with_guide(load_prior() if prior is None else prior, guide), where)
    elif guide is not None or calibration is not None:
        raise InputError(f"the method '{chosen.method}' uses no prior, so it takes neither a guide nor a calibration.")
    return inference.reconstruct(model, scans, chosen, calibration).to(y.device)


def load_prior(path: str | os.PathLike[str] = "builtin", device: str | torch.device = "cpu") -> Prior:
    """Read a prior file, whichever device it was trained on, or the built-in prior."""
    return read_prior(prior_file(Path(path))).to(choose_device(device))


def save_prior(prior: Prior, path: str | os.PathLike[str]) -> None:
    """Write a prior file, atomically."""
    write_prior(Path(path), prior, provenance(prior.report.get("settings", {}), {}))


def load_guide(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Guide:
    """Read a guide file."""
    return read_guide(Path(path)).to(choose_device(device))


def save_guide(guide: Guide, path: str | os.PathLike[str]) -> None:
    """Write a guide file, atomically."""
    write_guide(Path(path), guide, provenance(guide.report.get("settings", {}), {}))


def load_calibration(path: str | os.PathLike[str]) -> Calibration:
    """Read a calibration file."""
    return read_calibration(Path(path))


def save_calibration(calibration: Calibration, path: str | os.PathLike[str]) -> None:
    """Write a calibration file, atomically."""
    write_calibration(Path(path), calibration, provenance({"level": calibration.level}, {}))


def _copy(model: M, device: torch.device) -> M:
    """Inference works on copies, so that the caller's models stay where they are."""
    return copy.deepcopy(model).to(device).requires_grad_(False)


def _fitting(images: Tensor | ArrayLike, size: int | None, shape: Shape) -> Tensor:
    stack = resize(torch.from_numpy(as_images(_array(images))), size)
    if stack.shape[1:] != shape:
        raise SizeMismatch(tuple(stack.shape[1:]), shape)
    return stack


def _scans(
    y: Tensor, physics: LinearPhysics, noise_std: Tensor | ArrayLike | None, gain: float | None, device: torch.device
) -> ScanBatch:
    noise = noise_of(physics, y) if noise_std is None else GaussianNoise(real(_array(noise_std), "noise_std"))
    # NumPy has no bfloat16, nor torch's lazily conjugated and negated views.
    plain = y.float() if y.dtype == torch.bfloat16 else y.resolve_conj().resolve_neg()
    return ScanBatch(_array(plain), noise, Given(physics), gain, device)


def _blank_scans(prior: Prior, physics: LinearPhysics, noise_std: Tensor | ArrayLike | None) -> ScanBatch:
    """Scans of an empty image, which carry the protocol: the operator and the noise level."""
    shape = prior.image_shape
    y = blank_measurements(for_channels(physics, shape[0]), shape, prior.flow.scale)
    return _scans(y, physics, noise_std, 1.0, prior.device)


def _array(values: Tensor | ArrayLike) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
