"""The writer for each ending of a file's name. A new format is one file here and one entry in `ARRAYS`."""

from collections.abc import Callable
from importlib import import_module
from typing import IO, Any

from injflow.io.exporters.selection import Selection


def _writer(module: str, name: str = "write", **options: Any) -> Callable[..., Any]:
    """That function of an exporter, which is imported, with its library, only if it is called."""
    return lambda *given: getattr(import_module(f"{__package__}.{module}"), name)(*given, **options)


PICTURES = {".png": _writer("pictures", "write_png"), ".pdf": _writer("pictures", "write_pdf")}
ARRAYS: dict[str, Callable[[Selection, IO[bytes]], None]] = {
    ".nii.gz": _writer("nifti", compressed=True),
    ".nii": _writer("nifti", compressed=False),
    ".tif": _writer("tiff"),
    ".tiff": _writer("tiff"),
    ".npz": _writer("npz"),
}
PHASE_APART = (".nii.gz", ".nii", ".tif", ".tiff")
"""These hold one array, of four maps. A complex image's phase goes into a second file, NAME_phase."""
