"""bfloat16 for the networks of a prior of one size."""

import math
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from injflow.core.architecture import LARGE_PIXELS
from injflow.model.precision import has_bfloat16, mixed_precision


def network_precision(images: Tensor) -> AbstractContextManager[object]:
    """As in training, and for large images (B, C, H, W) at inference too. At 64×64 that changes PSNR by 0.001 dB.

    A small image's fit takes differences of the residual network's outputs, which need full precision.
    """
    large, device = math.prod(images.shape[1:]) > LARGE_PIXELS, images.device.type
    if large and images.dtype == torch.float32 and has_bfloat16(device):
        return torch.autocast(device, torch.bfloat16)
    return mixed_precision(images)
