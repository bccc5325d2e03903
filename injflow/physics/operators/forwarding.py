"""Names that a specification's module offers on behalf of its physics, whose import takes seconds."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def forwarded(module: str, sibling: str, *names: str) -> Callable[[str], Any]:
    """A `__getattr__` for `module`, which imports `sibling` when one of its `names` is first asked for."""

    def attribute(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        return getattr(import_module(f"{__package__}.{sibling}"), name)

    return attribute
