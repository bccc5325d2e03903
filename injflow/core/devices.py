"""Where the work runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from injflow.core.errors import InputError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where there is one, and the CPU otherwise."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"device '{name}' is not available here. Use --device auto, cpu, cuda or cuda:N.") from None
    return device


def free_memory(device: torch.device) -> int | None:
    """The bytes that this process could still use on a GPU, those in torch's own cache included. None elsewhere."""
    if device.type != "cuda":
        return None
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Full single precision on a GPU, where torch's default rounds a convolution's inputs to 10 bits.

    The flow's inverse and conjugate gradients need it. The networks that can do with less ask for bfloat16.
    """
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
