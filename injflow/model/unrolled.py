"""A network that corrects an estimate in stages, each followed by a step towards the data."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, pixel_shuffle, pixel_unshuffle, relu

from injflow.core.architecture import UnrolledSpec
from injflow.core.arrays import Shape
from injflow.layers.coupling import zeroed
from injflow.model.half import network_precision

_POSITION_GRID = 32
"""The largest side of the learned map of positions, as in the residual model."""
_MEMORY = 0.7
"""The share of a stage's features that the next one starts from. Below 1, old features fade. A round number, with no
recorded tuning."""


def position_map(image_shape: Shape, width: int) -> nn.Parameter:
    """Learned features for each place in the image, since scans of one anatomy are roughly aligned."""
    return nn.Parameter(torch.zeros(1, width, *(min(2 * -(-side // 4), _POSITION_GRID) for side in image_shape[1:])))


class Stage(nn.Module):
    """A two-level U-Net at half and a quarter of the resolution, where a CPU's convolutions are most efficient."""

    def __init__(self, inputs: int, outputs: int, width: int, head_size: int = 3) -> None:
        super().__init__()
        wide = 3 * width // 2
        self.stem = nn.Conv2d(4 * inputs, width, 3, padding=1)
        self.down, self.up = nn.Conv2d(width, wide, 2, 2), nn.ConvTranspose2d(wide, width, 2, 2)
        self.fine = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.coarse = nn.ModuleList(nn.Conv2d(wide, wide, 3, padding=1) for _ in range(2))
        self.head = zeroed(nn.Conv2d(width, 4 * outputs, head_size, padding=head_size // 2))

    def kernels(self) -> list[nn.Parameter]:
        """The hidden layers' weights."""
        hidden = (self.down, self.up, self.fine, self.coarse)
        return [weight for part in hidden for weight in part.parameters() if weight.ndim == 4]

    def forward(self, maps: list[Tensor], fine: Tensor, coarse: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Maps at full resolution, and the features at both levels for the next stage to go on from."""
        height, width = maps[0].shape[-2:]
        packed = pixel_unshuffle(pad(torch.cat(maps, 1), (0, -width % 4, 0, -height % 4)), 2)
        if fine.shape[-2:] != packed.shape[-2:]:
            fine = interpolate(fine, packed.shape[-2:], mode="bilinear")
        with network_precision(maps[0]):
            features = self.stem(packed.contiguous(memory_format=torch.channels_last))
            fine = features + fine.to(features.dtype)
            fine = fine + self.fine[0](relu(fine))
            deep = self.down(fine) if coarse is None else self.down(fine).add(coarse, alpha=_MEMORY)
            for convolution in self.coarse:
                deep = deep + convolution(relu(deep))
            fine = fine + self.up(relu(deep))
            fine = fine + self.fine[1](relu(fine))
            output = self.head(relu(fine))
        output = pixel_shuffle(output.contiguous().to(packed.dtype), 2)[..., :height, :width]
        return output.contiguous(), _MEMORY * fine, deep


class UnrolledNetwork(nn.Module):
    """All images are standardised, (B, C, H, W). Untrained, it only moves its start a little towards the data."""

    def __init__(self, image_shape: Shape, spec: UnrolledSpec) -> None:
        super().__init__()
        channels = image_shape[0]
        self.position = position_map(image_shape, spec.width)
        self.stages = nn.ModuleList(Stage(4 * channels, 2 * channels, spec.width) for _ in range(spec.stages))
        self.log_ridges = nn.Parameter(torch.linspace(3, 4, spec.stages))
        self.to(memory_format=torch.channels_last)

    def kernels(self) -> list[nn.Parameter]:
        """The hidden layers' weights, which Muon fits."""
        return [kernel for stage in self.modules() if isinstance(stage, Stage) for kernel in stage.kernels()]

    @torch.no_grad()
    def start_from(self, other: "UnrolledNetwork") -> None:
        """Take over a network that is as wide and no deeper. Further stages begin as its last step to the data."""
        depth = len(other.stages)
        self.stages[:depth].load_state_dict(other.stages.state_dict())
        self.position.copy_(other.position)
        self.log_ridges.fill_(other.log_ridges[-1])[:depth] = other.log_ridges

    def forward(
        self, image: Tensor, centre: Tensor, scale: Tensor, data_consistency: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Correct `image`, the posterior mean under a Gaussian with that `centre` and those innovation scales.

        `data_consistency(x, ridge)` gives the step s that minimises ‖y − A(x + s)‖²/σ² + ridge·‖s‖².
        """
        fine, coarse = self.position, None
        context, step = [2 * (image - centre), scale.log() + 2.5], torch.zeros_like(image)
        for stage, ridge in zip(self.stages, self.log_ridges.exp(), strict=True):
            output, fine, coarse = stage([image, 8 * step, *context], fine, coarse)
            shift, step_weight = output.chunk(2, 1)
            image = image + 0.2 * shift + step_weight * step
            step = data_consistency(image, ridge)
            image = image + step
        return image
