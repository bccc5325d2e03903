from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.fft
import torch
from deepinv.physics import MultiCoilMRI, SinglePixelCamera, Tomography
from helpers import measure, rms

from injflow.core.settings import SimulateSettings
from injflow.physics.projection import projector
from injflow.physics.simulation import simulate, simulate_in_chunks
from injflow.physics.specs import OPERATORS, Ct

LIKE = torch.zeros(())
DESIGNS = {
    **{kind: {"operator": kind} for kind in OPERATORS},
    "a mask each": {"operator": "mask", "fraction": 0.5, "mask_per_image": True},
    "a phase map": {"operator": "mri", "coils": 1},
    "coils and a mask each": {"operator": "mri", "coils": 3, "mask_per_image": True, "accelerate": 2},
    "fan": {"operator": "ct", "fan": True, "centre_offset": 1.3},
    "fine detectors": {"operator": "ct", "detector_spacing": 0.4, "centre_offset": -2.0},
}
each_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


@each_design
def test_noise_has_the_stated_size_and_falls_only_where_there_is_a_measurement(design):
    measured = simulate(np.zeros((50, 1, 16, 16), np.float32), SimulateSettings(**design, noise_std=0.3))
    taken = np.broadcast_to(measured.operator.measured, measured.y.shape)
    assert measured.y[taken].std() == pytest.approx(0.3, rel=0.05)
    assert not measured.y[~taken].any()


@each_design
def test_an_images_own_operator_takes_any_batch_and_chunks_change_nothing(design):
    images, settings = torch.rand(5, 1, 12, 12), SimulateSettings(**design)
    chunks = [chunk.y for chunk in simulate_in_chunks(images.numpy(), settings, 2)]
    whole = simulate(images.numpy(), settings)
    np.testing.assert_allclose(np.concatenate(chunks), whole.y, atol=1e-5)
    own = whole.operator.take(slice(3, 4)).physics()
    torch.testing.assert_close(own.A(images[1:])[2], whole.operator.physics().A(images)[3])
    assert whole.operator.per_image == (("mask",) if design.get("mask_per_image") else ())
    if whole.operator.per_image:
        assert len(np.unique(whole.operator.array, axis=0)) > 2


def test_a_matrix_acts_on_the_row_major_image():
    images = np.random.default_rng(0).random((2, 3, 4, 5), dtype=np.float32)
    measured = simulate(images, SimulateSettings(operator="matrix", noise_std=0))
    assert measured.y.shape == (2, 15)
    np.testing.assert_allclose(measured.y, images.reshape(2, 60) @ measured.operator.array.T, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 2])
def test_mri_is_the_centred_orthonormal_fourier_transform(channels):
    images = np.random.default_rng(0).random((2, channels, 9, 12), dtype=np.float32)
    measured = simulate(images, SimulateSettings(operator="mri", noise_std=0))
    signal = images[:, 0] + 1j * images[:, 1:].sum(1)
    spectrum = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(signal, (1, 2)), norm="ortho"), (1, 2))
    np.testing.assert_allclose(measured.y[:, 0] + 1j * measured.y[:, 1], spectrum * measured.operator.array, atol=1e-5)
    assert measured.operator.array[0].sum() == 3 and measured.operator.array[0, 6]


@pytest.mark.parametrize("side", [7, 16, 29])
def test_ct_is_deepinvs_tomography(side):
    images, angles = torch.rand(2, 3, side, side), torch.tensor([0, 13.7, 90, 135, 200, -30])
    ours = OPERATORS["ct"]((3, side, side), angles.numpy()).physics()
    theirs = Tomography(angles, side, normalize=False)
    y = theirs.A(images)
    torch.testing.assert_close(ours.A(images), y, atol=2e-4, rtol=0)
    torch.testing.assert_close(ours.A_dagger(y), theirs.fbp(y), atol=2e-4, rtol=0)
    torch.testing.assert_close(
        torch.autograd.functional.vjp(ours.A, images, y)[1], theirs.A_adjoint(y), atol=1e-2, rtol=0
    )


def test_ct_has_the_geometry_in_the_manual():
    side, row, column = 16, 4, 10
    image = np.zeros((1, 1, side, side), np.float32)
    image[0, 0, row, column] = 1
    measured = simulate(image, SimulateSettings(operator="ct", angles=6, noise_std=0))
    sinogram, angles = measured.y[0, 0], np.deg2rad(measured.operator.array)
    detectors = len(sinogram)
    assert detectors == 23
    centre = (detectors - 1) / 2
    x, y = (np.array([column, row]) + detectors // 2 - side // 2) - centre
    expected = centre + x * np.cos(angles) - y * np.sin(angles)
    np.testing.assert_allclose(np.arange(detectors) @ sinogram / sinogram.sum(0), expected, atol=0.15)
    np.testing.assert_allclose(sinogram.sum(0), 1, atol=0.35)
    np.testing.assert_allclose(sinogram.sum(0)[[0, 3]], 1, atol=1e-4)


@pytest.mark.parametrize("sides", [(8, 8), (9, 14)])
def test_mri_with_coils_is_deepinvs(sides):
    images, mask = torch.randn(2, 2, *sides), (torch.rand(2, *sides) < 0.5).float()
    maps = torch.randn(2, 3, *sides, dtype=torch.complex64)
    ours = OPERATORS["mri"]((2, *sides), mask.numpy(), maps.numpy()).physics()
    torch.testing.assert_close(ours.A(images), MultiCoilMRI(mask[:, None], maps, sides).A(images))


def test_the_naive_mri_image_is_the_zero_filled_magnitude():
    images = torch.rand(2, 1, 12, 12)
    y, physics, _ = measure(images, "mri")
    zero_filled = np.fft.fftshift(
        np.fft.ifft2(np.fft.ifftshift(y[:, :1] + 1j * y[:, 1:], (2, 3)), norm="ortho"), (2, 3)
    )
    np.testing.assert_allclose(physics.A_dagger(y), np.abs(zero_filled), atol=1e-5)
    y, physics, _ = measure(images, "mri", coils=4, accelerate=1, noise_std=0)
    torch.testing.assert_close(physics.A_dagger(y), images)


@pytest.mark.parametrize(("rows", "rank", "unit"), [(100, 400, 1), (100, 60, 1), (600, 400, 1e-20), (600, 90, 1)])
def test_the_naive_image_of_a_matrix_is_the_pseudo_inverse(rows, rank, unit):
    rng = np.random.default_rng(0)
    matrix = unit * rng.normal(size=(rows, rank)) @ np.linalg.qr(rng.normal(size=(400, rank))).Q.T
    y = rng.random((2, 400)) @ matrix.T + 0.01 * unit * rng.normal(size=(2, rows))
    found = OPERATORS["matrix"]((1, 20, 20), matrix).physics().A_dagger(torch.from_numpy(y).float())
    np.testing.assert_allclose(found.flatten(1), y @ np.linalg.pinv(matrix, rcond=1e-5).T, atol=2e-3)


def test_single_pixel_is_deepinvs_camera():
    images = torch.rand(2, 3, 8, 16)
    y, physics, _ = measure(images, "single_pixel", noise_std=0)
    camera = SinglePixelCamera(32, (3, 8, 16), ordering="zig_zag")
    torch.testing.assert_close(y, camera.A(images)[:, :, camera.mask[0, 0] > 0])
    torch.testing.assert_close(physics.A_dagger(y), camera.A_dagger(camera.A(images)))


def test_structured_is_the_sine_transform_of_the_signed_image():
    images = np.random.default_rng(0).random((2, 3, 7, 10), dtype=np.float32)
    measured = simulate(images, SimulateSettings(operator="structured", noise_std=0))
    parts = measured.operator.parts()
    coefficients = scipy.fft.dstn(images * parts["signs"], 1, axes=(2, 3), norm="ortho").reshape(2, 3, -1)
    np.testing.assert_allclose(measured.y, coefficients[..., parts["indices"]], atol=1e-5)


GEOMETRIES = {
    "off centre": {"detector_count": 60, "centre_offset": -4.5},
    "fine": {"detector_count": 170, "detector_spacing": 0.3, "centre_offset": 2.2, "axis_position": 14.0},
    "coarse": {"detector_count": 33, "detector_spacing": 1.5},
    "fan": {"detector_count": 70, "detector_spacing": 1.4, "source_distance": 45, "detector_distance": 20},
    "fine fan": {
        **{"detector_count": 200, "detector_spacing": 0.5, "centre_offset": 3.0},
        **{"source_distance": 50, "detector_distance": 30},
    },
}


def blob_and_its_sinogram(geometry, angles, side=32, centre=(5.0, -6.0), width=2.5):
    """A Gaussian, and its exact line integrals in the manual's geometry."""
    axis, count = geometry.get("axis_position", 15.5), geometry["detector_count"]
    x, y = np.arange(side) - axis, axis - np.arange(side)[:, None]
    image = np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (2 * width**2))
    cos, sin = np.cos(np.deg2rad(angles)), np.sin(np.deg2rad(angles))
    u, v = centre[0] * cos + centre[1] * sin, centre[1] * cos - centre[0] * sin
    t = (np.arange(count)[:, None] - (count - 1) / 2) * geometry.get("detector_spacing", 1)
    t = t - geometry.get("centre_offset", 0)
    source = geometry.get("source_distance", 1e9)
    length = source + geometry.get("detector_distance", 0)
    distance = (u * length - t * (source + v)) / np.hypot(length, t)
    sinogram = np.sqrt(2 * np.pi) * width * np.exp(-(distance**2) / (2 * width**2))
    return (torch.tensor(array[None, None], dtype=torch.float32) for array in (image, sinogram))


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_ct_gives_the_exact_line_integrals_of_a_blob_and_back_projects_them(geometry):
    angles = np.arange(0, 360, 5.0)
    image, sinogram = blob_and_its_sinogram(geometry, angles)
    physics = Ct((1, 32, 32), angles, **geometry).physics()
    # A tenth of a pixel's shift would be an error of 0.028.
    assert rms(physics.A(image) - sinogram) < 0.02 * rms(sinogram)
    assert rms(physics.A_dagger(sinogram) - image) < 0.08 * rms(image)


def test_ct_too_large_to_store_is_the_same_operator(monkeypatch):
    operator = Ct((2, 15, 15), np.array([0, 33.0, 120, 250]), 30, 1.2, 0.7, 40, 10)
    stored = operator.build(LIKE)
    monkeypatch.setattr(projector, "MAX_STORED_WEIGHTS", 100)
    monkeypatch.setattr(projector, "_CHUNK_VALUES", 5000)
    computed, images, y = operator.build(LIKE), torch.rand(3, 2, 15, 15), torch.rand(3, 2, 30, 4)
    assert isinstance(stored.projector, projector.Stored) and isinstance(computed.projector, projector.OnTheFly)
    torch.testing.assert_close(computed.forward(images), stored.forward(images), atol=1e-4, rtol=0)
    torch.testing.assert_close(computed.adjoint(y), stored.adjoint(y), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("degrees", "geometry", "order"),
    [
        (np.arange(14) * 180 / 14, {}, 8),
        (np.arange(8) * 45.0, {"axis_position": 6.5, "detector_count": 20}, 8),
        (np.arange(5) * 36.0, {}, 4),
        (np.arange(8) * 45.0, {"source_distance": 40, "detector_distance": 9, "centre_offset": 0.7}, 4),
        (np.array([0, 45, 90.01, 135]), {}, 2),
        (np.arange(4) * 45.0, {"axis_position": 7.2}, 1),
    ],
)
def test_ct_stores_one_wedge_of_a_symmetric_geometry_and_is_the_same_operator(degrees, geometry, order, monkeypatch):
    operator = Ct((1, 16, 16), degrees, **geometry)
    stored = operator.build(LIKE)
    monkeypatch.setattr(projector, "MAX_STORED_WEIGHTS", 0)
    monkeypatch.setattr(projector, "_suits_fourier", lambda geometry, crossings: False)
    computed, images, y = operator.build(LIKE), torch.rand(70, 1, 16, 16), torch.rand(70, *operator.measurement_shape)
    assert len(stored.projector.by_ray[0].starts) == order * stored.projector.by_ray[1].width
    torch.testing.assert_close(stored.forward(images), computed.forward(images), atol=1e-4, rtol=0)
    torch.testing.assert_close(stored.adjoint(y), computed.adjoint(y), atol=1e-4, rtol=0)


def test_ct_shares_its_weights_between_threads_and_a_change_of_precision_harms_no_other():
    operator = Ct((1, 16, 16), np.array([3.0, 50]))
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(operator.build, [LIKE] * 4))
    assert len({each.projector.by_ray[1].values.data_ptr() for each in made}) == 1
    images = torch.rand(1, 1, 16, 16)
    torch.testing.assert_close(operator.build(LIKE.double()).forward(images.double()).float(), made[0].forward(images))


def test_stating_cts_defaults_changes_none_of_its_parts():
    angles = np.array([0.0, 40])
    plain, stated = Ct((1, 16, 16), angles).parts(), Ct((1, 16, 16), angles, 23.0, 1, 0).parts()
    assert {name: (part.dtype, part.tolist()) for name, part in plain.items()} == {
        name: (part.dtype, part.tolist()) for name, part in stated.items()
    }
    assert (plain["detector_count"], plain["axis_position"]) == (23, 8)
