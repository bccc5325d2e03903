"""Where the work runs."""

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
