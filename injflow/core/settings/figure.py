"""Settings for drawing a result."""

from typing import Annotated, Literal, get_args

from pydantic import Field, PositiveFloat, field_validator

from injflow.core.architecture import Record
from injflow.core.ranges import python_range

Panel = Literal["truth", "naive", "projection", "mean", "lower", "upper", "std", "error", "inferred", "phase"]
PANELS: tuple[str, ...] = get_args(Panel)


class FigureSettings(Record):
    """The settings of `injflow export` for a picture. None leaves the choice to the result."""

    panels: Annotated[list[Panel], Field(min_length=1, max_length=len(PANELS))] | None = None
    window: PositiveFloat | None = None
    """The width of the grey scale, and `level` its centre."""
    level: float | None = None
    crop: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    """A range of rows and one of columns."""
    dpi: Annotated[int, Field(ge=20, le=2400)] | None = None
    pixel_size: Annotated[list[PositiveFloat], Field(min_length=1, max_length=2)] | None = None
    """In millimetres: one side, or the height and the width. It serves the other formats too."""

    @field_validator("crop")
    @classmethod
    def _check_crop(cls, words: list[str] | None) -> list[str] | None:
        if any(word.count(":") > 1 for word in words or ()):
            raise ValueError("a range of pixels takes no step")
        return words and [python_range(word) for word in words]

    @field_validator("pixel_size", mode="before")
    @classmethod
    def _as_list(cls, size: object) -> object:
        return [size] if isinstance(size, int | float) else size
