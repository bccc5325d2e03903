"""Clean images from a user's file or folder.

Reading takes two passes. The first reads headers, so that sizes are known and checked before any memory is taken.
The second reads a few images at a time, so that a set need not fit in memory.
"""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from injflow.errors import about
from injflow.readers.assembly import ImageSet, assemble
from injflow.readers.damage import withheld_log
from injflow.readers.source import printable
from injflow.readers.survey import survey

__all__ = ["ImageSet", "read_images"]

log = logging.getLogger(__name__)

_FILES_NAMED = 8


def read_images(path: Path, size: int | None = None, variable: str | None = None) -> ImageSet:
    """Read every image in a file or folder, resampled so that the longer side has `size` pixels.

    `variable` names the array in a file that holds several. Formats are told apart by content, and not by name.
    """
    # The libraries' remarks on a file's tags are of no use here, and pydicom's can quote a patient's name.
    with about(path), warnings.catch_warnings(), withheld_log("pydicom", "nibabel.global", "imagecodecs"):
        warnings.simplefilter("ignore")
        sources, skipped = survey(path, variable)
        found = assemble(sources, size)
    notes = [(file, f"skipped, because {reason}") for file, reason in skipped]
    _report(path, notes + [(source.path, note) for source in sources for note in sorted(source.notes)])
    if found.names is not None:
        subjects = 1 if found.subjects is None else len(set(found.subjects.tolist()))
        among = f", of {subjects:,} subjects" if subjects > 1 else ""
        log.info("Read %s image%s from %s%s.", f"{len(found.images):,}", "s" * (len(found.images) > 1), path, among)
    return found


def _report(root: Path, notes: Iterable[tuple[Path, str]]) -> None:
    """One warning for each kind of note, however many files it concerns."""
    concerned = defaultdict(list)
    for file, note in notes:
        concerned[note].append(file)
    for note, files in concerned.items():
        names = ", ".join(str(file if file == root else file.relative_to(root)) for file in files[:_FILES_NAMED])
        more = f" and {len(files) - _FILES_NAMED:,} more" if len(files) > _FILES_NAMED else ""
        log.warning("%s", printable(f"{names}{more}: {note}"))
