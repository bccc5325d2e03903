"""A prior for images of any size, real or complex."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from injflow.core.architecture import GridArchitecture
from injflow.core.arrays import Shape
from injflow.core.batching import batch_size
from injflow.core.graphs import Replay, ReplayWithGradients, records
from injflow.kernels.int8 import has_int8
from injflow.kernels.library import lanes, takes
from injflow.model.base import BasePrior
from injflow.model.flow import InjectiveFlow
from injflow.model.grid.density import ImageDensity
from injflow.model.grid.frame import Pose, channels, complex_image, smooth_phase
from injflow.model.grid.network import LevelNetwork
from injflow.model.grid.ridge import Ridge
from injflow.model.grid.transform import Transform
from injflow.model.precision import has_bfloat16

_GATE_BIAS = 3.0
"""Added to a gate's logit, so that an untrained gate keeps 95% of a detail."""
_TYPICAL_ERROR = 0.02
"""Of a reconstruction whose peak is 1. The spread network's inputs and outputs are in units of it."""
_WIDEST_LOG_SCALE = 5.0
"""Bounds a scale to between 1e-4 and 3 times the image's peak."""
_MOST_SHARE = 3.0
"""Bounds κ, which starts at an eighth of this."""


class GridPrior(BasePrior):
    """An injective flow with its density, a gated denoiser in a learned wavelet basis, and that denoiser's spread.

        x = F(z) + r               `density`, which gives log p(x)
        x ↔ (d1, d2, d3, c)        `transform`, a linear bijection
        d ~ N(b, s²)               b from `soft_project`, and s from `scales`

    Images reach the networks as complex (B, H, W), scaled so that their peak is near 1. `image_shape` and `scale`
    are the size and the peak of a typical training image. Only `flow` uses them, and other sizes work as well.
    """

    kind = "grid"
    scale: Tensor
    _replay: Replay | ReplayWithGradients | None = None

    def __init__(self, architecture: GridArchitecture, image_shape: Shape) -> None:
        super().__init__()
        self.architecture = architecture
        self.image_shape = tuple(image_shape)
        self.transform = Transform(architecture.couplings)
        self.density = ImageDensity(architecture.flow_widths)
        self.gates = LevelNetwork(architecture.widths)
        self.ridge = Ridge()
        self.spread = LevelNetwork(architecture.spread_widths)
        self.register_buffer("scale", torch.ones(()))
        self.report: dict[str, Any] = {}

    @property
    def device(self) -> torch.device:
        return self.scale.device

    @property
    def flow(self) -> InjectiveFlow:
        """F, for images of `image_shape`."""
        return self.flow_for(self.image_shape)

    def flow_for(self, shape: Shape, scale: Tensor | None = None) -> InjectiveFlow:
        """F, as Eq. 1's stack for images of `shape` (C, H, W) and of peak `scale`. It shares this prior's weights."""
        flow = self.density.flow(shape).to(self.scale)
        flow.scale.copy_(self.scale if scale is None else scale)
        return flow

    def for_inference(self) -> "GridPrior":
        """A quicker prior that cannot be trained.

        Its gates are in 8-bit integers or bfloat16 where the hardware has that, and on CUDA their pass is one graph.
        """
        other = copy.copy(self)
        other._replay = Replay()
        if takes(self.scale) and has_int8():
            other._modules = self._modules | {"gates": self.gates.in_int8()}
        elif self.scale.dtype == torch.float32 and has_bfloat16(self.device.type):
            other._modules = self._modules | {"gates": copy.deepcopy(self.gates).bfloat16()}
        elif takes(self.scale) and lanes():
            other._modules = self._modules | {"gates": self.gates.by_winograd(), "spread": self.spread.by_winograd()}
        return other

    def for_training(self) -> "GridPrior":
        """A prior with the same weights, whose soft projection takes one graph each way on CUDA."""
        if not records(self.device):
            return self
        cleaning, twin = nn.ModuleList([self.transform, self.gates]), copy.copy(self)
        shared = {id(weight): nn.Parameter(weight.detach()) for weight in cleaning.parameters()}
        transform, gates = twins = copy.deepcopy(cleaning, shared)
        twin._modules = self._modules | {"transform": transform, "gates": gates}
        twin._replay = ReplayWithGradients(cleaning.parameters(), twins.parameters())
        return twin

    def soft_project(
        self, image: Tensor, hints: Sequence[Tensor], level: Tensor, noise: Tensor, real: bool, pose: Pose
    ) -> Tensor:
        """The gated denoiser: d ← g·d + b, with gates g between 0 and 1.

        `hints` are two images of its shape: the data-consistency step that led to `image`, and the move before that.
        `level` (B,) is the size of the error to expect, and `noise` (B,) that of the scan's noise.
        """
        phase = image.new_ones(()) if real else smooth_phase(image)
        posed = pose.apply(torch.stack([image, *hints]) * phase.conj())
        inputs = *map(channels, posed), level[:, None, None, None], noise[:, None, None, None]
        if self._replay is None:
            x = self._gated(*inputs)
        else:
            size = batch_size(image.shape[1:], image.device) if image.is_cpu else len(image)
            blocks = zip(*(tensor.split(size) for tensor in inputs), strict=True)
            x = torch.cat([self._replay(self._gated, *block) for block in blocks])
        cleaned = pose.undo(complex_image(x), image.shape[1:])
        return cleaned.real.to(image.dtype) if real else cleaned * phase

    def _gated(self, x: Tensor, correction: Tensor, move: Tensor, level: Tensor, noise: Tensor) -> Tensor:
        pyramid = self.transform.pyramid(x)
        return self.cleaned(x, pyramid, self.gates(pyramid, [correction, move], level, noise), level)

    def cleaned(
        self, x: Tensor, pyramid: Sequence[tuple[Tensor, Tensor]], outputs: Sequence[Tensor], level: Tensor
    ) -> Tensor:
        """Gate and shift the `pyramid` of an image by the network's `outputs`, and synthesise it: (B, 2, H, W)."""
        coarse = pyramid[-1][0]
        for lifting, (_, details), output in reversed(list(zip(self.transform, pyramid, outputs, strict=True))):
            # Some of the channels alone would not be contiguous, which is slower than taking them all.
            shifts, gates = level * output, (output + _GATE_BIAS).sigmoid_()[:, 8:14]
            coarse = lifting.synthesise(coarse + shifts[:, :2], shifts[:, 2:8].addcmul(details, gates))
        return coarse

    def scales(self, image: Tensor, hints: Sequence[Tensor], noise: Tensor) -> tuple[list[Tensor], Tensor]:
        """The standard deviation s of each band [d1, d2, d3, c] about a finished estimate, with no phase on it.

        `hints` are the part of the estimate that the measurements do not fix, and how much the last steps differed.
        With s comes κ (B, H, W): by what share of itself that inferred part may be too weak or too strong.
        """
        x, *hint_channels = map(channels, Pose().apply(torch.stack([image, *hints])))
        noise = noise[:, None, None, None]
        pyramid = self.transform.pyramid(x)
        level = (noise.square() + _TYPICAL_ERROR**2).sqrt()
        outputs = self.spread(pyramid, hint_channels, level, noise)
        log_scales = [*(output[:, 2:8] for output in outputs), outputs[-1][:, :2]]
        bounded = (_WIDEST_LOG_SCALE * torch.tanh(log / _WIDEST_LOG_SCALE) for log in log_scales)
        scales = [_TYPICAL_ERROR * log.exp() for log in bounded]
        share = interpolate(_MOST_SHARE * torch.sigmoid(outputs[1][:, :1] - 2), scale_factor=4, mode="bilinear")
        return scales, share[:, 0, : image.shape[1], : image.shape[2]]
