"""The writer for each ending of a file's name. A new format is one file here and one entry in `ARRAYS`."""

from collections.abc import Callable
from importlib import import_module
from typing import IO, Any

from injflow.io.exporters.selection import Selection


def _writer(module: str, **options: Any) -> Callable[..., Any]:
    """The `write` of an exporter, which is imported, with its library, only if it is called."""
    return lambda *given: import_module(f"{__package__}.{module}").write(*given, **options)


PICTURES = (".png", ".pdf")
ARRAYS: dict[str, Callable[[Selection, IO[bytes]], None]] = {
    ".nii.gz": _writer("nifti", compressed=True),
    ".nii": _writer("nifti", compressed=False),
    ".tif": _writer("tiff"),
    ".tiff": _writer("tiff"),
    ".npz": _writer("npz"),
}
PHASE_APART = (".nii.gz", ".nii", ".tif", ".tiff")
"""These hold one array, of four maps. A complex image's phase goes into a second file, NAME_phase."""
write_bart, write_dicom = _writer("bart"), _writer("dicom")
"""These write several files, and so take a path."""
