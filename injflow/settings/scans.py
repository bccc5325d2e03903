"""Settings for making measurement files."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from injflow.architecture import Record
from injflow.settings.base import Fraction, Seed


class SimulateSettings(Record):
    operator: Literal["matrix", "mask", "mri", "ct", "single_pixel", "structured"]
    noise_std: NonNegativeFloat | None = None
    seed: Seed = 0
    size: PositiveInt | None = None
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
