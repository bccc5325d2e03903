"""The formats of clean images. A new one is one file here and one entry in `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from injflow.io.readers import containers, dicom, nifti, pictures, tiff
from injflow.io.readers.damage import decoding
from injflow.io.readers.matlab import is_matlab
from injflow.io.readers.source import NoImages, Source
from injflow.io.readers.streams import is_idx

Found = Source | list[dicom.Frame]
Survey = Callable[[Path, str | None, bool], Found]
"""From a file, the name given with --variable, and whether the file is one of a folder, to its images."""


@dataclass(frozen=True)
class Format:
    """`matches` tells it by the file's first bytes. If it `may_be_gzipped`, they are unpacked first."""

    matches: Callable[[bytes], bool]
    survey: Survey
    may_be_gzipped: bool = False


def _images(form: str, survey: Callable[[Path], Found]) -> Survey:
    """A format that holds images and nothing else. `form` names it in the message for a damaged file."""

    def checked(path: Path, variable: str | None, in_folder: bool) -> Found:
        with decoding(form):
            return survey(path)

    return checked


def _arrays(form: str, named: bool = True) -> Survey:
    """A format that holds arrays, among which the images must be found."""
    return lambda path, variable, in_folder: containers.survey(path, form, variable if named else None, in_folder)


def _tiff(path: Path, variable: str | None, in_folder: bool) -> Found:
    with decoding(tiff.FORM):
        return tiff.survey(path, in_folder)


def _refuse_pair(path: Path, variable: str | None, in_folder: bool) -> NoReturn:
    raise NoImages("it is the header of a .hdr and .img pair. Save the volume as one .nii file.")


# The first match wins. DICOM comes first, because its 128-byte preamble may hold another format's signature.
FORMATS = [
    Format(dicom.is_dicom, _images(dicom.FORM, dicom.frames)),
    Format(nifti.is_nifti, _images(nifti.FORM, nifti.survey), may_be_gzipped=True),
    Format(nifti.is_half_of_a_pair, _refuse_pair, may_be_gzipped=True),
    Format(is_idx, _arrays("IDX", named=False), may_be_gzipped=True),
    Format(lambda start: start.startswith(pictures.SIGNATURES), _images(pictures.FORM, pictures.survey)),
    Format(lambda start: start.startswith(tiff.SIGNATURES), _tiff),
    Format(is_matlab, _arrays("MATLAB data")),
    Format(lambda start: start.startswith((b"\x93NUMPY", b"PK\3\4")), _arrays("NumPy data")),
    Format(lambda start: b"\x89HDF" in (start[:4], start[512:516]), _arrays("HDF5")),
]
