"""Import tells k-space from hybrid data and from a rolled image, and does not suspect what is sound."""

from itertools import product

import numpy as np
import pytest
from mri_files import noise, spectrum
from scanning import folder, fourier, imported  # noqa: F401

from injflow.phantoms import phantoms
from injflow.physics.domains import runs_through_image, strongest_lines
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.mri import sampled_lines, sampled_points

pytestmark = pytest.mark.usefixtures("folder")
SIDE = 96


def kspace_of(width, steepness, level, seed=0):
    """An object `width` pixels wide, whose phase spreads the peak of k-space."""
    image = np.pad(phantoms(1, width, seed)[0] / 255, (SIDE - width) // 2)
    rows, columns = np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2, indexing="ij")
    views = image * np.exp(1j * steepness * (rows + columns**2)) * ring_of_coils(4, image.shape)
    return fourier(views) + level * noise(4, SIDE, SIDE, seed=seed)


def image_axes(samples):
    return tuple(axis for axis in (0, 1) if runs_through_image(strongest_lines(samples, axis)))


@pytest.mark.parametrize(("width", "steepness", "level"), list(product([96, 48, 24], [0, 8], [0, 0.02])))
def test_only_the_axes_that_were_transformed_are_suspected(width, steepness, level):
    kspace, rng = kspace_of(width, steepness, level), np.random.default_rng(0)
    for mask in (1, sampled_lines(SIDE, 4, rng), sampled_points((SIDE, SIDE), 6, rng), np.arange(SIDE) > 35):
        assert image_axes(kspace * mask) == ()
    for axes in [(0,), (1,), (0, 1)]:
        assert image_axes(spectrum(kspace, tuple(axis + 1 for axis in axes))) == axes
    assert image_axes(spectrum(kspace * sampled_lines(SIDE, 4, rng), (1,))) == (0,)


def test_a_small_object_with_few_lines_is_not_told_to_try_hybrid():
    np.save("scan.npy", kspace_of(24, 8, 0.02) * sampled_lines(SIDE, 4, np.random.default_rng(0)))
    assert "warning" not in imported("scan.npy --noise-std 0.02")[1]


def test_a_ring_looks_rolled_until_the_user_vouches_for_it():
    radii = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 48)] * 2))
    np.save("scan.npy", fourier(radii > 0.8))
    assert "--roll none" in imported("scan.npy --noise-std 0.01")[1]
    measured, report = imported("scan.npy --noise-std 0.01 --roll none")
    assert "warning" not in report
    np.testing.assert_allclose(fourier(measured.y[0, 0, 0] + 1j * measured.y[0, 1, 0], -1), radii > 0.8, atol=1e-5)


def test_a_flag_that_spoils_a_sound_scan_is_named():
    np.save("scan.npy", kspace_of(48, 0, 0.01))
    assert "leave out --roll" in imported("scan.npy --noise-std 0.01 --roll row")[1]
    assert "warning" not in imported("scan.npy --noise-std 0.01 --roll row none")[1]
