import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from injflow.core.errors import InputError
from injflow.io.readers import read_images

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (6, 9), np.uint8)
COLOUR = RNG.integers(0, 256, (6, 9, 3), np.uint8)
DEEP = RNG.integers(0, 2**16, (5, 2, 6, 9), np.uint16)


def as_bytes(path):
    return (read_images(path).images[0] * 255).round()


@pytest.mark.parametrize("ending", ["png", "tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_grey_is_one_channel_however_it_was_saved(tmp_path, mode, ending):
    Image.fromarray(GREY).convert(mode).save(path := tmp_path / f"x.{ending}")
    np.testing.assert_array_equal(as_bytes(path), GREY[None])


@pytest.mark.parametrize("ending", ["png", "tif"])
def test_colour_comes_first_and_what_is_transparent_is_black(tmp_path, ending):
    opacity = np.where(GREY > 128, 255, 0).astype(np.uint8)
    Image.fromarray(np.dstack([COLOUR, opacity])).save(path := tmp_path / f"x.{ending}")
    np.testing.assert_array_equal(as_bytes(path), COLOUR.transpose(2, 0, 1) * (opacity > 0))


@pytest.mark.parametrize("values", [DEEP[:1, 0], DEEP[:3, 0]], ids=["grey", "colour"])
def test_a_16_bit_png_keeps_its_values(tmp_path, values):
    (path := tmp_path / "x.png").write_bytes(imagecodecs.png_encode(values.transpose(1, 2, 0).copy()))
    np.testing.assert_array_equal(read_images(path).images[0], values)


@pytest.mark.parametrize("ending", ["jpg", "png", "tif"])
def test_every_orientation_tag_is_applied(tmp_path, ending):
    for orientation in range(1, 9):
        image = Image.fromarray(GREY)
        image.getexif()[274] = orientation
        image.save(path := tmp_path / f"x.{ending}", exif=image.getexif(), quality=100 if ending == "jpg" else None)
        expected = np.asarray(ImageOps.exif_transpose(image))
        np.testing.assert_allclose(as_bytes(path)[0], expected, atol=2 if ending == "jpg" else 0)


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "lzw"}, {"byteorder": ">"}, {"bigtiff": True}, {"metadata": None}, {"tile": (16, 16)}],
    ids=str,
)
def test_every_page_of_a_tiff_is_an_image(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "x.tif", DEEP[:, 0], **options)
    np.testing.assert_array_equal(read_images(path).images, DEEP[:, :1])


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {}], ids=str)
def test_a_tiff_keeps_its_channels(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "x.tif", DEEP, metadata={"axes": "ZCYX"} if options else {}, **options)
    np.testing.assert_array_equal(read_images(path).images, DEEP)


def test_imagejs_calibration_is_applied_or_said_not_to_be(tmp_path, caplog):
    tifffile.imwrite(path := tmp_path / "x.tif", DEEP, imagej=True, metadata={"cf": 0, "c0": -32768.0, "c1": 1.0})
    np.testing.assert_array_equal(read_images(path).images, DEEP - 32768.0)
    tifffile.imwrite(path, DEEP, imagej=True, metadata={"cf": 4, "c0": 1.0, "c1": 0.1})
    np.testing.assert_array_equal(read_images(path).images, DEEP)
    assert "not applied" in caplog.text


def test_a_tiffs_thumbnail_is_left_out(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "x.tif") as file:
        file.write(DEEP[:, 0])
        file.write(GREY[:3, :3], subfiletype=1)
    assert len(read_images(path).images) == 5


@pytest.mark.parametrize("ending", ["png", "jpg", "tif"])
def test_a_picture_cut_short_is_refused(tmp_path, ending):
    pages = [Image.fromarray(page) for page in RNG.integers(0, 256, (3, 30, 30), np.uint8)]
    pages[0].save(path := tmp_path / f"x.{ending}", append_images=pages[1:] if ending == "tif" else [])
    content = path.read_bytes()
    for length in np.linspace(4, len(content) - 30, 12, dtype=int):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=path.name):
            read_images(path)


def test_a_picture_that_declares_too_much_is_refused_from_its_header(tmp_path):
    Image.fromarray(GREY).save(png := tmp_path / "x.png")
    content = png.read_bytes()
    header = b"IHDR" + struct.pack(">II", 10**6, 10**6) + content[24:29]
    png.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    tifffile.imwrite(tiff := tmp_path / "x.tif", GREY, metadata=None)
    with tifffile.TiffFile(tiff, mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(10**9)
    for path in (png, tiff):
        with pytest.raises(InputError, match="above the limit"):
            read_images(path)
