"""The description of a prior's networks: what a TOML file says, and a prior file stores as JSON."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

LARGE_PIXELS = 2048
"""Images with more values than this get other networks, since dense couplings overfit there, and a cheaper form of
inference. It is a round number between 32×32 and 64×64."""

Sizes = list[PositiveInt]
ShapeSpec = Annotated[Sizes, Field(min_length=1, max_length=3)]


class Record(BaseModel):
    """Settings that cannot change, and refuse a name that they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _Shaped(Record):
    shape: ShapeSpec | None = None
    """The layer's output. By default, the image's own shape."""


class _Repeated(Record):
    hidden: Sizes = [256]
    repeat: PositiveInt = 1


class _Folding(Record):
    extra_rows: NonNegativeInt = 0
    bias: bool = False


class ZeroPadSpec(_Shaped):
    kind: Literal["zero_pad"] = "zero_pad"


class LinearSpec(_Shaped):
    kind: Literal["linear"] = "linear"
    learn: bool = False


class Conv1x1Spec(Record):
    kind: Literal["conv1x1"] = "conv1x1"
    channels: PositiveInt


class ReluSpec(_Folding):
    kind: Literal["relu"] = "relu"


class ConvReluSpec(_Folding):
    kind: Literal["conv_relu"] = "conv_relu"
    kernel: PositiveInt = 1


class ReluNetworkSpec(_Shaped):
    kind: Literal["relu_network"] = "relu_network"
    depth: Annotated[int, Field(ge=1, le=16)] = 1


class CouplingSpec(_Repeated):
    kind: Literal["coupling"] = "coupling"
    transform: Literal["affine", "spline"] = "affine"


class ConvCouplingSpec(_Repeated):
    kind: Literal["conv_coupling"] = "conv_coupling"
    transform: Literal["affine", "spline"] = "affine"
    hidden: Sizes = [32]


class AutoregressiveSpec(_Repeated):
    kind: Literal["autoregressive"] = "autoregressive"
    transform: Literal["affine", "spline", "sigmoidal"] = "affine"
    passes: PositiveInt | None = None


class ActNormSpec(Record):
    kind: Literal["actnorm"] = "actnorm"


class MixSpec(Record):
    kind: Literal["mix"] = "mix"


class RotationSpec(Record):
    kind: Literal["rotation"] = "rotation"
    rank: PositiveInt


class SqueezeSpec(Record):
    kind: Literal["squeeze"] = "squeeze"


class ReshapeSpec(_Shaped):
    kind: Literal["reshape"] = "reshape"


_Expansive = ZeroPadSpec | LinearSpec | Conv1x1Spec | ReluSpec | ConvReluSpec | ReluNetworkSpec
_Flow = CouplingSpec | ConvCouplingSpec | AutoregressiveSpec
_Plain = ActNormSpec | MixSpec | RotationSpec | SqueezeSpec | ReshapeSpec
LayerSpec = Annotated[_Expansive | _Flow | _Plain, Field(discriminator="kind")]


class UnrolledSpec(Record):
    """An unrolled network of `stages` stages, each a small U-Net of `width` channels and a data-consistency step."""

    stages: Annotated[int, Field(ge=1, le=32)] = 4
    width: Annotated[int, Field(ge=2, le=512)] = 32


class Architecture(Record):
    """A stack of Eq. 1, from the latent to the image: `density` is T0 and `manifold` is G."""

    latent_dim: PositiveInt
    density: list[LayerSpec]
    manifold: list[LayerSpec]
    encoder: Sizes | None = None
    """Hidden sizes of a separate encoder, which then stands in for G's pseudo-inverse."""
    residual_width: PositiveInt = 16
    refiner: UnrolledSpec | None = None
    """A network that corrects the posterior's mean, for any operator."""


Width = Annotated[int, Field(ge=2, le=1024)]
Widths = Annotated[list[Width], Field(min_length=3, max_length=3)]


class Constants(Record):
    """What a prior's networks were trained with, and so hold for. The defaults are round numbers, not tuned."""

    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.5
    first_level: PositiveFloat = 0.15
    """The error that the soft projection is told to expect at first, as a share of the image's peak."""
    decay: Annotated[float, Field(gt=0, lt=1)] = 0.72
    """Of that error, per step."""
    most_noise: PositiveFloat = 0.2
    """As a share of the peak: about the most that the networks have seen. A noisier scan is scaled down to it."""
    wavelet: Literal["symlet", "haar"] = "symlet"
    """The basis of the spread's scales. With `haar`, they are those of the soft projection's learned transform."""
    solver_steps: Annotated[int, Field(ge=1, le=100)] = 8
    """Conjugate-gradient steps for a draw."""


class Corrections(Record):
    """What a prior of format 3 was used with, in place of training on CT and other trajectories. See `corrections`."""

    view_factor: PositiveFloat
    least_noise: PositiveFloat
    most_noise: PositiveFloat
    pixels_per_sparse_view: PositiveFloat
    density_power: PositiveFloat
    share_factor: PositiveFloat
    scale_factor: PositiveFloat
    scale_spread: PositiveFloat
    least_band_factor: PositiveFloat
    shift_blur: PositiveFloat


class GridArchitecture(Record):
    """The prior of any size. A network's widths are its channels at each level of its wavelet transform."""

    kind: Literal["grid"] = "grid"
    widths: Widths = [48, 80, 112]
    """Of the soft projection's network. As wide as a CPU can train in two hours; not compared with wider ones."""
    spread_widths: Widths = [32, 32, 48]
    flow_widths: Annotated[list[Width], Field(min_length=2, max_length=8)] = [32, 16, 16, 16]
    """Of the flow's couplings at each of its levels, from the finest. Every draw passes through all but the first."""
    former_fingerprints: dict[str, str] = {}
    """For weights that were read from an earlier format: their digest now, and the one that they had there."""
    replaces: list[str] = []
    """For the built-in prior: the fingerprints of those that earlier releases shipped."""
    couplings: bool = True
    constants: Constants = Constants()
    corrections: Corrections | None = None
    any_pose: bool = False
    """Whether it was trained on images turned every way, so that a reconstruction may turn them too."""
    real_images: bool = False
    """Whether it has known real images alone. deepinv's MRI operators are then taken to measure a real image."""
