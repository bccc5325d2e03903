"""Each kind of scan, from its raw file to a result, with the built-in prior."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import save_measurements
from mri_files import flag, lines_of, noise, spectrum, views, write_bart, write_ismrmrd
from scanning import folder, fourier  # noqa: F401

from injflow.cli import main
from injflow.core.settings import SimulateSettings
from injflow.physics.nonuniform import to_samples
from injflow.physics.simulation import simulate
from injflow.physics.specs.mri import sampled_points
from injflow.physics.specs.non_cartesian import radial

pytestmark = pytest.mark.usefixtures("folder")
IMAGE = views((32, 32), 4)
TRUTH = np.linalg.norm(IMAGE, axis=0)


def errors(line, truth):
    """Of the posterior's mean and of the naive image."""
    Path("quick.toml").write_text("draws = 2\nsteps = 10\nself_check = false\nsvi_steps = 2\n")
    assert main(f"reconstruct {line} --config quick.toml --out result.h5".split()) == 0
    with h5py.File("result.h5") as file:
        return [np.sqrt(np.mean((file[name][:, 0] - truth) ** 2)) for name in ("summary/mean", "reconstruction/naive")]


def test_a_few_spokes():
    points = radial(8, (32, 32))
    samples = to_samples(IMAGE, points.reshape(-1, 2)).reshape(4, 8, -1)
    np.savez("scan.npz", kspace=1e-5 * (samples + 0.01 * noise(*samples.shape)), traj=points)
    ours, naive = errors("scan.npz", 1e-5 * TRUTH)
    assert ours < min(naive / 2, 0.03e-5)


def test_a_volume_that_is_thinned_in_both_directions():
    profile = np.array([0, 0.6, 1, 0.3])[:, None, None]
    mask = sampled_points((32, 32), 2, np.random.default_rng(0))
    kspace = (spectrum(profile[:, None] * IMAGE, (0, 2, 3)) + 0.01 * noise(4, *IMAGE.shape)) * mask
    write_bart("scan", kspace.transpose(0, 2, 3, 1))
    assert errors("scan.cfl", profile * TRUTH)[0] < 0.02


def test_many_views_of_a_hundred_photons():
    scans = simulate(TRUTH[None, None].astype(np.float32), SimulateSettings(operator="ct", angles=40, photons=100))
    save_measurements(Path("scan.h5"), scans, None, {})
    ours, naive = errors("scan.h5", TRUTH)
    assert ours < naive / 2


def test_every_second_line_with_calibration_of_another_contrast():
    other = lines_of(fourier(3 * IMAGE * np.linspace(0.5, 1, 32)), **flag("PARALLEL_CALIBRATION"))[8:24]
    write_ismrmrd(other + lines_of(fourier(IMAGE) + 0.005 * noise(*IMAGE.shape))[::2], (32, 32))
    ours, naive = errors("scan.h5", TRUTH)
    assert ours < naive / 5
