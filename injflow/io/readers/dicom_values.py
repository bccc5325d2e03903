"""What a DICOM frame's stored numbers stand for: which part of a complex image, and in which units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels

_PARTS = {"P": "phase", "PHASE": "phase", "PHASE MAP": "phase", "R": "real", "REAL": "real"}
_PARTS |= {"I": "imaginary", "IMAGINARY": "imaginary"}
_GE_IMAGE_TYPE = (0x0043, 0x2F, "GEMS_PARM_01")
_GE_PARTS = {1: "phase", 2: "real", 3: "imaginary"}


def frame_items(data: pydicom.Dataset, index: int, group: str) -> Sequence[pydicom.Dataset]:
    """An enhanced file keeps tags in functional groups: the frame's own, or those that all frames share."""
    for groups, item in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
        if data.get(groups) and (found := data.get(groups)[item].get(group)):
            return found
    return ()


def frame_tag(data: pydicom.Dataset, index: int, group: str, name: str) -> Any:
    """A tag from the frame's functional group, or else from the file itself."""
    found = frame_items(data, index, group)
    return found[0].get(name) if found and name in found[0] else data.get(name)


def complex_part(data: pydicom.Dataset, index: int) -> str | None:
    """ "phase", "real" or "imaginary" for such an MR image, however its maker says so."""
    if data.get("Modality") not in ("MR", None, ""):
        return None
    stated, kind = (
        frame_tag(data, index, "MRImageFrameTypeSequence", name) for name in ("ComplexImageComponent", "FrameType")
    )
    kind = kind or data.get("ImageType") or ()
    words = [stated, *([] if isinstance(kind, str) else kind[2:])]
    if part := next((_PARTS[word] for word in words if word in _PARTS), None):
        return part
    try:
        code = data.get_private_item(*_GE_IMAGE_TYPE).value
    except KeyError:
        return None
    return _GE_PARTS.get(int.from_bytes(code[:2], "little") if isinstance(code, bytes) else code)


def real_world_maps(data: pydicom.Dataset, index: int) -> list[pydicom.Dataset]:
    """The frame's real-world value mappings that have the first one's unit. Each covers a range of stored values."""
    name = "RealWorldValueMappingSequence"
    items = frame_items(data, index, name) or data.get(name) or ()
    usable = [item for item in items if item.get("RealWorldValueSlope") or item.get("RealWorldValueLUTData")]
    return [item for item in usable if _unit(item) == _unit(usable[0])]


def physical(values: np.ndarray, data: pydicom.Dataset, index: int) -> np.ndarray:
    """A frame's values in their units. A real-world mapping takes the place of the rescaling."""
    if data.PhotometricInterpretation == "PALETTE COLOR":
        # A palette's entries have 8 or 16 bits, and other colour images have 8.
        colours = pixels.apply_color_lut(values, data)[..., :3]
        return (colours >> (int(data.RedPaletteColorLookupTableDescriptor[2]) - 8)).astype(np.uint8)
    if data.BitsAllocated == 1:
        return values.astype(bool)
    if values.dtype.kind == "i" and (bits := int(data.get("BitsStored") or 64)) < 8 * values.itemsize:
        # A codec that was given all 16 bits hands back a negative number of fewer without its sign.
        values = np.where(values >> (bits - 1) == 1, values | -(1 << (bits - 1)), values)
    if maps := real_world_maps(data, index):
        return _real_world(values, maps)
    if data.get("ModalityLUTSequence"):
        return pixels.apply_modality_lut(values, data).astype(np.float32)
    slope, intercept = (
        frame_tag(data, index, "PixelValueTransformationSequence", f"Rescale{name}") for name in ("Slope", "Intercept")
    )
    slope, intercept = float(data.get("DoseGridScaling") or slope or 1), float(intercept or 0)
    return values if (slope, intercept) == (1, 0) else values * np.float64(slope) + intercept


def _real_world(values: np.ndarray, maps: list[pydicom.Dataset]) -> np.ndarray:
    """The first mapping that covers a value, and the first of all for a value that none covers."""

    def mapped(item: pydicom.Dataset) -> np.ndarray:
        if not item.get("RealWorldValueLUTData"):
            return values * np.float64(item.RealWorldValueSlope) + float(item.get("RealWorldValueIntercept") or 0)
        places = values.astype(int) - item.RealWorldValueFirstValueMapped
        return np.array(item.RealWorldValueLUTData, float, ndmin=1).take(places, mode="clip")

    ranges = [
        (values >= item.get("RealWorldValueFirstValueMapped", -np.inf))
        & (values <= item.get("RealWorldValueLastValueMapped", np.inf))
        for item in maps
    ]
    return np.select(ranges, list(map(mapped, maps)), mapped(maps[0]))


def _unit(item: pydicom.Dataset) -> list[str]:
    return [code.get("CodeValue") for code in item.get("MeasurementUnitsCodeSequence") or ()]
