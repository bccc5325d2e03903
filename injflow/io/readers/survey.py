"""Finding the images in a file or a folder, from headers alone."""

import gzip
import re
from collections import Counter
from pathlib import Path

import numpy as np

from injflow.core.errors import InputError, about, reading
from injflow.core.limits import check_stack_shape
from injflow.io.folders import files_under
from injflow.io.readers import containers, dicom, nifti, pictures, tiff
from injflow.io.readers.damage import decoding
from injflow.io.readers.matlab import is_matlab
from injflow.io.readers.source import RAW_SCAN, NoImages, Source, printable
from injflow.io.readers.streams import GZIP, is_idx

Skipped = list[tuple[Path, str]]

_HEADER_BYTES = 544
_UNKNOWN = "this is not a .npy, .npz, IDX, HDF5, MATLAB, PNG, JPEG, TIFF, NIfTI or DICOM file."
_SUBJECT = re.compile(r"(?<![a-z])(sub-[a-z0-9]+|(?:sub|subj|subject|patient|participant|case)[-_ ]?\d+)", re.I)


def survey(path: Path, variable: str | None) -> tuple[list[Source], Skipped]:
    """The sources in order, and the files that were passed over, each with the reason."""
    folder = path.is_dir()
    sources: list[Source] = []
    frames: list[dicom.Frame] = []
    skipped: Skipped = []
    for file in files_under(path, lambda *entry: skipped.append(entry)) if folder else [path]:
        with about(file):
            try:
                found = _survey_file(file, variable, folder)
            except NoImages as error:
                if not folder:
                    raise
                skipped.append((file, str(error).splitlines()[0]))
                continue
            if isinstance(found, list):
                frames += found
                continue
            for shape in found.shapes:
                check_stack_shape(shape)
        if folder:
            _name(found, file.relative_to(path).as_posix())
        sources.append(found)
    sources += dicom.series(frames)
    if not sources:
        example = f" Files skipped: {len(skipped)}.\n{_commonest(skipped)}" if skipped else ""
        raise InputError(f"this folder holds no images.{example}")
    return sources, skipped


def _survey_file(path: Path, variable: str | None, in_folder: bool) -> Source | list[dicom.Frame]:
    with reading("images"), path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
        if packed := start.startswith(GZIP):
            with gzip.open(path) as stream:
                start = stream.read(_HEADER_BYTES)
    if not start:
        raise NoImages("the file is empty.")
    # DICOM comes first, because its 128-byte preamble may hold another format's signature.
    if not packed and dicom.is_dicom(start):
        with decoding(dicom.FORM):
            return dicom.frames(path)
    if nifti.is_nifti(start):
        with decoding(nifti.FORM):
            return nifti.survey(path)
    if nifti.is_half_of_a_pair(start):
        raise NoImages("it is the header of a .hdr and .img pair. Save the volume as one .nii file.")
    if is_idx(start):
        return containers.survey(path, "IDX", None, in_folder)
    if packed:
        raise NoImages("it is compressed with gzip, and holds neither NIfTI nor IDX. Unpack it first.")
    if start.startswith(pictures.SIGNATURES):
        with decoding(pictures.FORM):
            return pictures.survey(path)
    if start.startswith(tiff.SIGNATURES):
        with decoding(tiff.FORM):
            return tiff.survey(path)
    if is_matlab(start):
        return containers.survey(path, "MATLAB data", variable, in_folder)
    if start.startswith((b"\x93NUMPY", b"PK\3\4")):
        return containers.survey(path, "NumPy data", variable, in_folder)
    if b"\x89HDF" in (start[:4], start[512:516]):
        return containers.survey(path, "HDF5", variable, in_folder)
    raise NoImages(_UNKNOWN + RAW_SCAN)


def _name(source: Source, place: str) -> None:
    source.label = place
    if source.subjects is None and (subject := _SUBJECT.search(place)):
        source.subjects = np.full(source.count, subject[0].casefold())


def _commonest(skipped: Skipped) -> str:
    reason = Counter(reason for _, reason in skipped).most_common(1)[0][0]
    return printable(next(f"{file.name}: {why}" for file, why in skipped if why == reason))
