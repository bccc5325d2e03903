"""The formats of clean images. A new one is one file here and one entry in `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from injflow.io.readers import containers, signatures
from injflow.io.readers.damage import decoding
from injflow.io.readers.matlab import is_matlab
from injflow.io.readers.source import NoImages, Source
from injflow.io.readers.streams import is_idx

if TYPE_CHECKING:
    from injflow.io.readers.dicom import Frame

Found: TypeAlias = "Source | list[Frame]"
Survey = Callable[[Path, str | None, bool], Found]
"""From a file, the name given with --variable, and whether the file is one of a folder, to its images."""


@dataclass(frozen=True)
class Format:
    """`matches` tells it by the file's first bytes. If it `may_be_gzipped`, they are unpacked first."""

    matches: Callable[[bytes], bool]
    survey: Survey
    may_be_gzipped: bool = False


def _images(module: str, survey: str = "survey") -> Survey:
    """A format that holds images and nothing else. Its module, and so its library, is imported for its first file.

    The module's `FORM` names it in the message for a damaged file.
    """

    def checked(path: Path, variable: str | None, in_folder: bool) -> Found:
        reader = import_module(f"{__package__}.{module}")
        with decoding(reader.FORM):
            return getattr(reader, survey)(path)

    return checked


def _arrays(form: str, named: bool = True) -> Survey:
    """A format that holds arrays, among which the images must be found."""
    return lambda path, variable, in_folder: containers.survey(path, form, variable if named else None, in_folder)


def _tiff(path: Path, variable: str | None, in_folder: bool) -> Found:
    from injflow.io.readers import tiff

    with decoding(tiff.FORM):
        return tiff.survey(path, in_folder)


def _refuse_pair(path: Path, variable: str | None, in_folder: bool) -> NoReturn:
    raise NoImages("it is the header of a .hdr and .img pair. Save the volume as one .nii file.")


# The first match wins. DICOM comes first, because its 128-byte preamble may hold another format's signature.
FORMATS = [
    Format(signatures.is_dicom, _images("dicom", "frames")),
    Format(signatures.is_nifti, _images("nifti"), may_be_gzipped=True),
    Format(signatures.is_half_of_a_pair, _refuse_pair, may_be_gzipped=True),
    Format(is_idx, _arrays("IDX", named=False), may_be_gzipped=True),
    Format(lambda start: start.startswith((signatures.PNG, signatures.JPEG)), _images("pictures")),
    Format(lambda start: start.startswith(signatures.TIFF), _tiff),
    Format(is_matlab, _arrays("MATLAB data")),
    Format(lambda start: start.startswith((b"\x93NUMPY", b"PK\3\4")), _arrays("NumPy data")),
    Format(lambda start: b"\x89HDF" in (start[:4], start[512:516]), _arrays("HDF5")),
]
