"""CT from counts: faulty views and frames, where angles are kept, NXtomo, and few photons."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from scanning import folder, imported, refused  # noqa: F401
from test_import_ct import DEGREES, image, sinogram

from injflow.io.storage.measurement import load_companions, load_measurements
from injflow.physics.noise import GaussianNoise, TransmissionNoise

pytestmark = pytest.mark.usefixtures("folder")
INTEGRALS = sinogram(DEGREES, 31.5)[:, None]
QUICK = " --noise-std 0.01 --size 8"


def save(datasets, **units):
    with h5py.File("scan.h5", "w") as file:
        file.update({name: values for name, values in datasets.items() if values is not None})
        for name in datasets:
            if (word := name.rpartition("/")[2]) in units:
                file[name].attrs["units"] = units[word]


def exchange(integrals=INTEGRALS, beam=20000.0, dark=1000.0, seed=0):
    rng, frames = np.random.default_rng(seed), (5, *integrals.shape[1:])
    return {
        "exchange/data": dark + rng.poisson(beam * np.exp(-integrals)),
        "exchange/data_white": dark + rng.poisson(beam, frames),
        "exchange/data_dark": np.full(frames, dark),
        "exchange/theta": DEGREES,
    }


def assert_integrals(measured, expected=INTEGRALS, within=0.06):
    np.testing.assert_allclose(measured.y[:, 0].transpose(2, 0, 1), expected, atol=within)


@pytest.mark.parametrize("blocked", [[0], [20, 21], range(30, 48)], ids=str)
@pytest.mark.parametrize("jitter", [0, 8])
def test_blocked_views_are_left_out_with_their_angles(blocked, jitter):
    datasets = exchange()
    datasets["exchange/data"][blocked] = np.random.default_rng(1).normal(1000, jitter, (len(blocked), 1, 64))
    save(datasets)
    measured, report = imported("scan.h5" + QUICK)
    np.testing.assert_array_equal(measured.operator.array, np.delete(DEGREES, blocked))
    assert_integrals(measured, np.delete(INTEGRALS, blocked, 0))
    assert "warning: left out" in report


def test_a_view_that_is_blocked_in_one_slice_comes_from_the_nearest_angles():
    datasets = exchange(INTEGRALS.repeat(2, 1))
    datasets["exchange/data"][20, 1] = 1000
    save(datasets)
    assert_integrals(imported("scan.h5" + QUICK)[0], INTEGRALS.repeat(2, 1))


@pytest.mark.parametrize(
    ("kind", "frames", "change"),
    [
        ("white", [2], lambda frame: 1000),
        ("white", [0, 1, 2], lambda frame: 1000),
        ("white", [1], lambda frame: 65535),
        ("white", [4], lambda frame: frame * np.exp(-INTEGRALS[0])),
        ("dark", [0], lambda frame: 21000),
    ],
    ids=["no beam", "mostly no beam", "saturated", "the object in the way", "a lit dark frame"],
)
def test_an_unusable_frame_is_left_out(kind, frames, change):
    datasets = exchange()
    datasets[f"exchange/data_{kind}"][frames] = change(datasets[f"exchange/data_{kind}"][frames])
    save(datasets)
    measured, report = imported("scan.h5" + QUICK)
    assert_integrals(measured)
    assert f"unlike the others: {', '.join(map(str, frames))}." in report


def test_a_stated_unit_of_angle_wins_in_every_format_and_a_doubtful_one_is_told():
    turns = np.arange(60) * 9.0
    arrays = {"sinogram": sinogram(turns, 31.5), "angles": np.deg2rad(turns)}
    save(arrays, angles="rad")
    np.savez("scan.npz", **arrays, units="radians")
    scipy.io.savemat("scan.mat", {"scan": arrays | {"units": "rad"}})
    np.savez("bare.npz", **arrays)
    for line in ("scan.h5", "scan.npz", "scan.mat", "bare.npz --angle-unit radians"):
        np.testing.assert_allclose(imported(line + QUICK)[0].operator.array, turns, atol=1e-3, err_msg=line)
    assert "--angle-unit radians" in imported("bare.npz" + QUICK)[1]
    with h5py.File("out.h5", "r+") as file:
        file["operator/angles"].attrs["units"] = "rad"
    np.testing.assert_allclose(load_measurements(Path("out.h5")).operator.array, turns, atol=1e-3)
    save(arrays, angles="gon")
    refused("scan.h5", "neither degrees nor radians")


def test_angles_and_the_dark_level_are_read_from_process():
    whole_turn = 7 + 2 * DEGREES
    datasets = exchange(integrals := sinogram(whole_turn, 31.5)[:, None], dark=3000.0)
    stated = {"rotation/rotation_start": [7.0], "rotation/rotation_step": [6.0], "dark_fields/dark_field_value": [3000]}
    stated = {f"process/acquisition/{name}": value for name, value in stated.items()}
    for darks in (None, np.zeros((1, 1, 64))):
        save(datasets | stated | {"exchange/theta": None, "exchange/data_dark": darks})
        measured, report = imported("scan.h5" + QUICK)
        np.testing.assert_allclose(measured.operator.array, whole_turn)
        assert_integrals(measured, integrals)
        assert "warning" not in report


def test_nxtomo_is_read_by_its_keys_and_units():
    integrals = INTEGRALS * np.array([1, 0.5])[:, None]
    views, flats, darks, _ = exchange(integrals).values()
    stack = np.concatenate([darks, flats[:2], views[:30], 0 * flats[:1], flats[2:], views[30:], views[:1]])
    keys = np.repeat([2, 1, 0, 3, 1, 0, 0], [5, 2, 30, 1, 3, 30, 1])
    angles = np.zeros(len(keys))
    angles[np.flatnonzero(keys == 0)[:-1]] = np.deg2rad(DEGREES)
    detector = {"data": stack.astype(np.uint16), "image_key": keys, "image_key_control": [*keys[:-1], -1]}
    detector |= {"x_pixel_size": 6.5e-6, "y_pixel_size": 13.0}
    datasets = {f"entry/instrument/detector/{name}": values for name, values in detector.items()}
    datasets |= {f"entry/data/{name}": h5py.SoftLink(f"/entry/instrument/detector/{name}") for name in detector}
    units = {"rotation_angle": "rad", "x_pixel_size": "m", "y_pixel_size": "microns"}
    save(datasets | {"entry/sample/rotation_angle": angles}, **units)
    measured, report = imported("scan.h5" + QUICK)
    assert_integrals(measured, integrals)
    np.testing.assert_allclose(measured.operator.array, DEGREES, atol=1e-4)
    affines = load_companions(Path("out.h5"), 2, (1, 8, 8))["affine"]
    assert (affines[0, 0, 1], affines[1, 2, 3]) == pytest.approx((8 * 0.0065, 0.013)) and "warning" not in report
    save(datasets)
    refused("scan.h5", "no rotation_angle")


@pytest.mark.parametrize(("photons", "size"), [(100, 1), (30, 1), (100, 17.3), (20000, 1)])
def test_each_rays_noise_is_that_of_its_counts_down_to_zeros(photons, size):
    integrals = 3 * INTEGRALS
    datasets = exchange(integrals, photons, dark=0.0)
    save({name: values * (size if "data" in name else 1) for name, values in datasets.items()})
    measured, report = imported("scan.h5 --size 64 --centre 31.5")
    assert isinstance(measured.noise, TransmissionNoise) and "interpolated" not in report
    assert np.median(measured.noise.beam) == pytest.approx(photons, rel=0.15)
    target, std = (array[0].transpose(2, 0, 1) for array in measured.noise.expansion(measured.y))
    for part in (integrals > 2.5, integrals < 0.5):
        errors = ((target - integrals) / std)[part]
        assert abs(errors.mean()) < 0.15 and errors.std() == pytest.approx(1, abs=0.13)
    if photons == 30:
        zeros = measured.noise.photons(measured.y)[0].transpose(2, 0, 1) == 0
        assert zeros.any() and np.array_equal(zeros, datasets["exchange/data"] == 0)


def test_counts_in_plain_arrays_and_a_stated_number_of_photons():
    views, *_ = exchange(beam=200, dark=0.0).values()
    np.savez("scan.npz", counts=views[:, 0], flat=200, angles=DEGREES)
    measured, _ = imported("scan.npz --size 32")
    np.testing.assert_allclose(measured.noise.photons(measured.y)[0, 0].T, views[:, 0], rtol=1e-5)
    np.savez("scan.npz", sinogram=measured.y[0, 0], angles=DEGREES)
    np.testing.assert_allclose(imported("scan.npz --size 32 --photons 200")[0].noise_std, measured.noise_std, rtol=1e-5)
    assert isinstance(imported("scan.npz" + QUICK)[0].noise, GaussianNoise)


def test_a_thinned_scan_keeps_the_whole_one_as_its_truth():
    save(exchange())
    imported("scan.h5 --size 32 --accelerate 6 --noise-std 0.01 --gain 2")
    truth = load_companions(Path("out.h5"), 1, (1, 32, 32))["x_true"]
    np.testing.assert_allclose(truth[0, 0], image(32, 64), atol=0.005)
