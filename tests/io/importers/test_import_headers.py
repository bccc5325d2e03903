"""MRI whose meaning lies in its header or its conventions, and volumes. The image and the coils are known."""

import shutil
import subprocess
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from mri_files import AXIAL, flag, lines_of, noise, spectrum, views, write_bart, write_ismrmrd
from scanning import complex_y, folder, fourier, imported, naive, refused  # noqa: F401

from injflow.core.scan_info import parse_scan_info
from injflow.core.settings import ImportSettings
from injflow.io.importers import Report
from injflow.io.importers.formats import open_arrays
from injflow.io.importers.records import read_records
from injflow.io.storage.measurement import load_companions, load_measurements
from injflow.physics.specs.coils import ring_of_coils

pytestmark = pytest.mark.usefixtures("folder")
QUICK = " --noise-std 0.01"


def companions(measured):
    return load_companions(Path("out.h5"), len(measured), measured.image_shape)


def images(measured):
    return fourier(complex_y(measured), -1)


@pytest.mark.parametrize("sides", [(32, 40), (33, 27)])
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_rolled_image_and_hybrid_data_are_noticed_and_put_right(sides, axes):
    image, names = views(sides, 3), " ".join(np.array(["row", "column"])[list(axes)])
    inner = tuple(axis + 1 for axis in axes)
    np.save("clean.npy", fourier(image))
    np.save("roll.npy", fourier(np.fft.fftshift(image, inner)))
    np.save("hybrid.npy", spectrum(image, tuple({1, 2} - set(inner))))
    assert "warning" not in imported("clean.npy" + QUICK)[1]
    for word in ("roll", "hybrid"):
        assert f"--{word} {names}." in imported(f"{word}.npy" + QUICK)[1]
        measured, report = imported(f"{word}.npy --{word} {names}" + QUICK)
        np.testing.assert_allclose(images(measured)[0], image, atol=1e-5)
        assert "warning" not in report


@pytest.mark.parametrize(
    ("shape", "first"),
    [
        ((24, 24, 1, 16), "row,column,slice,coil"),
        ((24, 24, 16, 1), "row,column,coil,slice"),
        ((1, 24, 24, 16), "slice,row,column,coil"),
        ((16, 1, 24, 24), "coil,slice,row,column"),
        ((24, 24, 5, 16), "row,column,slice,coil or --axes row,column,coil,slice"),
    ],
)
def test_the_likelier_axes_are_suggested_first(shape, first):
    np.save("scan.npy", noise(*shape))
    refused("scan.npy", f"Name them: --axes {first}")


@pytest.mark.parametrize("sides", [(20, 24), (21, 17)])
@pytest.mark.parametrize(
    ("phase", "read"),
    [((1, 0, 0), (0, 1, 0)), ((0, -1, 0), (1, 0, 0)), ((-1, 0, 0), (0, -1, 0)), ((0, 0, 1), (0, 1, 0))],
)
def test_the_header_turns_the_image_upright_and_each_pixel_keeps_its_place(sides, phase, read):
    image, centre = noise(1, *sides), np.array([10, -20, 30])
    place = {"phase_dir": phase, "read_dir": read, "slice_dir": tuple(np.cross(read, phase)), "position": tuple(centre)}
    write_ismrmrd(lines_of(fourier(image), **place), sides)
    measured, _ = imported("scan.h5" + QUICK)
    affine, found = companions(measured)["affine"][0], images(measured)[0, 0]
    assert nibabel.aff2axcodes(affine)[:2] in (("P", "L"), ("I", "P"))
    for pixel in np.ndindex(found.shape):
        offset = (affine @ [*pixel, 0, 1])[:3] * [-1, -1, 1] - centre
        row, column = np.array([phase, read]) @ offset / 2 + np.floor_divide(sides, 2)
        assert found[pixel] == pytest.approx(image[0, int(round(row, 3)), int(round(column, 3))], abs=1e-4)


def test_discarded_samples_partial_fourier_and_thickness_when_the_matrix_is_the_acquired_size():
    kspace = fourier(views((24, 32)))
    stored = np.pad(kspace[:, 6:, 5:], [(0, 0), (0, 0), (3, 2)], constant_values=9)
    lines = lines_of(stored, discard_pre=3, discard_post=2, center_sample=3 + 11, **AXIAL)
    write_ismrmrd(lines, (24, 32), matrix=(18, 27), centre=6, thickness=(7.5, 5))
    measured, _ = imported("scan.h5" + QUICK)
    mask = np.outer(np.arange(24) >= 6, np.arange(32) >= 5)
    np.testing.assert_array_equal(measured.operator.array, mask)
    np.testing.assert_allclose(complex_y(measured)[0], kspace * mask, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(companions(measured)["affine"][0, :3, :3], axis=0), [2, 2, 5])


def test_calibration_lines_give_the_maps_and_stay_out_of_the_image():
    image = views((32, 32), 4)
    other = lines_of(fourier(3 * image * np.linspace(0.5, 1, 32)), **flag("PARALLEL_CALIBRATION"))[8:24]
    write_ismrmrd(other + lines_of(fourier(image))[::2], (32, 32))
    measured, _ = imported("scan.h5" + QUICK)
    np.testing.assert_allclose(complex_y(measured)[0], fourier(image) * (np.arange(32) % 2 == 0)[:, None], atol=1e-6)
    length = np.linalg.norm(image, axis=0)
    assert (np.abs((measured.operator.coil_maps.conj() * image).sum(0)) > 0.98 * length)[length > 0.3].all()
    assert measured.operator.calibration.shape == (4, 16, 32)


def test_the_receivers_bandwidth_raises_the_noise_scans_level():
    scan = [(0.01 * noise(1, 4000), {}, flag("NOISE_MEASUREMENT"))]
    for bandwidth in (1, 0.64):
        write_ismrmrd(
            scan + lines_of(fourier(views((32, 32))) + 0.02 * noise(1, 32, 32)), (32, 32), bandwidth=bandwidth
        )
        with open_arrays(Path("scan.h5")) as arrays:
            covariance, _ = read_records(arrays, ImportSettings(), Report()).noise()
        assert covariance.item() == pytest.approx(2e-4 / bandwidth, rel=0.05)


def test_interleaved_slices_are_sorted_and_reversed_echoes_turned():
    kspace, lines = fourier(views((16, 16)))[None, None] * np.arange(1, 7).reshape(3, 2, 1, 1, 1), []
    for counter, place in enumerate([0, 2, 1]):
        where = AXIAL | {"position": (0, 0, 4 * place)}
        lines += lines_of(kspace[place, 0], {"slice": counter}, **where)
        backwards = where | flag("REVERSE") | {"center_sample": 7}
        lines += lines_of(kspace[place, 1, ..., ::-1], {"slice": counter, "contrast": 1}, **backwards)
    write_ismrmrd(lines, (16, 16))
    measured, _ = imported("scan.h5" + QUICK)
    np.testing.assert_allclose(complex_y(measured), kspace.reshape(6, 1, 16, 16), atol=1e-5)
    found = companions(measured)
    assert found["affine"][:, 2, 3].tolist() == [0, 0, 4, 4, 8, 8]
    assert parse_scan_info(found["scan_info"])[3].index == {"slice": 1, "contrast": 1}


def test_trim_takes_an_asymmetric_echo_and_phase_oversampling():
    image = views((32, 32))
    wide = fourier(np.pad(image, [(0, 0), (4, 4), (16, 16)]))
    lines = lines_of(wide[..., 12:], center_sample=20, **AXIAL)
    write_ismrmrd(lines, (40, 64), shown=(32, 32))
    measured, _ = imported("scan.h5 --trim" + QUICK)
    mask = np.broadcast_to(np.arange(32) >= 7, (32, 32))
    np.testing.assert_array_equal(measured.operator.array, mask)
    np.testing.assert_allclose(complex_y(measured)[0], fourier(image) * mask, atol=0.01)
    write_ismrmrd(lines[::2], (40, 64), shown=(32, 32))
    measured, report = imported("scan.h5 --trim" + QUICK)
    assert measured.image_shape == (1, 40, 32) and "phase encoding has gaps" in report


def volume(coils=3):
    """(readout, K, row, column), and a mask of its readouts."""
    profile = np.exp(-(np.linspace(-1.7, 1.4, 12) ** 4))[:, None, None, None]
    return profile * views((16, 14), coils), np.random.default_rng(0).random((16, 14)) < 0.6


@pytest.mark.slow
def test_a_volume_is_its_planes_in_every_format():
    image, mask = volume()
    kspace = spectrum(image, (0, 2, 3)) * mask
    write_bart("scan", kspace.transpose(0, 2, 3, 1))
    write_bart("hybrid", (fourier(image) * mask).transpose(0, 2, 3, 1))
    np.save("scan.npy", kspace.transpose(1, 2, 3, 0))
    directions = {"read_dir": (0, 0, 1), "phase_dir": (0, 1, 0), "slice_dir": (1, 0, 0), "center_sample": 6}
    steps = [(row, column) for row, column in np.argwhere(mask)]
    lines = [
        (kspace[:, :, a, b].T, {"kspace_encode_step_1": a, "kspace_encode_step_2": b}, directions) for a, b in steps
    ]
    write_ismrmrd(lines, (16, 12), depth=14)
    for line in ("scan.cfl", "hybrid.cfl --hybrid readout", "scan.npy --axes coil,row,column,readout", "scan.h5"):
        measured, _ = imported(line + QUICK)
        np.testing.assert_allclose(complex_y(measured), fourier(image) * mask, atol=1e-5, err_msg=line)
    np.testing.assert_allclose(companions(measured)["affine"][9] @ [8, 8, 0, 1], [-2, 0, 6, 1])
    assert "--hybrid readout" in imported("hybrid.cfl" + QUICK)[1]
    refused("scan.npy --axes coil,readout,row,column", "readouts have gaps")


def test_a_volume_is_thinned_in_both_directions_and_one_past_the_limit_is_refused():
    image, _ = volume(1)
    write_bart("scan", spectrum(image, (0, 2, 3)).transpose(0, 2, 3, 1))
    measured, _ = imported("scan.cfl --accelerate 4 --slices 5:7")
    mask = measured.operator.array
    assert mask.sum() == 56 and mask[6:10, 5:9].all() and not mask.all(0).any() and not mask.all(1).any()
    np.testing.assert_allclose(companions(measured)["x_true"], np.abs(image[5:7]), atol=1e-5)
    Path("apart").mkdir()
    np.lib.format.open_memmap("apart/huge.npy", "w+", np.complex64, (64, 256, 256, 256))
    refused("apart/huge.npy --axes coil,readout,row,column", "above the limit", "bart cc")


def test_a_users_own_maps_are_used_as_given_in_any_layout():
    image = views((24, 24), 4)
    maps = 2j * ring_of_coils(4, (24, 24))
    np.save("scan.npy", fourier(image))
    np.save("sigpy.npy", maps)
    np.save("turned.npy", maps.T)
    np.savez("last.npz", smaps=np.moveaxis(maps, 0, -1), note=np.arange(3))
    write_bart("two", np.stack([np.moveaxis(maps, 0, -1)[:, :, None], noise(24, 24, 1, 4)], -1))
    for name in ("sigpy.npy", "turned.npy", "last.npz", "two"):
        measured, report = imported(f"scan.npy --coil-maps {name}")
        np.testing.assert_allclose(measured.operator.coil_maps, maps, atol=1e-6, err_msg=name)
        assert not measured.operator.estimated_maps and ("warning" in report) == (name == "two")
    parts = naive(measured)[0]
    np.testing.assert_allclose((parts[0] + 1j * parts[1]) * maps, image, atol=1e-5)
    np.save("wrong.npy", np.roll(maps, 2, 0))
    assert "explain only" in imported("scan.npy --coil-maps wrong.npy" + QUICK)[1]
    np.save("wrong.npy", maps[:3])
    refused("scan.npy --coil-maps wrong.npy", "4 coils", named="wrong.npy")
    refused("scan.npy --coil-maps sigpy.npy --out sigpy.npy", "one of the inputs", named="sigpy.npy")


def test_own_maps_follow_a_volumes_planes_and_a_turned_image():
    image, _ = volume()
    write_bart("scan", spectrum(image, (0, 2, 3)).transpose(0, 2, 3, 1))
    write_bart("maps", image.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(imported("scan.cfl --coil-maps maps" + QUICK)[0].operator.coil_maps, image, atol=1e-6)
    sideways = {"phase_dir": (-1, 0, 0), "read_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
    write_ismrmrd(lines_of(fourier(image[5]), **sideways), (16, 14))
    np.save("maps.npy", image[5])
    measured, _ = imported("scan.h5 --coil-maps maps.npy" + QUICK)
    np.testing.assert_allclose(measured.operator.coil_maps, images(measured)[0], atol=1e-5)


@pytest.mark.parametrize("form", ["matrix", "samples", "bart"])
def test_a_users_own_covariance_whitens_the_coils(form):
    mixing = np.array([[1, 0, 0], [0.9j, 0.5, 0], [0.5, -1j, 2]]) / 100
    samples, covariance = mixing @ noise(3, 20000), 2 * mixing @ mixing.conj().T
    np.save("scan.npy", fourier(views((24, 24), 3)) + np.tensordot(mixing, noise(3, 24, 24), 1))
    np.save("given.npy", covariance if form == "matrix" else samples.T)
    if form == "bart":
        if not shutil.which("bart"):
            pytest.skip("BART is not installed")
        write_bart("noise", samples.T[:, None, None])
        subprocess.run(["bart", "whiten", "noise", "noise", "white", "matrix", "given"], check=True)
    measured, _ = imported(f"scan.npy --noise-covariance {'given' if form == 'bart' else 'given.npy'}")
    whitener = measured.operator.coil_mixing
    white = whitener @ covariance @ whitener.conj().T
    np.testing.assert_allclose(white / white[0, 0], np.eye(3), atol=0.04)
    assert 2 * measured.noise_std.min() ** 2 == pytest.approx(white[0, 0].real, rel=0.2)
    np.save("given.npy", mixing)
    refused("scan.npy --noise-covariance given.npy", "Hermitian", named="given.npy")


def test_an_empty_mask_names_its_image():
    np.save("scan.npy", fourier(views((16, 16), 3)) * (np.arange(16) != np.arange(3)[:, None, None]))
    imported("scan.npy --axes slice,row,column" + QUICK)
    with h5py.File("out.h5", "r+") as file:
        file["operator/mask"][2] = file["y"][2] = 0
    with pytest.raises(ValueError, match="mask of image 2 is empty"):
        load_measurements(Path("out.h5"), slice(1, 3))
