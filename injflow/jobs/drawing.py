"""Pictures, written to files. Importing this loads matplotlib, which `export` needs for no other format."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from matplotlib.figure import Figure

from injflow.core.errors import about
from injflow.core.settings.figure import FigureSettings
from injflow.io.exporters import pictures
from injflow.io.exporters.pictures import Images
from injflow.io.exporters.scan_page import draw_scans
from injflow.io.storage.atomic import replacing
from injflow.io.storage.measurement import load_measurements, measurement_layout

log = logging.getLogger(__name__)


def save_figure(figure: Figure, out: Path) -> None:
    """Write a figure atomically, in the format of `out`'s ending."""
    with _drawn_into(out) as file:
        figure.savefig(file, format=out.suffix[1:].lower(), dpi=pictures.DPI)
    log.info("Wrote %s.", out)


def draw_result(path: Path, shape: tuple[int, ...], out: Path, images: Images, settings: FigureSettings) -> int:
    """Draw a result of that `shape` (B, C, H, W), and return how many of its images were drawn."""
    write = pictures.write_pdf if out.name.lower().endswith(".pdf") else pictures.write_png
    with about(path), _drawn_into(out) as file:
        return write(path, shape, images, settings, file)


def draw_measurements(path: Path, out: Path, images: Images, dpi: int | None) -> tuple[int, int]:
    """Draw a measurement file. Returns how many images were drawn, and how many there are."""
    count, shape = measurement_layout(path)
    with about(path), _drawn_into(out) as file:
        rows = pictures.page_rows((count, 1, *shape[1:]), images)
        figure = draw_scans(path.name, [(row, load_measurements(path, slice(row, row + 1)), 0) for row in rows])
        figure.set_dpi(dpi or figure.dpi)
        pictures.save(figure, file, out.suffix[1:].lower())
    return len(rows), count


@contextmanager
def _drawn_into(out: Path) -> Iterator[IO[bytes]]:
    """A picture is finished in memory, since matplotlib's PDF writer cannot close a file after a failed write."""
    yield (content := io.BytesIO())
    with replacing(out) as temporary:
        temporary.write_bytes(content.getbuffer())
