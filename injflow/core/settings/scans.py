"""Settings for making measurement files."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, PrivateAttr, field_validator

from injflow.core.architecture import Record
from injflow.core.in_memory import Input, NamedArray
from injflow.core.ranges import python_range
from injflow.core.registry import OPERATOR_CLASSES
from injflow.core.settings.base import Fraction, Seed

if TYPE_CHECKING:
    OperatorName = str
else:
    OperatorName = Literal[tuple(OPERATOR_CLASSES)]

_SYNONYMS = {
    "slice": ("image", "batch"),
    "echo": ("echoe", "contrast"),
    "shot": ("spoke", "arm", "interleave"),
    "coil": ("channel",),
    "row": ("y", "ky", "height"),
    "column": ("col", "x", "kx", "width"),
    "angle": ("theta", "view"),
}
_Axis = Literal["row", "column", "readout", "none"]
"""`none` vouches for the axes as they then are, so that import does not doubt them."""
_FILES = ("mask", "trajectory", "coil_maps", "noise_covariance")
INPUT_ROLES = (*_FILES, "angles")
"""The settings of `ImportSettings` that name a file or, from Python, an array."""
_ARC = re.compile(r"(-?\d{1,9}(?:\.\d*)?):(-?\d{1,9}(?:\.\d*)?)")
_AXIS_NAMES = {word: name for name, words in _SYNONYMS.items() for word in words}


class SimulateSettings(Record):
    """The settings of `injflow simulate`. None leaves the choice to the operator."""

    operator: OperatorName
    noise_std: NonNegativeFloat | None = None
    seed: Seed = 0
    size: PositiveInt | None = None
    variable: str | None = None
    count: PositiveInt | None = None
    fraction: Fraction | None = None
    hole: PositiveInt | None = None
    accelerate: Annotated[float, Field(ge=1)] | None = None
    coils: Annotated[int, Field(ge=1, le=256)] | None = None
    mask_per_image: bool | None = None
    angles: Annotated[int, Field(ge=1, le=100_000)] | None = None
    arc: Annotated[float, Field(gt=0, le=360)] | None = None
    fan: bool | None = None
    detector_count: PositiveInt | None = None
    detector_spacing: PositiveFloat | None = None
    centre_offset: float | None = None
    source_distance: PositiveFloat | None = None
    detector_distance: NonNegativeFloat | None = None
    photons: Annotated[float, Field(gt=0, le=1e12)] | None = None
    attenuation: PositiveFloat | None = None
    pattern: Literal["radial", "spiral"] | None = None
    shots: Annotated[int, Field(ge=1, le=100_000)] | None = None


class ImportSettings(Record):
    """The settings of `injflow import`. None leaves the choice to the file's content."""

    kind: Literal["mri", "ct", "matrix"] | None = None
    size: PositiveInt | None = None
    accelerate: Annotated[float, Field(ge=1)] | None = None
    noise_std: NonNegativeFloat | None = None
    gain: PositiveFloat | None = None
    variable: str | None = None
    axes: list[str] | None = None
    slices: list[str] | None = None
    seed: Seed = 0
    trim: bool | None = None
    centre: float | None = None
    image_shape: Annotated[list[PositiveInt], Field(min_length=2, max_length=3)] | None = None
    order: Literal["row", "column"] | None = None
    angles: Annotated[str, Field(min_length=1)] | None = None
    """A range, such as 0:180, or a file's name."""
    angle_unit: Literal["degrees", "radians"] | None = None
    photons: PositiveFloat | None = None
    mask: str | None = None
    trajectory: str | None = None
    coil_maps: str | None = None
    noise_covariance: str | None = None
    roll: list[_Axis] | None = None
    hybrid: list[_Axis] | None = None
    anonymous: bool | None = None
    """Identifiers are left out unless this is False."""
    _arrays: dict[str, NamedArray] = PrivateAttr(default_factory=dict)

    def with_arrays(self, arrays: dict[str, NamedArray]) -> Self:
        """With these arrays in place of files, by their roles."""
        other = self.model_copy(update={role: array.name for role, array in arrays.items()})
        other._arrays = self._arrays | arrays
        return other

    @property
    def arc(self) -> tuple[float, float] | None:
        """The start and the end of `angles`, if that is a range."""
        match = _ARC.fullmatch(self.angles or "")
        return (float(match[1]), float(match[2])) if match else None

    @property
    def named_files(self) -> dict[str, str]:
        """The settings that are files' names."""
        roles = _FILES if self.arc else INPUT_ROLES
        return {role: name for role in roles if (name := getattr(self, role)) and role not in self._arrays}

    @property
    def inputs(self) -> dict[str, Input]:
        """The files and arrays that the settings name, by their roles."""
        return {**dict(zip(self.named_files, self.files, strict=True)), **self._arrays}

    @property
    def files(self) -> list[Path]:
        """Those that the settings name."""
        return [bart_name(Path(name)) for name in self.named_files.values()]

    def within(self, folder: Path) -> Self:
        """With the files' names taken from that folder, as those in a settings file are."""
        return self.model_copy(update={role: str(folder / name) for role, name in self.named_files.items()})

    @field_validator("axes")
    @classmethod
    def _name_axes(cls, items: list[str] | None) -> list[str] | None:
        words = [word.lower().removesuffix("s") for word in _words(items)]
        return [_AXIS_NAMES.get(word, word) for word in words] or None

    @field_validator("roll", "hybrid", mode="before")
    @classmethod
    def _split_axes(cls, items: object) -> object:
        return [word.removesuffix("s") for word in _words(list(map(str, items)))] if isinstance(items, list) else items

    @field_validator("angles")
    @classmethod
    def _check_arc(cls, angles: str | None) -> str | None:
        if (match := _ARC.fullmatch(angles or "")) and float(match[1]) == float(match[2]):
            raise ValueError("the range must end at another angle than it starts at")
        return angles

    @field_validator("slices")
    @classmethod
    def _check_slices(cls, items: list[str] | None) -> list[str] | None:
        return [python_range(word) for word in _words(items)] or None


def bart_name(path: Path) -> Path:
    """The path, with `.cfl` added if only that exists: BART's commands leave the extension out."""
    return Path(f"{path}.cfl") if not path.exists() and Path(f"{path}.cfl").exists() else path


def _words(items: list[str] | None) -> list[str]:
    """Lists may be typed with commas or with spaces."""
    return " ".join(items or ()).replace(",", " ").split()
