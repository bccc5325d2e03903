"""The writer for each ending of a file's name. A new format is one file here and one entry in `ARRAYS`."""

from collections.abc import Callable
from functools import partial
from typing import IO

from injflow.io.exporters import nifti, npz, pictures, tiff
from injflow.io.exporters.selection import Selection

PICTURES = {".png": pictures.write_png, ".pdf": pictures.write_pdf}
ARRAYS: dict[str, Callable[[Selection, IO[bytes]], None]] = {
    ".nii.gz": partial(nifti.write, compressed=True),
    ".nii": partial(nifti.write, compressed=False),
    ".tif": tiff.write,
    ".tiff": tiff.write,
    ".npz": npz.write,
}
PHASE_APART = (".nii.gz", ".nii", ".tif", ".tiff")
"""These hold one array, of four maps. A complex image's phase goes into a second file, NAME_phase."""
