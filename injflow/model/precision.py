"""Mixed precision, for training's convolutions."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor


def mixed_precision(like: Tensor) -> AbstractContextManager[object]:
    """bfloat16 while gradients are being taken, where the hardware has it."""
    if torch.is_grad_enabled() and like.dtype == torch.float32 and has_bfloat16(like.device.type):
        return torch.autocast(like.device.type, torch.bfloat16)
    return nullcontext()


@cache
def has_bfloat16(device_type: str) -> bool:
    """Whether that kind of device computes in bfloat16 itself, and does not merely emulate it."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
