"""A pydicom plugin for lossless JPEG, 12-bit JPEG, JPEG-LS and HTJ2K, in which hospital archives keep most images."""

from typing import Any

import imagecodecs
from pydicom import pixels, uid

_LABEL = "imagecodecs"
_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_HTJ2K = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_END_OF_IMAGE = b"\xff\xd9"


def register() -> None:
    """Add this module to pydicom's decoders, once."""
    for syntax in _JPEG + _JPEG_LS + _HTJ2K:
        if _LABEL not in (decoder := pixels.get_decoder(syntax)).available_plugins:
            decoder.add_plugin(_LABEL, (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    """pydicom asks this of each plugin."""
    return syntax in _JPEG + _JPEG_LS + _HTJ2K


def decode_frame(frame: bytes, runner: Any) -> bytes:
    """One frame's samples, little-endian and pixel by pixel."""
    if runner.transfer_syntax in _JPEG_LS:
        values = imagecodecs.jpegls_decode(frame)
    elif _END_OF_IMAGE not in frame[-16:]:
        # The codecs would fill in the rest.
        raise ValueError("a compressed frame is cut short")
    elif runner.transfer_syntax in _HTJ2K:
        values = imagecodecs.jpeg2k_decode(frame)
    else:
        # The same space in and out leaves colours as they are stored, for pydicom to convert as the tags say.
        space = "RGB" if runner.samples_per_pixel > 1 else None
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    if values.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("a compressed frame is not of the size that the tags declare")
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<u{runner.pixel_dtype.itemsize}").tobytes()
