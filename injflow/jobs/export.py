"""From a result file to a picture, or to a file that other programs open."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from matplotlib.figure import Figure

from injflow.core.errors import FileError, about
from injflow.io.exporters import pictures
from injflow.io.exporters.formats import ARRAYS, PICTURES
from injflow.io.exporters.selection import Selection, checked_shape, select
from injflow.io.storage.atomic import check_output, replacing

log = logging.getLogger(__name__)


def export(result: Path, out: Path, images: Sequence[int] | None = None) -> None:
    """The end of `out`'s name chooses the format. Without `images`, a picture has the first ones and an array all."""
    check_output(out, [result])
    endings = [*PICTURES, *ARRAYS]
    ending = next(filter(out.name.lower().endswith, endings), None)
    if ending is None:
        raise FileError(f"{out}: export writes {', '.join(endings)} files. End the name with one of those.")
    if ending in ARRAYS:
        _export_arrays(result, out, images, ARRAYS[ending])
        return
    shape = checked_shape(result)
    with about(result), replacing(out) as temporary, temporary.open("wb") as file:
        drawn = PICTURES[ending](result, shape, images, file)
    rest = " Choose others with --images." if images is None and drawn < shape[0] else ""
    log.info("Wrote %s: %d of %d images.%s", out, drawn, shape[0], rest)


def save_figure(figure: Figure, out: Path) -> None:
    """Write a figure atomically, in the format of `out`'s ending."""
    with replacing(out) as temporary:
        figure.savefig(temporary, format=out.suffix[1:].lower(), dpi=pictures.DPI)
    log.info("Wrote %s.", out)


def _export_arrays(
    result: Path, out: Path, images: Sequence[int] | None, write: Callable[[Selection, IO[bytes]], None]
) -> None:
    with select(result, images) as chosen, replacing(out) as temporary, temporary.open("wb") as file:
        write(chosen, file)
    count, facts, flags = len(chosen.rows), chosen.facts, chosen.per_image
    # A viewer shows the maps without the flags, so this may be the last time that anyone sees them.
    if failed := int((flags["converged"] == 0).sum()):
        log.warning("%s: the fit did not converge for %d of the %d images.", result, failed, count)
    if "out_of_distribution" in flags and (unlike := int(flags["out_of_distribution"].sum())):
        log.warning("%s: %d of the %d images are unlike the prior's training images.", result, unlike, count)
    state = "calibrated" if facts["calibrated"] else "not calibrated"
    meaning = f"{100 * facts['level']:g}% intervals, {state}"
    if facts["point_estimate"]:
        meaning = "a point estimate, so std is 0 and the interval has no width"
    log.info("Wrote %s: mean, std, lower and upper of %d image%s (%s).", out, count, "s" * (count > 1), meaning)
