"""MRI scans in each format, written here, whose image, coils, phase and noise are known."""

from pathlib import Path

import h5py
import ismrmrd
import numpy as np
import pytest
import scipy.io
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mri_files import flag, noise, write_bart
from scanning import complex_y, folder, fourier, imported, naive, refused, write_v73  # noqa: F401

from injflow.core.errors import InputError
from injflow.core.scan_info import parse_scan_info
from injflow.core.settings import ImportSettings
from injflow.io.importers import Report, open_scan
from injflow.io.storage.measurement import load_companions
from injflow.phantoms import phantoms
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.mri import sampled_lines, sampled_points

pytestmark = pytest.mark.usefixtures("folder")
HEADER = """<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>
<encodedSpace><matrixSize><x>{0}</x><y>{1}</y><z>1</z></matrixSize>
<fieldOfView_mm><x>400</x><y>200</y><z>5</z></fieldOfView_mm></encodedSpace>
<reconSpace><fieldOfView_mm><x>200</x><y>200</y><z>5</z></fieldOfView_mm></reconSpace>
<encodingLimits><kspace_encoding_step_1><center>{2}</center></kspace_encoding_step_1></encodingLimits>
<trajectory>{3}</trajectory></encoding></ismrmrdHeader>"""


def scan(slices=2, coils=3, sides=(16, 12), level=0.01):
    """The images (B, H, W), and their k-space (B, K, H, W) under a smooth phase."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in sides), indexing="ij")
    top, left = ((max(sides) - side) // 2 for side in sides)
    images = phantoms(slices, max(sides), 0)[:, top : top + sides[0], left : left + sides[1]] / 255
    views = images[:, None] * ring_of_coils(coils, sides) * np.exp(1j * (1 + rows - columns**2))
    return images, (fourier(views) + level * noise(slices, coils, *sides)).astype(np.complex64)


def write_ismrmrd(lines, sides, centre=0, trajectory="cartesian"):
    """`lines` holds the samples (K, n), the counters, and the record's other fields."""
    with ismrmrd.Dataset("scan.h5") as file:
        file.write_xml_header(HEADER.format(sides[1], sides[0], centre, trajectory))
        for samples, counters, fields in lines:
            record = ismrmrd.Acquisition.from_array(np.ascontiguousarray(samples, np.complex64), **fields)
            for name, value in counters.items():
                setattr(record.idx, name, value)
            file.append_acquisition(record)


@settings(max_examples=14, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(4)), st.sampled_from(["npy", "fortran", "npz", "mat", "v73", "h5", "cfl"]))
def test_every_container_and_order_of_axes_gives_the_same_samples(order, form):
    _, kspace = scan()
    stored, name = kspace.transpose(order), f"scan.{ {'fortran': 'npy', 'v73': 'mat'}.get(form, form) }"
    if form in ("npy", "fortran"):
        np.save(name, np.asfortranarray(stored, ">c16") if form == "fortran" else stored.copy())
    elif form == "npz":
        np.savez_compressed(name, raw=stored, echo_time=3.0)
    elif form == "mat":
        scipy.io.savemat(name, {"scan": {"raw": stored, "note": "text"}})
    elif form == "v73":
        write_v73(name, raw=stored)
    elif form == "h5":
        with h5py.File(name, "w") as file:
            file["run/raw"] = stored
    else:
        write_bart("scan", stored)
    axes = ",".join(np.array(["slice", "coil", "row", "column"])[order])
    measured, _ = imported(f"{name} --axes {axes} --noise-std 0.01")
    np.testing.assert_array_equal(complex_y(measured), kspace)
    assert measured.gain is None and measured.noise_std == 0.01


def test_the_formats_own_orders_of_axes():
    _, kspace = scan()
    np.save("coils.npy", kspace[0])
    np.save("parts.npy", np.stack([kspace[0].real, kspace[0].imag], -1))
    scipy.io.savemat("one.mat", {"data": kspace[0, 0]})
    write_bart("flat", kspace[0].transpose(1, 2, 0)[:, :, None])
    write_bart("frames", kspace.transpose(2, 3, 1, 0)[None, :, :, :, None])
    with h5py.File("single.h5", "w") as file:
        file["kspace"] = kspace[:, 0]
    for line, expected in {
        "coils.npy": kspace[:1],
        "parts.npy --kind mri --axes coil row column part": kspace[:1],
        "one.mat": kspace[:1, :1],
        "flat": kspace[:1],
        "frames.hdr --slices 1 0": kspace[::-1],
        "single.h5": kspace[:, :1],
    }.items():
        np.testing.assert_array_equal(complex_y(imported(line)[0]), expected, err_msg=line)


@pytest.mark.parametrize("coils", [1, 4])
def test_the_maps_make_the_image_real_and_the_noise_level_is_found(coils):
    images, kspace = scan(1, coils, (48, 48), 0.02)
    np.save("scan.npy", 1e-5 * kspace[0])
    measured, report = imported("scan.npy --kind mri")
    combined = (measured.operator.coil_maps.conj() * fourier(complex_y(measured), -1)).sum(1)
    inside = images > 0.2
    assert np.abs(1e5 * combined - images)[inside].std() < 0.03
    assert np.median(measured.noise_std) == pytest.approx(2e-7, rel=0.15)
    assert ("coil maps" in report) == (coils > 1) and "mixed" not in report


@pytest.mark.parametrize("pattern", [sampled_lines, sampled_points])
def test_each_slices_noise_is_found_under_signal_at_the_edge_and_without_maps(pattern):
    levels, sides = np.array([0.002, 0.002, 0.02]), (128, 128)
    mask = pattern(sides if pattern is sampled_points else sides[1], 4, np.random.default_rng(0))
    kspace = scan(3, 8, sides, 0)[1] + levels[:, None, None, None] * noise(3, 8, *sides)
    np.save("scan.npy", kspace := kspace * mask)
    assert kspace[0, :, :16][kspace[0, :, :16] != 0].real.std() > 2 * levels[0]

    def slices(maps):
        settings = ImportSettings(axes=["slice,coil,row,column"])
        with open_scan(Path("scan.npy"), None, settings, Report(), maps) as (found, _):
            return [piece.measured for piece in found.pieces]

    for level, quick, whole in zip(levels, slices(False), slices(True), strict=True):
        assert quick.noise_std.item() == pytest.approx(level, rel=0.2)
        assert np.broadcast_to(whole.noise_std, whole.y.shape)[..., mask].min() == quick.noise_std.item()
        np.testing.assert_array_equal(quick.y, whole.y)
    with pytest.raises(InputError, match="no coil maps yet"):
        quick.operator.build(None)


def test_the_maps_of_a_very_noisy_scan_are_still_the_coils():
    images, kspace = scan(1, 4, (48, 48), 0.15)
    np.save("scan.npy", kspace[0])
    maps = imported("scan.npy --noise-std 0.15")[0].operator.coil_maps
    assert np.abs((maps.conj() * ring_of_coils(4, (48, 48))).sum(0))[images[0] > 0.2].mean() > 0.98


def test_phase_that_is_not_smooth_raises_the_noise_level():
    images, _ = scan(1, 1, (96, 96))
    rough = images[0] * np.exp(0.4j * np.random.default_rng(0).standard_normal((96, 96)))
    np.save("scan.npy", fourier(rough) + 0.002 * noise(96, 96))
    measured, _ = imported("scan.npy --size 80")
    left = (measured.operator.coil_maps.conj() * fourier(complex_y(measured), -1)).imag.std()
    assert left > 0.05 and np.sqrt(np.mean(measured.noise_std**2)) == pytest.approx(left, rel=0.15)


def test_correlated_noise_is_whitened_and_the_image_keeps_its_shading():
    smooth = np.exp(-np.add.outer(*[np.linspace(-3, 3, 48) ** 2] * 2))
    mixing = np.array([[1, 0, 0], [0.9, 0.5, 0], [0.5j, 0, 3]])
    clean = fourier(smooth * ring_of_coils(3, (48, 48)))
    np.save("scan.npy", clean + 0.002 * np.tensordot(mixing, noise(3, 48, 48), 1))
    measured, report = imported("scan.npy")
    edge = complex_y(measured)[0, :, :12].reshape(3, -1)
    np.testing.assert_allclose(np.cov(edge) / (2 * np.median(measured.noise_std) ** 2), np.eye(3), atol=0.25)
    np.testing.assert_allclose(naive(measured)[0, 0], smooth, atol=0.04)
    assert "mixed" in report


def test_masks_are_found_in_each_slice_and_a_measured_zero_is_not_a_gap():
    _, kspace = scan(2, 1, (32, 32))
    masks = np.ones((2, 32, 32), bool)
    masks[0, :, 1:12:2] = masks[1, 20::3] = False
    kspace[0, 0, 3, 4] = 0
    np.save("scan.npy", kspace * masks[:, None])
    measured, report = imported("scan.npy --axes slice,coil,row,column")
    np.testing.assert_array_equal(measured.operator.array, masks)
    assert "a mask for each slice" in report
    refused("scan.npy --axes slice,coil,row,column --accelerate 2", "already undersampled")


@pytest.mark.parametrize("sides", [(32, 32), (33, 27)])
def test_size_crops_about_the_centre_and_accelerate_keeps_columns(sides):
    _, kspace = scan(1, 1, sides)
    np.save("scan.npy", kspace[0, 0])
    measured, _ = imported("scan.npy --size 24 --accelerate 4")
    mask, (row, column) = measured.operator.array, np.floor_divide(sides, 2)
    assert (mask == mask[0]).all() and mask[0].sum() == 6 and mask[0, 12]
    np.testing.assert_array_equal(
        complex_y(measured), kspace[..., row - 12 : row + 12, column - 12 : column + 12] * mask
    )
    padded, _ = imported("scan.npy --size 40")
    assert (
        padded.operator.array.sum() == np.prod(sides) and complex_y(padded)[0, 0, 20, 20] == kspace[0, 0, row, column]
    )


def test_fastmri_with_its_mask_and_an_oversampled_readout():
    _, kspace = scan(3, 2, (16, 16))
    wide = fourier(np.pad(fourier(kspace, -1), [(0, 0), (0, 0), (8, 8), (0, 0)])).astype(np.complex64)
    columns = np.isin(np.arange(16), [1, 6, 7, 8, 9, 13])
    with h5py.File("scan.h5", "w") as file:
        file.update(kspace=wide, mask=columns, ismrmrd_header=HEADER.format(32, 16, 8, "cartesian"))
        file["reconstruction_rss"] = np.ones((3, 16, 16))
    measured, report = imported("scan.h5 --slices 1:")
    np.testing.assert_allclose(fourier(complex_y(measured), -1), fourier(wide[1:] * columns, -1)[:, :, ::-1], atol=1e-5)
    assert "--trim" in report
    trimmed, _ = imported("scan.h5 --slices 2 --trim --axes slice,coil,row,column")
    upright = fourier(kspace[2:] * columns, -1)[:, :, ::-1]
    np.testing.assert_allclose(fourier(complex_y(trimmed), -1), upright, atol=1e-5)
    companions = load_companions(Path("out.h5"), 1, (1, 16, 16))
    assert companions["image_id"].tolist() == [b"slice 2"]
    np.testing.assert_allclose(np.diag(companions["affine"][0]), [12.5, 12.5, 5, 1])
    assert not parse_scan_info(companions["scan_info"])[0].oriented


def test_ismrmrd_with_slices_averages_partial_fourier_and_other_records():
    _, kspace = scan(2, 2, (12, 16))
    place = {"position": (10, 20, 30), "read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
    lines = [(0.01 * noise(2, 400), {}, flag("NOISE_MEASUREMENT")), (noise(2, 13), {}, flag("NAVIGATION_DATA"))]
    for row in range(11, 1, -1):
        for index, error in [(1, 0), (0, 1), (0, -1)][: 3 if row == 5 else 2]:
            samples = kspace[index, :, row, 3:] + error * (row == 5)
            lines.append((samples, {"slice": index, "kspace_encode_step_1": row - 2}, {"center_sample": 5, **place}))
    write_ismrmrd(lines, (12, 16), centre=4)
    measured, _ = imported("scan.h5")
    mask = np.outer(np.arange(12) >= 2, np.arange(16) >= 3)
    np.testing.assert_array_equal(measured.operator.array, mask)
    np.testing.assert_allclose(complex_y(measured), kspace * mask, atol=1e-6)
    affine = load_companions(Path("out.h5"), 2, (1, 12, 16))["affine"][0]
    np.testing.assert_allclose(affine @ [6, 9, 0, 1], [-35, -20, 30, 1])


def test_what_cannot_be_imported_is_refused_by_name():
    line = noise(1, 16)
    for cause, lines, trajectory in [
        ("non-Cartesian data (its trajectory is spiral)", [(line, {}, {})], "spiral"),
        ("three-dimensional", [(line, {"kspace_encode_step_2": step}, {}) for step in (0, 1)], "radial"),
        ("reverse", [(line, {}, {}), (line, {"kspace_encode_step_1": 1}, flag("REVERSE"))], "cartesian"),
        ("echo-planar", [(line, {}, {})], "epi"),
        ("no lines", [(line, {}, flag("NOISE_MEASUREMENT"))], "cartesian"),
    ]:
        Path("scan.h5").unlink(missing_ok=True)
        write_ismrmrd(lines, (16, 16), trajectory=trajectory)
        refused("scan.h5", cause)
    refused("scan.h5 --kind ct", "--kind is mri")
    spokes = np.exp(-np.abs(np.arange(32) - 16) / 2)[:, None] * (3 + noise(32, 24))
    write_bart("radial", spokes[None])
    refused("radial.cfl", "non-Cartesian", "radial")


def test_what_is_ambiguous_or_damaged_names_its_cause_or_its_flag():
    _, kspace = scan()
    for cause, array in {
        "--axes slice,coil,row,column": kspace,
        "--axes row,column,coil": kspace[0].transpose(1, 2, 0),
        "fftshift": np.fft.ifftshift(kspace[0], (1, 2)),
        "real, but k-space is complex": kspace[0].real,
        "NaN": np.where(np.eye(16, 12), np.nan, kspace[0]),
        "only zeros": 0 * kspace[0],
    }.items():
        np.save("scan.npy", array)
        refused("scan.npy --kind mri", cause)
    scipy.io.savemat("scan.mat", {"first": kspace[0], "second": kspace[1]})
    refused("scan.mat", "first, second", "--variable")
    refused("scan.mat --variable second", "--axes")
    refused("scan.mat --variable third", "third")
    refused("scan.mat --variable second --axes row,row,coil", "row once")
    refused("scan.mat --variable second --axes coil,row,column --slices 1", "1 slice")
    refused("scan.mat --variable second --axes coil,row,column --centre 3", "--centre")
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("kspace", (1, 200, 10**4, 10**4), np.complex64, chunks=(1, 1, 8, 8))
    refused("huge.h5", "above the limit")
    write_bart("short", kspace[0, 0])
    Path("short.cfl").write_bytes(b"\0" * 80)
    refused("short.cfl", "truncated")
    write_bart("pair", kspace[0, 0])
    refused("pair.hdr --out pair.cfl", "one of the inputs", named="pair.cfl")
    Path("pair.hdr").unlink()
    refused("pair.cfl", "no such file", named="pair.hdr")


def test_a_bart_pair_in_capitals_or_in_another_encoding():
    kspace = scan()[1][0, 0]
    write_bart("U", kspace)
    Path("U.cfl").rename("U.CFL")
    text = Path("U.hdr").rename("U.HDR").read_text()
    Path("U.HDR").write_bytes(f"{text}# Command\nfft tête".encode("latin-1"))
    for name in ("U.CFL", "U.HDR"):
        np.testing.assert_array_equal(complex_y(imported(name)[0])[0, 0], kspace)
    Path("U.HDR").write_text(text, "utf-16")
    refused("U.CFL", "UTF-8", named="U.HDR")


@pytest.mark.parametrize("name", ["scan.npy", "scan.npz", "scan.mat", "v73.mat", "scan.h5"])
def test_a_file_cut_short_is_refused(name):
    kspace = scan()[1][0, 0]
    np.save("scan.npy", kspace)
    np.savez("scan.npz", kspace=kspace)
    scipy.io.savemat("scan.mat", {"kspace": kspace})
    write_v73("v73.mat", kspace=kspace)
    write_ismrmrd([(line[None], {"kspace_encode_step_1": row}, {}) for row, line in enumerate(kspace)], (16, 12))
    np.testing.assert_array_equal(complex_y(imported(name)[0])[0, 0], kspace)
    content = Path(name).read_bytes()
    for length in (0, 20, len(content) // 2, len(content) - 16):
        Path(name).write_bytes(content[:length])
        refused(f"{name} --kind mri", "damaged")


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_the_scanners_units_change_only_the_units(factor):
    kspace = scan(1, 3, (24, 24))[1][0]
    np.save("scan.npy", kspace)
    np.save("scaled.npy", factor * kspace)
    plain, scaled = imported("scan.npy")[0], imported("scaled.npy")[0]
    np.testing.assert_allclose(scaled.noise_std, factor * plain.noise_std, rtol=0.01)
    np.testing.assert_allclose(scaled.operator.coil_maps, plain.operator.coil_maps, atol=0.01)
