"""Matrices with their measurements, and the data sets that deepinv itself writes."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from deepinv import physics
from deepinv.datasets import TensorDataset, generate_dataset
from deepinv.physics.generator import GaussianMaskGenerator
from scanning import folder, imported, refused, write_v73  # noqa: F401

from injflow.io.storage.measurement import load_companions

pytestmark = pytest.mark.usefixtures("folder")
RNG = np.random.default_rng(0)
IMAGES, A = RNG.random((3, 6, 6)), RNG.standard_normal((20, 36))
BY_ROW, BY_COLUMN = IMAGES.reshape(3, 36) @ A.T, IMAGES.swapaxes(1, 2).reshape(3, 36) @ A.T


def misfit(measured, images):
    tensor = torch.tensor(images, dtype=torch.float32).reshape(-1, *measured.operator.image_shape)
    clean = measured.gain * measured.operator.physics().A(tensor).numpy()
    return (measured.y - clean)[np.broadcast_to(measured.operator.measured, clean.shape)].std()


def test_each_way_to_save_a_matrix_measures_the_same_images():
    np.savez("plain.npz", A=A, y=BY_ROW, noise_std=0.25)
    np.savez("other.npz", Phi=A, data=BY_ROW.T)
    np.savez("complex.npz", A=A * (1 + 2j), y=BY_ROW * (1 + 2j))
    np.savez("columns.npz", A=A, y=BY_COLUMN)
    np.save("y.npy", BY_ROW)
    np.save("a.npy", A)
    scipy.io.savemat("scipy.mat", {"A": scipy.sparse.csc_array(A), "y": BY_ROW})
    scipy.io.savemat("told.mat", {"A": A, "y": BY_COLUMN.T, "x": IMAGES.transpose(1, 2, 0)})
    write_v73("matlab.mat", A=A, y=BY_COLUMN.T)
    lines = ["other.npz", "complex.npz", "columns.npz --order column", "y.npy --operator-file a.npy --size 6"]
    for line in (*lines, "scipy.mat", "matlab.mat", "plain.npz", "told.mat"):
        measured, report = imported(line)
        assert measured.operator.image_shape == (1, 6, 6) and misfit(measured, IMAGES) < 1e-5, line
        assert (measured.noise_std == 0.25) == (line == "plain.npz")
        assert ("Give --noise-std" in report) == (line not in ("plain.npz", "told.mat"))
    np.testing.assert_allclose(load_companions(Path("out.h5"), 3, (1, 6, 6))["x_true"][:, 0], IMAGES, atol=1e-6)


def test_shapes_and_noise_of_a_matrix():
    np.savez("scan.npz", A=A, y=BY_COLUMN[0])
    wide, _ = imported("scan.npz --image-shape 4 9 --order column")
    assert misfit(wide, IMAGES[0].T.reshape(9, 4).T) < 1e-5
    tall = np.random.default_rng(1).standard_normal((400, 37))
    np.savez("tall.npz", A=tall[:, :36], y=tall[:, :36] @ IMAGES[0].ravel() + 0.1 * tall[:, 36])
    assert imported("tall.npz")[0].noise_std == pytest.approx(0.1, rel=0.1)
    np.savez("wrong.npz", A=A, y=BY_ROW, x=IMAGES[::-1] - 1)
    assert "x was left out" in imported("wrong.npz")[1] and not load_companions(Path("out.h5"), 3, (1, 6, 6))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"A": A[:, :35], "y": BY_ROW}, "--image-shape"),
        ({"A": A, "y": BY_ROW[:, 1:]}, "20 rows"),
        ({"A": A, "y": np.ones((20, 20))}, "--axes"),
        ({"A": A, "first": BY_ROW, "second": BY_ROW}, "--variable"),
        ({"y": BY_ROW}, "--operator-file"),
        ({"A": A * np.nan, "y": BY_ROW}, "NaN"),
        ({"A": A, "y": BY_ROW, "sigma": -1}, "negative"),
        ({"A": A, "y": np.array([{}])}, "--variable"),
    ],
)
def test_a_bad_matrix_file(arrays, cause):
    np.savez("scan.npz", **arrays)
    refused("scan.npz --kind matrix", cause)


def data_set(operator, channels=1, real=False, **options):
    images = torch.rand(6, channels, 8, 8)
    images[:, 1:] *= not real
    sets = TensorDataset(x=images[:2]), TensorDataset(x=images[2:])
    generate_dataset(sets[0], operator, ".", test_dataset=sets[1], verbose=False, **options)
    return images[2:, :1].numpy() if real else images[2:].numpy()


def columns():
    return (torch.arange(8) % 3 != 0).float().expand(8, 8)


OPERATORS = {
    "matrix": (3, lambda **noise: physics.CompressedSensing(40, (3, 8, 8), **noise)),
    "channelwise": (3, lambda **noise: physics.CompressedSensing(20, (3, 8, 8), channelwise=True, **noise)),
    "single pixel": (3, lambda **noise: physics.SinglePixelCamera(20, (3, 8, 8), **noise)),
    "slow single pixel": (1, lambda **noise: physics.SinglePixelCamera(30, (1, 8, 8), fast=False, **noise)),
    "inpainting": (3, lambda **noise: physics.Inpainting((3, 8, 8), 0.5, **noise)),
    "denoising": (1, physics.Denoising),
    "mri": (2, lambda **noise: physics.MRI(columns(), (2, 8, 8), **noise)),
    "coils": (2, lambda **noise: physics.MultiCoilMRI(columns(), torch.randn(1, 3, 8, 8) + 1j, (8, 8), **noise)),
    "ct in a circle": (1, lambda **noise: physics.Tomography(5, 8, circle=True, normalize=False, **noise)),
    "ct": (1, lambda **noise: physics.Tomography(5, 8, normalize=True, **noise)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "build"), OPERATORS.values(), ids=OPERATORS)
def test_deepinvs_data_sets(channels, build):
    images = data_set(build(noise_model=physics.GaussianNoise(0.02)), channels)
    measured, _ = imported("dinv_dataset0.h5 --kind matrix")
    assert measured.noise_std == pytest.approx(0.02) and misfit(measured, images) == pytest.approx(0.02, rel=0.2)
    np.testing.assert_array_equal(load_companions(Path("out.h5"), 4, images.shape[1:])["x_true"], images)


@pytest.mark.parametrize(
    ("noise", "scale"),
    [
        (physics.PoissonNoise(0.01), 1),
        (physics.PoissonNoise(0.01, normalize=False), 100),
        (physics.PoissonGaussianNoise(0.01, 0.05), 1),
    ],
)
def test_deepinvs_poisson_noise(noise, scale):
    images = data_set(physics.Denoising(noise), 1)
    measured, _ = imported("dinv_dataset0.h5")
    target, std = measured.noise.expansion(measured.y, np.asarray(images))
    np.testing.assert_allclose(target * scale, measured.y, rtol=1e-5)
    assert ((target - np.asarray(images)) / std).std() == pytest.approx(1, abs=0.15)


def test_deepinvs_masks_for_each_image_and_real_images():
    masks = GaussianMaskGenerator((2, 8, 8), acceleration=2, center_fraction=0.25, rng=torch.Generator().manual_seed(0))
    images = data_set(physics.MRI(img_size=(2, 8, 8)), 2, real=True, physics_generator=masks)
    measured, _ = imported("dinv_dataset0.h5 --slices 3 0 1")
    assert len(np.unique(measured.operator.array, axis=0)) > 1 and misfit(measured, images[[3, 0, 1]]) < 1e-5
    assert len(imported("dinv_dataset0.h5 --variable y_train")[0].y) == 2


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_wrong_or_pickled_operator_is_refused():
    data_set(physics.CompressedSensing(20, (1, 8, 8)))
    torch.save(physics.CompressedSensing(20, (1, 8, 8), rng=torch.Generator().manual_seed(5)).state_dict(), "other.pt")
    refused("dinv_dataset0.h5 --operator-file other.pt", "does not turn its images")
    torch.save({"_A": Marker()}, "other.pt")
    refused("dinv_dataset0.h5 --operator-file other.pt", "never unpickled", named="other.pt")
    torch.save({"_A": torch.ones(20, 64), "noise_model.gain": torch.ones(())}, "other.pt")
    refused("dinv_dataset0.h5 --operator-file other.pt", "not Gaussian")
    torch.save({}, "other.pt")
    refused("dinv_dataset0.h5 --operator-file other.pt", "no tensor '_A'")
    Path("physics0.pt").unlink()
    refused("dinv_dataset0.h5", "--operator-file")
    with h5py.File("dinv_dataset0.h5", "r+") as file:
        file.attrs["operator"] = "Blur"
    refused("dinv_dataset0.h5 --operator-file other.pt", "Blur")
