"""What stands in for a file when a scan is read from Python, so that nothing of it is written to disk."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, eq=False)
class NamedArray:
    """An input that is read as its `.npy` file would be. Messages and the provenance call it `name`."""

    name: str
    values: "np.ndarray"

    def __str__(self) -> str:
        return self.name


class MemoryFile(io.BytesIO):
    """An HDF5 file that is written and read in memory. Messages call it `name`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def __str__(self) -> str:
        return str(self.name)


Input = Path | NamedArray
Stored = Path | MemoryFile
