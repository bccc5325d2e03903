"""Every setting and its default. Importing this does not import torch."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from injflow.architecture import Architecture, Record
from injflow.errors import InputError, about, reading

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Fraction = Annotated[float, Field(gt=0, le=1)]
R = TypeVar("R", bound=Record)

DEMO_MINUTES = 0.75


class Steps(Record):
    """Step counts in place of a time budget. `manifold` is for each block."""

    manifold: NonNegativeInt
    density: NonNegativeInt
    residual: NonNegativeInt


class TrainSettings(Record):
    minutes: PositiveFloat = 10.0
    steps: Steps | None = None
    seed: Seed = 0
    size: PositiveInt | None = None
    arch: Literal["default", "mflow", "meflow", "trumpet", "relu"] = "default"
    order: Literal["reverse", "joint"] = "reverse"
    latent_dim: PositiveInt | None = None
    architecture: Architecture | None = None
    validation_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    keep_training_codes: bool = True

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if self.architecture is not None and (self.latent_dim is not None or self.arch != "default"):
            raise ValueError("give either an architecture, or arch and latent_dim")
        return self


class ReconstructSettings(Record):
    method: Literal["full", "range", "projection", "csgm", "dpi"] = "full"
    level: Annotated[float, Field(gt=0, lt=1)] = 0.9
    seed: Seed = 0
    draws: Annotated[int, Field(ge=2, le=4096)] = 64
    projection_steps: NonNegativeInt = 100
    rounds: PositiveInt = 6
    svi_steps: PositiveInt = 40
    solver_steps: PositiveInt = 1000
    csgm_steps: PositiveInt = 100
    dpi_steps: Annotated[int, Field(ge=10)] = 600


class EvaluateSettings(Record):
    seed: Seed = 0
    size: PositiveInt | None = None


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


def checked(kind: type[R], values: dict[str, Any]) -> R:
    """Settings from plain values, with the first fault as an `InputError`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
        if fault["type"] == "extra_forbidden":
            raise InputError(f"there is no setting called {place}.") from None
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"setting {place}: {cause}." if place else f"{cause}.") from None


def load_settings(kind: type[R], path: Path | None, overrides: dict[str, Any]) -> R:
    """The defaults, then a TOML file, then every override that is not None."""
    values: dict[str, Any] = {}
    if path is not None:
        with about(path), reading("TOML"):
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            checked(kind, values)
    given = {name: value for name, value in overrides.items() if value is not None}
    if "minutes" in given:
        values.pop("steps", None)
    if "arch" in given:
        values.pop("architecture", None)
    return checked(kind, values | given)
