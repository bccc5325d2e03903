"""Files whose stored numbers are not what they seem: parts of complex images, mappings, signs and channels."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import dataset, save_dicom
from pydicom import uid
from pydicom.encaps import encapsulate

from injflow.core.errors import InputError
from injflow.io.readers import read_images

SIGNED = np.random.default_rng(0).integers(-2048, 2048, (3, 40, 36), np.int16)
STORED = (SIGNED + 2048).astype(np.uint16)


@pytest.mark.parametrize(
    ("tags", "word"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "P", "ND"]}, "phase"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "PHASE MAP", "P", "FFE"]}, "phase"),
        ({"ComplexImageComponent": "IMAGINARY"}, "imaginary"),
        ({0x00430010: ("LO", "GEMS_PARM_01"), 0x0043102F: ("SS", 1)}, "phase"),
    ],
)
def test_only_magnitudes_are_read_from_a_mixture(tmp_path, caplog, tags, word):
    save_dicom(tmp_path / "a", STORED[0], ImageType=["ORIGINAL", "PRIMARY", "M", "ND"])
    other = dataset(**{name: value for name, value in tags.items() if isinstance(name, str)})
    for tag in (tag for tag in tags if isinstance(tag, int)):
        other.add_new(tag, *tags[tag])
    save_dicom(tmp_path / "b", STORED[1:], more=other)
    np.testing.assert_array_equal(read_images(tmp_path).images[:, 0], STORED[:1])
    assert f"left out: 2 {word}" in caplog.text
    np.testing.assert_array_equal(read_images(tmp_path / "b").images[:, 0], STORED[1:])


def mapping(first=0, last=4095, **tags):
    item = dataset(**{f"RealWorldValue{name}": value for name, value in tags.items()})
    item.add_new("RealWorldValueFirstValueMapped", "US", first)
    item.add_new("RealWorldValueLastValueMapped", "US", last)
    return item


def test_an_enhanced_file_has_a_part_and_a_real_world_mapping_for_each_frame(tmp_path):
    frames = [
        dataset(
            MRImageFrameTypeSequence=[dataset(ComplexImageComponent=part)],
            RealWorldValueMappingSequence=[mapping(Slope=slope, Intercept=-3.0)],
        )
        for part, slope in (("MAGNITUDE", 0.5), ("PHASE", 1.0), ("MAGNITUDE", 0.25))
    ]
    images = read_images(save_dicom(tmp_path / "x", STORED, PerFrameFunctionalGroupsSequence=frames)).images
    np.testing.assert_array_equal(images[:, 0], [STORED[0] / 2 - 3, STORED[2] / 4 - 3])


def test_real_world_mappings_cover_their_ranges_and_replace_the_rescaling(tmp_path):
    table = np.sqrt(np.arange(100.0))
    maps = [mapping(100, 4095, Slope=2.0, Intercept=1.0), mapping(0, 99, LUTData=table.tolist())]
    path = save_dicom(tmp_path / "x", STORED, RealWorldValueMappingSequence=maps, RescaleSlope=7)
    np.testing.assert_allclose(read_images(path).images[:, 0], np.where(STORED < 100, STORED**0.5, 2.0 * STORED + 1))


@pytest.mark.parametrize("frames", [1, 3])
def test_signed_12_bit_jpeg_ls_keeps_its_negative_values(tmp_path, frames):
    path = save_dicom(tmp_path / "x", SIGNED[:frames].squeeze(), uid.JPEGLSLossless, 12)
    np.testing.assert_array_equal(read_images(path).images[:, 0], SIGNED[:frames])


@pytest.mark.parametrize("values", [SIGNED, STORED], ids=["signed", "unsigned"])
def test_high_throughput_jpeg_2000(tmp_path, values):
    more = dataset()
    more.add_new("PixelData", "OB", encapsulate([bytes(imagecodecs.htj2k_encode(f, reversible=True)) for f in values]))
    path = save_dicom(tmp_path / "x", values, uid.HTJ2KLossless, more=more)
    np.testing.assert_array_equal(read_images(path).images[:, 0], values)


@pytest.mark.parametrize("shape", [(5, 16, 16, 2), (5, 12, 16, 1), (2, 3, 12, 16, 2), (16, 12, 2), (5, 16, 16, 6)])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tiffs_short_last_axis_is_its_channels(tmp_path, shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    tifffile.imwrite(path := tmp_path / "x.tif", values)
    np.testing.assert_array_equal(read_images(path).images, np.moveaxis(values.reshape(-1, *shape[-3:]), -1, 1))


def test_a_fourth_channel_of_measured_values_is_not_opacity(tmp_path):
    values = np.random.default_rng(0).random((5, 8, 8, 4), np.float32)
    tifffile.imwrite(path := tmp_path / "x.tif", values, photometric="rgb")
    np.testing.assert_array_equal(read_images(path).images, np.moveaxis(values, -1, 1))


@pytest.mark.parametrize("companion", [False, True])
def test_an_ome_set_has_all_its_channels_and_is_read_once(tmp_path, companion):
    channels, start = np.stack([STORED, STORED // 2], 1), '<?xml version="1.0"?><OME UUID="urn:uuid:{}" xmlns="{}">'
    space = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    planes = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{z}" PlaneCount="1">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
        for z in range(3)
    )
    body = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="36" SizeY="40" '
        f'SizeZ="3" SizeC="2" SizeT="1">{planes}</Pixels></Image></OME>'
    )
    if companion:
        (tmp_path / "set.companion.ome").write_text(start.format(9, space) + body)
        body = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:9"/></OME>'
    for c in range(2):
        text = start.format(c, space) + body
        tifffile.imwrite(
            tmp_path / f"c{c}.ome.tif", channels[:, c], description=text, metadata=None, photometric="minisblack"
        )
    for path in (tmp_path, tmp_path / "c0.ome.tif", tmp_path / "c1.ome.tif"):
        np.testing.assert_array_equal(read_images(path).images, channels)
    (tmp_path / "c1.ome.tif").unlink()
    with pytest.raises(InputError, match=r"c1\.ome\.tif is not beside it"):
        read_images(tmp_path)
