"""Clean images from a user's file or folder.

Reading takes two passes. The first reads headers, so that sizes are known and checked before any memory is taken.
The second reads a few images at a time, so that a set need not fit in memory.
"""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from injflow.core.errors import about
from injflow.io.readers.assembly import ImageSet, assemble
from injflow.io.readers.damage import withheld_log
from injflow.io.readers.source import Source, printable
from injflow.io.readers.summary import summarise
from injflow.io.readers.survey import Skipped, survey

__all__ = ["ImageSet", "describe_images", "read_images"]

log = logging.getLogger(__name__)

_FILES_NAMED = 8


def read_images(path: Path, size: int | None = None, variable: str | None = None, mixed: bool = False) -> ImageSet:
    """Read every image in a file or folder, resampled so that the longer side has `size` pixels.

    `variable` names the array in a file that holds several. Formats are told apart by content, and not by name.
    Images of several sizes are refused unless `size` is given, or `mixed` allows them.
    """
    with _surveyed(path, variable) as (sources, _):
        found = assemble(sources, size, mixed)
    if found.names is not None:
        subjects = 1 if found.subjects is None else len(set(found.subjects.tolist()))
        among = f", of {subjects:,} subjects" if subjects > 1 else ""
        log.info("Read %s image%s from %s%s.", f"{len(found.images):,}", "s" * (len(found.images) > 1), path, among)
    return found


def describe_images(path: Path, variable: str | None = None) -> dict[str, Any]:
    """The number, sizes and range of what `read_images` would read, and each file that it would skip."""
    with _surveyed(path, variable) as (sources, skipped):
        passed_over = {printable(file.relative_to(path).as_posix()): reason for file, reason in skipped}
        return summarise(sources) | ({"skipped": passed_over} if skipped else {})


@contextmanager
def _surveyed(path: Path, variable: str | None) -> Iterator[tuple[list[Source], Skipped]]:
    """What was skipped and assumed is told at the end, since some of it is found only in the pixels."""
    # The libraries' remarks on a file's tags are of no use here, and pydicom's can quote a patient's name.
    with about(path), warnings.catch_warnings(), withheld_log("pydicom", "nibabel.global", "imagecodecs"):
        warnings.simplefilter("ignore")
        sources, skipped = survey(path, variable)
        yield sources, skipped
    notes = [(file, f"skipped, because {reason}") for file, reason in skipped]
    _report(path, notes + [(source.path, note) for source in sources for note in sorted(source.notes)])


def _report(root: Path, notes: Iterable[tuple[Path, str]]) -> None:
    """One warning for each kind of note, however many files it concerns."""
    concerned = defaultdict(list)
    for file, note in notes:
        concerned[note].append(file)
    for note, files in concerned.items():
        names = ", ".join(str(file if file == root else file.relative_to(root)) for file in files[:_FILES_NAMED])
        more = f" and {len(files) - _FILES_NAMED:,} more" if len(files) > _FILES_NAMED else ""
        log.warning("%s", printable(f"{names}{more}: {note}"))
