"""From a result file to a picture."""

import logging
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from injflow.errors import FileError, about
from injflow.plots import draw_result
from injflow.storage.atomic import check_output, replacing
from injflow.storage.result import read_result

log = logging.getLogger(__name__)

_FORMATS = (".png", ".pdf")


def export(result: Path, out: Path, images: Sequence[int] | None = None) -> None:
    check_output(out, [result])
    if out.suffix.lower() not in _FORMATS:
        raise FileError(f"{out}: export writes {' and '.join(_FORMATS)} files. End the name with one of those.")
    with about(result):
        figure = draw_result(read_result(result), images)
    save_figure(figure, out)


def save_figure(figure: Figure, out: Path) -> None:
    with replacing(out) as temporary:
        figure.savefig(temporary, format=out.suffix[1:].lower(), dpi=100)
    log.info("Wrote %s.", out)
