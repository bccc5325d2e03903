"""Settings for learning a model, and for inference with it."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from injflow.core.architecture import Architecture, Record
from injflow.core.registry import METHOD_NAMES, QUANTITY_NAMES
from injflow.core.settings.base import SEED, SIZE, VARIABLE, Seed, flag, words_of

if TYPE_CHECKING:
    MethodName = str
    QuantityName = str
else:
    MethodName = Literal[METHOD_NAMES]
    QuantityName = Literal[QUANTITY_NAMES]


class Steps(Record):
    """Step counts in place of a time budget. `manifold` is for each block. `refiner` defaults to `residual`."""

    manifold: NonNegativeInt
    density: NonNegativeInt
    residual: NonNegativeInt
    refiner: NonNegativeInt | None = None


class TrainSettings(Record):
    """The settings of `injflow train`."""

    minutes: PositiveFloat = flag(10.0, "wall-clock budget of all phases together")
    steps: Steps | None = None
    seed: Seed = SEED
    size: PositiveInt | None = SIZE
    variable: str | None = VARIABLE
    arch: Literal["default", "mflow", "meflow", "trumpet", "relu", "grid", "fixed"] = flag(
        "default", "grid serves any size; fixed and the others, one; default chooses"
    )
    order: Literal["reverse", "joint"] = flag("reverse", "train the last block first, or all together")
    latent_dim: PositiveInt | None = None
    architecture: Architecture | None = None
    validation_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    keep_training_codes: bool = False
    """Whether a fixed-size prior stores validation images and training images' codes, in place of its own samples."""
    mirror: bool | None = None
    start: str | None = flag(None, "fine-tune this prior of any size", name="from", metavar="builtin|PRIOR.h5")

    @property
    def names_grid(self) -> bool:
        """Whether these settings ask for the prior of any size."""
        return self.start is not None or self.arch == "grid"

    @property
    def names_fixed_size(self) -> bool:
        """Whether they give something that belongs to the fixed-size prior. `steps` alone does so too."""
        return self.describes_a_stack or (self.steps is not None and not self.names_grid)

    @property
    def describes_a_stack(self) -> bool:
        """Whether they give something that no prior of any size could take."""
        given = self.architecture, self.latent_dim, self.mirror
        return self.arch not in ("default", "grid") or self.order != "reverse" or given != (None, None, None)

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if self.architecture is not None and (self.latent_dim is not None or self.arch != "default"):
            raise ValueError("give either an architecture, or arch and latent_dim")
        if self.names_grid and self.describes_a_stack:
            raise ValueError(
                "the prior of any size takes no other arch, and no architecture, latent_dim, order or mirror"
            )
        return self


class ReconstructSettings(Record):
    """The settings of `injflow reconstruct`."""

    method: MethodName = flag("full", "what to estimate; see below")
    level: Annotated[float, Field(gt=0, lt=1)] = flag(0.9, "probability that an interval should hold")
    seed: Seed = SEED
    draws: Annotated[int, Field(ge=2, le=4096)] = flag(64, "posterior draws for each image")
    steps: Annotated[int, Field(ge=1, le=10_000)] = 24
    self_check: bool = flag(True, "test on held-back measurements; --no-self-check is quicker", negatable=True)
    correct: bool = flag(True, "fit and correct the instrument's faults, such as motion and rings", negatable=True)
    joint: bool = flag(True, "solve a series' echoes or frames, or a volume's planes, together", negatable=True)
    fixed: list[QuantityName] | None = flag(
        None, f"quantities of the instrument to leave as they are, of {', '.join(QUANTITY_NAMES)}", metavar="NAME"
    )
    shots: Annotated[int, Field(ge=2, le=256)] | None = flag(
        None, "mri: number of interleaved shots, between which the object may have moved"
    )
    projection_steps: NonNegativeInt = 100
    rounds: PositiveInt = 6
    svi_steps: PositiveInt = 40
    solver_steps: PositiveInt = 1000
    csgm_steps: PositiveInt = 100
    dpi_steps: Annotated[int, Field(ge=10)] = 600

    def joins_images(self, any_size: bool) -> bool:
        """Whether slabs are solved together, where the prior is one of `any_size` or is not."""
        return self.joint and self.method == "full" and any_size

    @field_validator("fixed", mode="before")
    @classmethod
    def _split_names(cls, names: object) -> object:
        items = [names] if isinstance(names, str) else names
        return (words_of(list(map(str, items))) or None) if isinstance(items, list) else items


class EvaluateSettings(Record):
    """The settings of `injflow evaluate`."""

    seed: Seed = SEED
    size: PositiveInt | None = SIZE
    variable: str | None = VARIABLE


class CalibrateSettings(ReconstructSettings):
    """The settings of the reconstructions to be calibrated, and which images to try them on."""

    size: PositiveInt | None = SIZE
    variable: str | None = VARIABLE
    count: PositiveInt = flag(500, "use at most this many of the images")


class AdaptSettings(Record):
    """The settings of `injflow adapt`."""

    minutes: PositiveFloat = flag(10.0, "wall-clock budget of training")
    steps: NonNegativeInt | None = None
    """For each of the two phases, in place of a time budget."""
    seed: Seed = SEED
    size: PositiveInt | None = SIZE
    variable: str | None = VARIABLE
    validation_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.1
