"""Scans of clean images, by an operator that is drawn at random."""

from collections.abc import Iterator

import numpy as np

from injflow.core.errors import InputError
from injflow.core.limits import check_measured, check_scan_shape
from injflow.core.settings import SimulateSettings
from injflow.physics.noise import GaussianNoise, PoissonNoise, TransmissionNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import OPERATORS

_DEPTH = 8.0
"""The default attenuation, across a whole image of ones. An object of half that value then lets 2% through."""


def simulate(images: np.ndarray, settings: SimulateSettings) -> ScanBatch:
    """Draw an operator A, and return y = A x + N(0, noise_std²) for the images x (B, C, H, W)."""
    return next(simulate_in_chunks(images, settings, len(images)))


def simulate_in_chunks(images: np.ndarray, settings: SimulateSettings, chunk_size: int) -> Iterator[ScanBatch]:
    """The same measurements, for `chunk_size` images at a time."""
    kind, shape = OPERATORS[settings.operator], images.shape[1:]
    for flag in sorted({flag for other in OPERATORS.values() for flag in other.flags} - set(kind.flags)):
        if (value := getattr(settings, flag)) is not None and value is not False:
            raise InputError(f"--{flag.replace('_', '-')} does not apply to --operator {kind.kind}.")
    if kind.kind == "mask" and settings.mask_per_image and settings.fraction is None:
        raise InputError("--mask-per-image needs --fraction, since a central hole is the same for every image.")
    rng = np.random.default_rng(settings.seed)
    mask_rng = np.random.default_rng([settings.seed, 1])
    operator = kind.design(shape, settings, rng)
    check_scan_shape(operator.measurement_shape, "one image's measurement")
    check_measured(shape, operator.measurement_shape)
    noise_std = kind.default_noise_std if settings.noise_std is None else settings.noise_std
    counting = _counting_noise(settings, shape[-1])
    # Importing torch takes seconds, so it comes after every check of the settings.
    import torch

    like = torch.zeros((), dtype=torch.from_numpy(images[:0].copy()).dtype, device="cpu")
    built = operator.as_stored(like)
    for start in range(0, len(images), chunk_size):
        chunk = torch.tensor(images[start : start + chunk_size])
        if settings.mask_per_image:
            masks = np.stack([kind.design(shape, settings, mask_rng).array for _ in chunk])
            operator = kind.from_parts(shape, operator.parts() | {"mask": masks})
            built = operator.as_stored(like)
        clean = built.forward(chunk).numpy()
        if counting is not None:
            yield ScanBatch(_counted(clean, counting, rng) * operator.measured, counting, operator)
            continue
        noise = noise_std * rng.standard_normal(clean.shape, dtype=np.float32)
        y = np.ascontiguousarray(clean + noise * operator.measured)
        yield ScanBatch(y, GaussianNoise(np.array(noise_std)), operator)


def _counting_noise(settings: SimulateSettings, side: int) -> PoissonNoise | TransmissionNoise | None:
    if settings.photons is None:
        if settings.attenuation is not None:
            raise InputError("--attenuation needs --photons.")
        return None
    photons, level = np.array(settings.photons), np.array(settings.noise_std or 0.0)
    if settings.operator != "ct":
        return PoissonNoise(1 / photons, level)
    if settings.noise_std:
        raise InputError("--noise-std does not apply to CT with --photons, whose noise is that of the counts.")
    return TransmissionNoise(photons, attenuation=np.array(settings.attenuation or _DEPTH / side))


def _counted(clean: np.ndarray, noise: PoissonNoise | TransmissionNoise, rng: np.random.Generator) -> np.ndarray:
    if clean.min() < -1e-3 * np.abs(clean).max():
        raise InputError("--photons needs images with no negative values.")
    clean = clean.clip(min=0).astype(float)
    if isinstance(noise, TransmissionNoise):
        return noise.integrals(rng.poisson(noise.beam * np.exp(-noise.attenuation * clean)))
    # Image by image, so that the size of the chunks changes nothing.
    noisy = [rng.normal(noise.step * rng.poisson(image / noise.step), noise.level) for image in clean]
    return np.array(noisy, np.float32)
