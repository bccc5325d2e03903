import nibabel
import numpy as np
import pytest
from image_files import AXIAL, dataset, save_dicom, save_nifti
from pydicom import uid

from injflow.core.errors import InputError
from injflow.io.readers import describe_images, read_images

SLICES = np.random.default_rng(0).integers(-2000, 2000, (5, 6, 8), np.int16)


def save_series(folder, cosines=AXIAL, order=(3, 0, 4, 1, 2), **tags):
    """Neither the files' names nor their instance numbers follow their positions."""
    normal = np.cross(cosines[:3], cosines[3:])
    for number, index in enumerate(order):
        place = {"ImagePositionPatient": (np.array([10, -20, -7]) + 3 * index * normal).tolist()}
        place |= {"ImageOrientationPatient": list(cosines), "PixelSpacing": [0.5, 0.7], "SliceThickness": 3}
        save_dicom(folder / f"IM{number}", SLICES[index], InstanceNumber=number, **place, **tags)
    return folder


def test_a_series_is_ordered_by_position_and_rescaled(tmp_path):
    found = read_images(save_series(tmp_path, RescaleSlope=0.5, RescaleIntercept=-1024))
    np.testing.assert_array_equal(found.images[:, 0], SLICES * 0.5 - 1024)
    np.testing.assert_allclose(found.affines[2] @ [4, 1, 0, 1], [-(10 + 0.7), -(-20 + 4 * 0.5), -7 + 2 * 3, 1])


@pytest.mark.parametrize(
    "cosines", [(-1, 0, 0, 0, -1, 0), (0, 1, 0, 1, 0, 0), (0, 1, 0, 0, 0, -1), (-0.8, 0.6, 0, 0, 0, 1)], ids=str
)
def test_each_pixel_of_a_turned_series_keeps_its_place_in_the_patient(tmp_path, cosines):
    found = read_images(save_series(tmp_path, cosines))
    directions = np.array([cosines[3:], cosines[:3], np.cross(cosines[:3], cosines[3:])]) * [[0.5], [0.7], [3]]
    for image, affine in zip(found.images[:, 0], found.affines, strict=True):
        assert nibabel.aff2axcodes(affine)[:2] in (("P", "L"), ("I", "P"), ("I", "L"))
        for pixel in np.ndindex(image.shape):
            patient = (affine @ [*pixel, 0, 1])[:3] * [-1, -1, 1]
            row, column, index = np.linalg.solve(directions.T, patient - [10, -20, -7]).round().astype(int)
            assert image[pixel] == SLICES[index, row, column]


@pytest.mark.parametrize(
    "syntax",
    [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLSLossless],
    ids=lambda syntax: syntax.keyword,
)
@pytest.mark.parametrize(("values", "bits"), [(SLICES, 16), (SLICES, 12), (np.abs(SLICES).astype(np.uint16), 12)])
def test_a_multi_frame_file_in_each_encoding(tmp_path, syntax, values, bits):
    bits = 16 if syntax == uid.JPEGLSLossless else bits
    np.testing.assert_array_equal(read_images(save_dicom(tmp_path / "x", values, syntax, bits)).images[:, 0], values)


def test_an_enhanced_file_has_a_place_and_a_scale_for_each_frame(tmp_path):
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, -index])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=index + 1, RescaleIntercept=7)],
        )
        for index in range(5)
    ]
    shared = [dataset(PlaneOrientationSequence=[dataset(ImageOrientationPatient=list(AXIAL))])]
    path = save_dicom(
        tmp_path / "x", SLICES, PerFrameFunctionalGroupsSequence=frames, SharedFunctionalGroupsSequence=shared
    )
    expected = SLICES * np.arange(1, 6)[:, None, None] + 7
    np.testing.assert_array_equal(read_images(path).images[:, 0], expected[::-1])


def test_bytes_are_divided_by_255_only_where_nothing_rescales_them(tmp_path):
    values = SLICES[0].astype(np.uint8)
    assert read_images(save_dicom(tmp_path / "x", values)).images.max() == values.max() / np.float32(255)
    assert read_images(save_dicom(tmp_path / "x", values, RescaleSlope=2)).images.max() == 2 * int(values.max())
    bits = save_dicom(tmp_path / "x", values, BitsAllocated=1, BitsStored=1, HighBit=0, PixelData=b"\x0f" * 6)
    assert read_images(bits).images.mean() == 0.5


def test_a_palette_gives_8_bit_colour(tmp_path):
    tags = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour, entries in {"Red": [0xFFFF, 0], "Green": [0, 0x3300], "Blue": [0, 0]}.items():
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = np.array(entries, "<u2").tobytes()
    images = read_images(save_dicom(tmp_path / "x", np.eye(6, dtype=np.uint8), **tags)).images
    np.testing.assert_allclose(images[0, :, 0, :2].T, [[0, 0.2, 0], [1, 0, 0]])


def test_patients_are_subjects_and_nothing_that_identifies_them_is_passed_on(tmp_path, caplog):
    caplog.set_level("INFO", "injflow")
    for series, name in enumerate(["DOE^JANE", "ROE^JOHN", "DOE^JANE"]):
        tags = {"PatientName": name, "PatientID": f"{name[:3]}77", "PatientBirthDate": "19570304"}
        save_series(tmp_path / "in" / f"{name}-{series}", SeriesInstanceUID=f"1.2.{series}", **tags)
    found = read_images(tmp_path / "in")
    assert found.subjects.tolist() == [0] * 10 + [1] * 5
    told = f"{found.names} {describe_images(tmp_path / 'in')} {caplog.text}"
    assert not any(private in told for private in ("DOE", "ROE", "19570304"))


def test_a_mixture_of_kinds_and_an_inverted_scale_are_told(tmp_path, caplog):
    save_dicom(tmp_path / "a", SLICES[0], PhotometricInterpretation="MONOCHROME1")
    save_dicom(tmp_path / "b", SLICES[1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    np.testing.assert_array_equal(read_images(tmp_path).images[:, 0], SLICES[:2])
    assert "(CT, localiser)" in caplog.text and "not inverted" in caplog.text


@pytest.mark.parametrize(
    ("cause", "tags"),
    [
        ("mosaic", {"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}),
        ("above the limit", {"Rows": 60_000}),
        ("above the limit", {"NumberOfFrames": 10**9}),
        ("truncated", {"NumberOfFrames": 6}),
    ],
)
def test_dicom_that_cannot_be_read_rightly_is_refused(tmp_path, cause, tags):
    with pytest.raises(InputError, match=cause):
        read_images(save_dicom(tmp_path / "x", SLICES, **tags))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLosslessSV1])
def test_a_slice_cut_short_stops_the_whole_series(tmp_path, syntax):
    save_series(tmp_path)
    content = save_dicom(tmp_path / "IM9", SLICES[0], syntax).read_bytes()
    for length in range(140, len(content) - 8, 40):
        (tmp_path / "IM9").write_bytes(content[:length])
        with pytest.raises(InputError, match="IM9"):
            read_images(tmp_path)


@pytest.mark.parametrize(("name", "kind"), [("x.nii", nibabel.Nifti1Image), ("x.nii.gz", nibabel.Nifti2Image)])
def test_a_volume_is_rescaled_and_shown_as_radiologists_view_it(tmp_path, name, kind):
    volume = SLICES.astype(np.uint8)
    found = read_images(save_nifti(tmp_path / name, volume, np.diag([2, 2, 2, 1]), 4.0, -3, kind))
    np.testing.assert_array_equal(found.images[:, 0], volume[::-1, ::-1].T * 4.0 - 3)


def test_thick_slices_are_taken_as_acquired_and_each_time_point_adds_its_own(tmp_path):
    series = np.stack([SLICES, -SLICES], axis=-1)
    images = read_images(save_nifti(tmp_path / "x.nii", series, np.diag([5, 1, 1, 1]))).images
    sagittal = SLICES[:, ::-1, ::-1].swapaxes(1, 2)
    np.testing.assert_array_equal(images[:, 0], np.concatenate([sagittal, -sagittal]))


def test_a_volume_with_no_orientation_is_taken_as_stored(tmp_path, caplog):
    found = read_images(save_nifti(tmp_path / "x.nii", SLICES, None))
    np.testing.assert_array_equal(found.images[:, 0], SLICES.transpose(2, 0, 1))
    assert found.affines is None and "no orientation" in caplog.text


@pytest.mark.parametrize("size", [8, 32])
def test_resampling_keeps_each_place_in_millimetres(tmp_path, size):
    x, y, _ = np.indices((16, 12, 2), np.float32)
    found = read_images(save_nifti(tmp_path / "x.nii", x + 100 * y, np.eye(4)), size)
    row, column = np.array(found.images.shape[2:]) // 2
    x, y, _, _ = found.affines[1] @ [row, column, 0, 1]
    assert found.images[1, 0, row, column] == pytest.approx(x + 100 * y)


def test_a_volume_that_is_cut_short_or_declares_too_much_is_refused(tmp_path):
    path = save_nifti(tmp_path / "x.nii", SLICES, np.eye(4))
    content = path.read_bytes()
    path.write_bytes(content[:-2])
    with pytest.raises(InputError, match="truncated"):
        read_images(path)
    path.write_bytes(content[:42] + np.array([30_000] * 3, "<i2").tobytes() + content[48:])
    with pytest.raises(InputError, match="above the limit"):
        read_images(path)
