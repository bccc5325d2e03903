"""DICOM series and multi-frame files. Patients and series are numbered here, and no text from a tag goes further."""

import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from pydicom import pixels, uid

from injflow.core.errors import InputError, about
from injflow.core.limits import check_stack_shape, check_unpacked
from injflow.io.readers import anatomy, dicom_jpeg
from injflow.io.readers.damage import decoding
from injflow.io.readers.dicom_values import complex_part, frame_tag, physical, real_world_maps
from injflow.io.readers.source import INVERTED, NoImages, Source
from injflow.io.readers.streams import check_inflated

FORM = "DICOM"

_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_DEFERRED_BYTES = 2**12
_META_START = 144
"""After the preamble, the prefix and the element that gives the length of the rest of the file's own tags."""
# DICOM's x and y point to the left and the back, and NIfTI's to the right and the front.
_TO_NIFTI = np.diag([-1.0, -1, 1, 1])


@dataclass(frozen=True, slots=True)
class Frame:
    """One image of a DICOM file, with what is needed to put it into its series."""

    path: Path
    index: int
    patient: str
    study: str
    series: str
    order: tuple[float, ...]
    """Within its series: the plane, the position across it, and the instance number."""
    shape: tuple[int, ...]
    change: np.ndarray
    affine: np.ndarray | None
    part: str | None
    """Of a complex image, unless it is the magnitude."""
    real_world: bool
    inverted: bool
    kind: str


def frames(path: Path) -> list[Frame]:
    """Each frame of one file, from its tags alone."""
    _check_deflated(path)
    data = _open(path)
    if not any(name in data for name in _PIXEL_DATA):
        kind = uid.UID(data.file_meta.get("MediaStorageSOPClassUID") or data.get("SOPClassUID") or "").name
        if "Image Storage" in kind or (data.preamble and not (kind and len(data))):
            raise ValueError("it ends before its pixels")
        raise NoImages("it is a DICOM index, report or the like, with no pixels.")
    if "MOSAIC" in (data.get("ImageType") or ()):
        raise InputError("it is a mosaic, with many slices in one picture. Convert the series to NIfTI first.")
    syntax = data.file_meta.TransferSyntaxUID
    if not _can_decode(syntax):
        raise InputError(
            f"its pixels are encoded as {syntax.name:.80}, which cannot be read.\nExport the series uncompressed."
        )
    count = int(data.get("NumberOfFrames") or 1)
    channels = 3 if data.PhotometricInterpretation == "PALETTE COLOR" else int(data.SamplesPerPixel)
    shape = (count, channels, int(data.Rows), int(data.Columns))
    check_stack_shape(shape)
    if min(shape) < 1 or count > path.stat().st_size:
        raise ValueError("its numbers of frames, rows and columns cannot be right")
    check_unpacked(shape, -(-int(data.get("BitsAllocated") or 8) // 8), path.stat().st_size, "its pixel data")
    return [_frame(path, data, index, channels) for index in range(count)]


def series(every: list[Frame]) -> list[Source]:
    """One source for each series, in order of position. The subjects are patients or, if there is one, studies."""
    parts = Counter(frame.part for frame in every if frame.part)
    others = ", ".join(f"{count:,} {part}" for part, count in sorted(parts.items()))
    if mixed := 0 < parts.total() < len(every):
        every = [frame for frame in every if not frame.part]
    members = defaultdict(list)
    for frame in every:
        members[frame.patient, frame.study, frame.series].append(frame)
    several_patients = len({frame.patient for frame in every}) > 1
    numbers: dict[str, int] = {}
    sources = []
    for number, ((patient, study, _), found) in enumerate(members.items(), 1):
        found.sort(key=lambda frame: frame.order)
        subject = f"subject-{numbers.setdefault(patient if several_patients else study, len(numbers) + 1)}"
        affines = [frame.affine for frame in found if frame.affine is not None]
        sources.append(
            Source(
                found[0].path,
                FORM,
                [(1, *frame.shape) for frame in found],
                partial(_blocks, found),
                rgb=True,
                # Scanners put the patient's name into the names of files and folders too.
                label=f"{subject}/series-{number}",
                subjects=np.full(len(found), subject),
                affines=np.array(affines) if len(affines) == len(found) else None,
                notes={INVERTED} if any(frame.inverted for frame in found) else set(),
            )
        )
    if mixed:
        sources[0].notes.add(f"only the magnitudes were read. These images were left out: {others}.")
    elif parts:
        sources[0].notes.add(f"none of the DICOM images is a magnitude. These were read: {others}.")
    if any(frame.real_world for frame in every):
        sources[0].notes.add("DICOM values are in the units of their real-world value mapping, where they have one.")
    if len(kinds := {frame.kind for frame in every}) > 1:
        sources[0].notes.add(
            f"it is among DICOM images of several kinds ({', '.join(sorted(kinds))}), which were all read. "
            "Move away any that a prior should not learn."
        )
    return sources


def _check_deflated(path: Path) -> None:
    """pydicom unpacks the whole of a deflated file before it gives any tag."""
    with path.open("rb") as file:
        start = file.read(_DEFERRED_BYTES)
        meta_end = _META_START + int.from_bytes(start[_META_START - 4 : _META_START], "little")
        if start[128:132] == b"DICM" and uid.DeflatedExplicitVRLittleEndian.encode() in start[:meta_end]:
            check_inflated(file, [(meta_end, path.stat().st_size)], -zlib.MAX_WBITS)


def _open(path: Path) -> pydicom.FileDataset:
    data = pydicom.dcmread(path, defer_size=_DEFERRED_BYTES, force=True)
    if "TransferSyntaxUID" not in data.file_meta:
        implicit, _ = data.original_encoding
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return data


def _can_decode(syntax: uid.UID) -> bool:
    dicom_jpeg.register()
    try:
        return pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _frame(path: Path, data: pydicom.Dataset, index: int, channels: int) -> Frame:
    volume = (int(data.Rows), int(data.Columns), 1)
    change, affine, place = anatomy.UNCHANGED, _affine(data, index), (3.0, 0.0)
    if affine is not None:
        change, affine = anatomy.standard_view(affine, volume, 2)
        normal = affine[:3, 2] / np.linalg.norm(affine[:3, 2])
        place = (float(np.abs(normal).argmax()), round(float(normal @ affine[:3, 3]), 3))
    study = str(data.get("StudyInstanceUID") or "")
    born = str(data.get("PatientBirthDate") or "")
    return Frame(
        path=path,
        index=index,
        patient=str(data.get("PatientID") or f"{data.get('PatientName') or study} {born}"),
        study=study,
        series=str(data.get("SeriesInstanceUID") or path.parent),
        order=(*place, float(data.get("InstanceNumber") or 0)),
        shape=(channels, *anatomy.turned_shape(volume, change)[:2]),
        change=change,
        affine=affine,
        part=complex_part(data, index),
        real_world=bool(real_world_maps(data, index)),
        inverted=data.PhotometricInterpretation == "MONOCHROME1",
        kind=_kind(data),
    )


def _kind(data: pydicom.Dataset) -> str:
    """The standard's own name for this class of image."""
    sop_class = uid.UID(data.get("SOPClassUID") or "")
    name = sop_class.name.partition(" Storage")[0] if sop_class.keyword else "other"
    return "localiser" if "LOCALIZER" in (data.get("ImageType") or ()) else name.removesuffix(" Image")


def _affine(data: pydicom.Dataset, index: int) -> np.ndarray | None:
    position = frame_tag(data, index, "PlanePositionSequence", "ImagePositionPatient")
    cosines = frame_tag(data, index, "PlaneOrientationSequence", "ImageOrientationPatient")
    if not position or not cosines:
        return None
    spacing, between, thickness = (
        frame_tag(data, index, "PixelMeasuresSequence", name)
        for name in ("PixelSpacing", "SpacingBetweenSlices", "SliceThickness")
    )
    along_row, down_column = np.array(cosines, float).reshape(2, 3)
    normal = np.cross(along_row, down_column)
    row_step, column_step = np.array(spacing or (1, 1), float)
    depth = abs(float(between or thickness or 1))
    origin = np.array(position, float)
    if (offsets := np.array(data.get("GridFrameOffsetVector") or 0, float, ndmin=1)).size > 1:
        origin += normal * (offsets[index] - offsets[0])
    elif not data.get("PerFrameFunctionalGroupsSequence"):
        origin += normal * index * float(between or 0)
    affine = np.eye(4)
    affine[:3] = np.column_stack([down_column * row_step, along_row * column_step, normal * depth, origin])
    return _TO_NIFTI @ affine if anatomy.is_usable(affine) else None


def _blocks(found: list[Frame]) -> Iterator[np.ndarray]:
    for path, group in itertools.groupby(found, lambda frame: frame.path):
        run = list(group)
        with about(path), decoding(FORM):
            data = _open(path)
            # Given the path, pydicom reads one frame at a time, but only from a standard file that is not deflated.
            streamed = len(run) > 1 and data.preamble and not data.file_meta.TransferSyntaxUID.is_deflated
            stored = pixels.iter_pixels(path if streamed else data, indices=[frame.index for frame in run])
            for frame, values in zip(run, stored, strict=True):
                image = physical(values, data, frame.index).reshape(*values.shape[:2], 1, -1)
                yield anatomy.turn(image, frame.change).transpose(2, 3, 0, 1)
