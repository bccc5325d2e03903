"""Mixed precision, for training's convolutions."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor


def mixed_precision(like: Tensor) -> AbstractContextManager[object]:
    """bfloat16 while gradients are being taken, where the hardware has it. Inference stays in full precision."""
    if torch.is_grad_enabled() and like.dtype == torch.float32 and _has_bfloat16(like.device.type):
        return torch.autocast(like.device.type, torch.bfloat16)
    return nullcontext()


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
