import json
import re
import resource
import signal
import tracemalloc
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from image_files import save_nifti
from PIL import Image

from injflow.cli import main
from injflow.core.settings.figure import FigureSettings
from injflow.io.exporters import nifti, pictures, tiff
from injflow.io.readers import read_images, source
from injflow.io.storage.result import read_result

MAPS = ("mean", "std", "lower", "upper")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_result(shape=(3, 1, 6, 8), **more):
    """Returns the four maps, stacked."""
    maps = np.random.default_rng(0).random((4, *shape), np.float32)
    contents = {f"summary/{name}": values for name, values in zip(MAPS, maps, strict=True)}
    contents |= {"reconstruction/projection": maps[0], "reconstruction/naive": maps[0]}
    contents |= {"diagnostics/misfit": np.ones(shape[0]), "diagnostics/converged": np.ones(shape[0], bool)}
    with h5py.File("result.h5", "w") as file:
        file.attrs.update(kind="result", format_version=1)
        file.update(contents | more)
        file["summary"].attrs.update(level=0.8, calibrated=True)
        file.create_group("posterior")
    return maps


def export(out, *flags, status=0):
    assert main(["export", "result.h5", "--out", out, *flags]) == status
    return Path(out)


def load(path, shape):
    """The maps as (4, B, C, H, W), by the format's own library."""
    count, channels, height, width = shape
    if path.suffix == ".npz":
        with np.load(path) as file:
            return np.stack([file[name] for name in MAPS])
    if "tif" in path.suffix.lower():
        return tifffile.imread(path).reshape(count, 4, channels, height, width).swapaxes(0, 1)
    volume = nibabel.load(path).get_fdata()
    assert volume.shape == (height, width, count, 4, channels)[: 4 + (channels > 1)]
    return volume.reshape(height, width, count, 4, channels).transpose(3, 2, 4, 0, 1)


@pytest.mark.parametrize("out", ["x.nii.gz", "x.nii", "x.TIFF", "x.npz"])
@pytest.mark.parametrize("shape", [(1, 1, 6, 8), (5, 1, 6, 8), (5, 3, 4, 3)])
def test_each_format_holds_the_four_maps_exactly(out, shape, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_VALUES", 100)
    maps = save_result(shape)
    np.testing.assert_array_equal(load(export(out), shape), maps)


@pytest.mark.parametrize("out", ["x.nii.gz", "x.tif", "x.npz"])
def test_chosen_images_come_in_order_with_their_names_and_flags(out, capsys):
    flagged = {"diagnostics/out_of_distribution": np.arange(6) == 5}
    maps = save_result((6, 1, 6, 8), image_id=["a", "é\n=b", "c", "d", "e", "f"], **flagged)
    path = export(out, "--images", "5,1:3", "3-3")
    np.testing.assert_array_equal(load(path, (4, 1, 6, 8)), maps[:, [5, 1, 2, 3]])
    assert "check image 5. The scan is unlike" in capsys.readouterr().err
    if out == "x.npz":
        with np.load(path) as file:
            facts = {name: values.tolist() for name, values in file.items()}
    elif out == "x.tif":
        with tifffile.TiffFile(path) as file:
            facts = json.loads(file.imagej_metadata["Info"])
            assert file.imagej_metadata["Labels"][3:5] == ["upper of f", "mean of é\n=b"]
    else:
        facts = nibabel.load(path).header.extensions[0].json()
    assert (facts["level"], facts["calibrated"], facts["image_id"]) == (0.8, True, ["f", "é\n=b", "c", "d"])
    assert facts["out_of_distribution"] == [True, False, False, False]
    assert facts["verdict"] == ["check", *["trusted"] * 3] and "unlike" in facts["reasons"][0]


@pytest.mark.parametrize("images", ["0-6", "5 3 1", "4"])
def test_slices_go_back_where_they_lay_in_the_scanner(images, capsys):
    affine = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.3, 0.1, 0) * [1, 0.5, 3], [5, -7, 11])
    volume = np.random.default_rng(1).random((5, 6, 7), np.float32)
    found = read_images(save_nifti(Path("scan.nii"), volume, affine))
    save_result(found.images.shape, affine=found.affines, **{"summary/mean": found.images})
    exported = nibabel.load(export("x.nii.gz", "--images", *images.split()))
    mean = exported.get_fdata()[..., 0]
    voxels = nibabel.affines.apply_affine(np.linalg.solve(affine, exported.affine), list(np.ndindex(mean.shape)))
    np.testing.assert_allclose(voxels, voxels.round(), atol=1e-4)
    np.testing.assert_array_equal(mean.ravel(), volume[tuple(voxels.round().astype(int).T)])
    np.testing.assert_allclose(exported.get_qform(), exported.get_sform(), atol=1e-3)
    assert not capsys.readouterr().err
    with tifffile.TiffFile(export("x.tif", "--images", *images.split())) as file:
        assert file.pages[0].resolution == pytest.approx((1, 2), rel=1e-5)
        assert file.imagej_metadata["spacing"] == pytest.approx(6 if images == "5 3 1" else 3)


@pytest.mark.parametrize("heights", [(0, 2, 7), (4, 4, 4)])
def test_images_that_form_no_volume_are_told_and_keep_their_own_affines(heights, capsys):
    affines = np.array([nibabel.affines.from_matvec(np.eye(3), [0, 0, height]) for height in heights])
    save_result(affine=affines)
    exported = nibabel.load(export("x.nii"))
    assert "places only the first" in capsys.readouterr().err
    assert exported.affine.tolist() == affines[0].tolist()
    assert exported.header.extensions[0].json()["affine"] == affines.tolist()


def test_no_orientation_is_invented(capsys):
    save_result()
    header = nibabel.load(export("x.nii")).header
    assert header["sform_code"] == header["qform_code"] == 0 and "no affine" in capsys.readouterr().err


def test_a_result_too_long_for_the_formats_first_versions(monkeypatch):
    monkeypatch.setattr(nifti, "_LONGEST_NIFTI_1_AXIS", 8)
    monkeypatch.setattr(tiff, "_CLASSIC_TIFF_BYTES", 1000)
    maps = save_result(shape := (9, 1, 6, 8))
    for out in ("x.nii.gz", "x.tif"):
        np.testing.assert_array_equal(load(export(out), shape), maps)
    assert isinstance(nibabel.load("x.nii.gz"), nibabel.Nifti2Image)


def test_a_picture_shows_the_four_maps_of_the_chosen_image():
    maps = save_result()
    figure = pictures.draw_page(read_result(Path("result.h5"), [2]))
    shown = {panel.get_title(): panel.images[0].get_array() for panel in figure.axes if panel.images}
    for word, values in zip(("mean", "std", "80% interval, lower", "80% interval, upper"), maps, strict=True):
        np.testing.assert_array_equal(next(shown[title] for title in shown if word in title), values[2, 0])
    assert "1 of 3 images" in figure.texts[0].get_text()


@pytest.mark.parametrize("out", ["x.nii.gz", "x.tif", "x.npz"])
def test_maps_are_in_the_scanners_units_and_come_with_their_phase(out):
    phase, gain = np.full(shape := (3, 1, 6, 8), 0.5, np.float32), np.array([2, 4, 8], np.float32)
    maps = save_result(**{"summary/phase": phase, "diagnostics/gain": gain})
    np.testing.assert_array_equal(load(export(out), shape), maps * gain[:, None, None, None])
    read = {"x.npz": lambda _: np.load("x.npz")["phase"], "x.tif": tifffile.imread}
    found = read.get(out, lambda name: nibabel.load(name).get_fdata())(out.replace("x.", "x_phase."))
    np.testing.assert_array_equal(found.ravel(), phase.ravel())


def test_a_pixel_size_can_be_given():
    save_result()
    assert nibabel.load(export("x.nii", "--pixel-size", "2", "0.5")).header.get_zooms()[:2] == (2, 0.5)
    with tifffile.TiffFile(export("x.tif", "--pixel-size", "2", "0.5")) as file:
        assert file.pages[0].resolution == (2, 0.5)


def test_a_figure_has_the_chosen_panels_window_and_crop_and_the_scans_geometry():
    # Rows run to the back in steps of 3 mm, and columns to the patient's left in steps of 1 mm.
    affine = np.array([[0, -1, 0, 0], [-3, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    maps = save_result((1, 1, 20, 50), affine=affine[None])
    settings = FigureSettings(panels=["upper", "mean"], window=0.5, level=0.75, crop=["0-9", "5:45"], dpi=50)
    figure = pictures.draw_page(read_result(Path("result.h5")), settings)
    upper, mean = (panel for panel in figure.axes if panel.images)
    np.testing.assert_array_equal(mean.images[0].get_array(), maps[0, 0, 0, :10, 5:45])
    assert upper.images[0].get_clim() == mean.images[0].get_clim() == (0.5, 1) and figure.dpi == 50
    assert mean.bbox.height / mean.bbox.width == pytest.approx(30 / 40)
    marks = {text.get_text(): text.get_position() for text in upper.texts}
    assert marks.keys() == {"10 mm", "R", "L", "A"} and marks["R"][0] < 0.5 < marks["L"][0]
    assert np.ptp(upper.lines[0].get_xdata()) == pytest.approx(10 / 40)


def test_no_side_is_marked_where_the_scanner_gave_none():
    save_result((1, 1, 20, 40), affine=np.eye(4)[None])
    figure = pictures.draw_page(read_result(Path("result.h5")), FigureSettings(panels=["mean"]))
    assert [text.get_text() for text in figure.axes[0].texts] == ["10 mm"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("out", ["x.png", "x.pdf"])
def test_names_in_any_script_raise_no_warning_of_matplotlibs(out, capsys):
    save_result((1, 1, 6, 8), image_id=["膝盖 🦵 $\\frac{$ \x1b"])
    export(out, "--panels", "mean")
    assert "Glyph" not in capsys.readouterr().err


def test_a_png_has_the_first_images_and_a_pdf_goes_on_over_pages(monkeypatch, capsys):
    monkeypatch.setattr(pictures, "_PAGE_ROWS", 1)
    save_result((2, 1, 6, 8))
    with Image.open(export("x.png")) as image:
        assert image.format == "PNG" and "1 of 2 images. Choose others" in capsys.readouterr().out
    assert len(re.findall(rb"/Type /Page\b", export("x.pdf").read_bytes())) == 2


@pytest.mark.parametrize("out", ["x.nii", "x.tif", "x.npz"])
def test_memory_does_not_grow_with_the_number_of_images(out, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_VALUES", 2**15)
    peaks = []
    for count in (6, 60):
        save_result((count, 1, 128, 128))
        tracemalloc.start()
        export(out)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("out", ["x.nii.gz", "x.tif", "x.npz", "x.png", "x.pdf"])
def test_a_write_that_fails_midway_leaves_the_old_file_and_blames_the_output(out, capsys):
    save_result((1, 1, 64, 64))
    Path(out).write_text("old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        status = main(["export", "result.h5", "--out", out])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert status == 2 and f"{out}: cannot be written" in capsys.readouterr().err
    assert Path(out).read_text() == "old" and {path.name for path in Path().iterdir()} == {"result.h5", out}


@pytest.mark.parametrize(
    ("line", "contents", "cause"),
    [
        ("x.gif", {}, ".nii.gz"),
        ("x.npz --images 2-3", {}, "from 0 to 2"),
        ("x.png --images 3", {}, "from 0 to 2"),
        ("x.png --images" + " 0" * 49, {}, "write a PDF"),
        ("x.npz --images 2-1", {}, "such as 10-19"),
        ("x.png --panels error", {}, "no true images"),
        ("x.png --crop 0:6 2:9", {}, "columns within 0:8"),
        ("x.png --window 0", {}, "window"),
        ("x.npz --window 2", {}, "--window applies only"),
        ("x.nii", {"affine": np.eye(4)}, "result.h5: /affine is 4×4"),
        ("x.tif", {"affine": np.full((3, 4, 4), np.nan)}, "result.h5: /affine holds NaN"),
        ("x.npz", {"summary/std": np.ones(3)}, "result.h5: its maps"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(line, contents, cause, capsys):
    save_result(**contents)
    export(*line.split(), status=2)
    assert cause in capsys.readouterr().err and [path.name for path in Path().iterdir()] == ["result.h5"]
