"""Small MRI scans with faults, made by a plain sum over the pixels."""

import numpy as np

from injflow.phantoms import phantoms
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import Mri
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.non_cartesian import NonCartesian

SIDE, NOISE = 48, 0.005
GRID = np.moveaxis(np.indices((SIDE, SIDE)), 0, -1) - SIDE // 2
COLUMNS = (GRID[..., 1] % 2 == 0) | (abs(GRID[..., 1]) < 7)
HEAD = phantoms(1, SIDE, seed=5)[0] / 255


def sampled(points, image=HEAD, coils=3):
    """Each coil's noisy k-space at the points (…, 2)."""
    down, across = (np.exp(-2j * np.pi * points[..., axis, None] * GRID[:, 0, 0] / SIDE) for axis in (0, 1))
    views = image * np.exp(0.03j * GRID[..., 0]) * ring_of_coils(coils, image.shape)
    clean = np.einsum("...r,krc,...c->k...", down, views, across, optimize=True) / SIDE
    real, imaginary = np.random.default_rng(0).normal(0, NOISE, (2, *clean.shape))
    return clean + real + 1j * imaginary


def moved(translations, degrees, mask=COLUMNS):
    shots = (np.cumsum(mask.any(0)) - 1) % len(degrees)
    turned = (GRID[..., 0] + 1j * GRID[..., 1]) * np.exp(-1j * np.deg2rad(degrees[shots]))
    phase = np.exp(-2j * np.pi * (GRID * translations[shots]).sum(-1) / SIDE)
    return sampled(np.stack([turned.real, turned.imag], -1)) * phase


def cartesian(*kspaces, mask=COLUMNS, **parts):
    spec = Mri((1, SIDE, SIDE), mask, estimated_maps=1, unmapped_coils=len(kspaces[0]), **parts)
    return _batch(np.stack(kspaces) * mask, spec)


def on_trajectory(samples, points):
    spec = NonCartesian((1, SIDE, SIDE), points, estimated_maps=1, unmapped_coils=len(samples))
    return _batch(samples[None], spec)


def _batch(samples, spec):
    y = np.stack([samples.real, samples.imag], 1).astype(np.float32)
    return ScanBatch(y, GaussianNoise(np.array(NOISE)), spec, None)
