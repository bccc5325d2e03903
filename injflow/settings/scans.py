"""Settings for making measurement files."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from injflow.architecture import Record
from injflow.settings.base import Fraction, Seed


class SimulateSettings(Record):
    operator: Literal["matrix", "mask", "mri", "ct"]
    noise_std: NonNegativeFloat | None = None
    seed: Seed = 0
    size: PositiveInt | None = None
    count: PositiveInt | None = None
    fraction: Fraction | None = None
    hole: PositiveInt | None = None
    accelerate: Annotated[float, Field(ge=1)] | None = None
    angles: PositiveInt | None = None
