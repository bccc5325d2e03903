"""The description of a prior's networks: what a TOML file says, and a prior file stores as JSON."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt


class Record(BaseModel):
    """Settings that cannot change, and refuse a name that they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class LinearSpec(Record):
    kind: Literal["linear"] = "linear"
    shape: list[PositiveInt] | None = None


class ActNormSpec(Record):
    kind: Literal["actnorm"] = "actnorm"


class CouplingSpec(Record):
    kind: Literal["coupling"] = "coupling"
    hidden: list[PositiveInt] = [256]
    repeat: PositiveInt = 1


class AutoregressiveSpec(Record):
    kind: Literal["autoregressive"] = "autoregressive"
    hidden: list[PositiveInt] = [256]
    passes: PositiveInt | None = None
    repeat: PositiveInt = 1


LayerSpec = Annotated[LinearSpec | ActNormSpec | CouplingSpec | AutoregressiveSpec, Field(discriminator="kind")]


class Architecture(Record):
    """A stack of Eq. 1, from the latent to the image: `density` is T0 and `manifold` is G."""

    latent_dim: PositiveInt
    density: list[LayerSpec]
    manifold: list[LayerSpec]
    residual_width: PositiveInt = 16
