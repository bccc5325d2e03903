"""Injective-flow priors for Bayesian inverse problems in imaging.

The names in `__all__` are the public interface. They are imported on first use, so that the command line
starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["InputError", "Prior", "Result", "load_prior", "reconstruct", "save_prior", "train"]

if TYPE_CHECKING:
    from injflow.api import InputError, Prior, Result, load_prior, reconstruct, save_prior, train


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("injflow.api"), name)
    raise AttributeError(f"module 'injflow' has no attribute '{name}'")
