"""Finding the images in a file or a folder, from headers alone."""

import gzip
import re
from collections import Counter
from pathlib import Path

import numpy as np

from injflow.core.errors import InputError, about, reading
from injflow.core.limits import check_stack_shape
from injflow.io.folders import files_under
from injflow.io.readers.formats import FORMATS, Found
from injflow.io.readers.source import RAW_SCAN, NoImages, Source, printable
from injflow.io.readers.streams import GZIP

Skipped = list[tuple[Path, str]]

_HEADER_BYTES = 544
_UNKNOWN = "this is not a .npy, .npz, IDX, HDF5, MATLAB, PNG, JPEG, TIFF, NIfTI or DICOM file."
_SUBJECT = re.compile(r"(?<![a-z])(sub-[a-z0-9]+|(?:sub|subj|subject|patient|participant|case)[-_ ]?\d+)", re.I)


def survey(path: Path, variable: str | None) -> tuple[list[Source], Skipped]:
    """The sources in order, and the files that were passed over, each with the reason."""
    folder = path.is_dir()
    sources: list[Source] = []
    frames = []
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
    if frames:
        from injflow.io.readers.dicom import series

        sources += series(frames)
    if not sources:
        example = f" Files skipped: {len(skipped)}.\n{_commonest(skipped)}" if skipped else ""
        raise InputError(f"this folder holds no images.{example}")
    return sources, skipped


def _survey_file(path: Path, variable: str | None, in_folder: bool) -> Found:
    with reading("images"), path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
        if packed := start.startswith(GZIP):
            with gzip.open(path) as stream:
                start = stream.read(_HEADER_BYTES)
    if not start:
        raise NoImages("the file is empty.")
    for kind in FORMATS:
        if (kind.may_be_gzipped or not packed) and kind.matches(start):
            return kind.survey(path, variable, in_folder)
    if packed:
        raise NoImages("it is compressed with gzip, and holds neither NIfTI nor IDX. Unpack it first.")
    raise NoImages(_UNKNOWN + RAW_SCAN)


def _name(source: Source, place: str) -> None:
    source.label = place
    if source.subjects is None and (subject := _SUBJECT.search(place)):
        source.subjects = np.full(source.count, subject[0].casefold())


def _commonest(skipped: Skipped) -> str:
    reason = Counter(reason for _, reason in skipped).most_common(1)[0][0]
    return printable(next(f"{file.name}: {why}" for file, why in skipped if why == reason))
