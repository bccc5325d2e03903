"""The tables and pictures that a run leaves in Prefect's UI."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prefect.artifacts import create_image_artifact, create_table_artifact

_MARKUP = re.compile(r"[\\`*~<>&\[\]]|(?<![^\W_])_|_(?![^\W_])")


def leave_table(key: str, description: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Attach a table to the run. Every row gets every column, since the UI may take them from the first."""
    columns = dict.fromkeys(name for row in rows for name in row)
    create_table_artifact([{name: _literal(row.get(name, "")) for name in columns} for row in rows], key, description)


def leave_report(key: str, description: str, report: Mapping[str, Any]) -> None:
    """Attach a report to the run, as a table of figures and values."""
    leave_table(key, description, [{"figure": name, "value": value} for name, value in _figures(report)])


def leave_picture(key: str, description: str, png: bytes) -> None:
    """Attach a PNG to the run. Its bytes are stored, so that the UI needs no access to the worker's disk."""
    create_image_artifact(f"data:image/png;base64,{base64.b64encode(png).decode()}", key, description)


def _literal(value: Any) -> Any:
    """The UI reads a cell as Markdown, and a file's name is the user's own text."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(value.split())) if isinstance(value, str) else value


def _figures(report: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Single values, by their dotted names. Curves belong in the picture."""
    for name, value in report.items():
        if isinstance(value, Mapping):
            yield from _figures(value, f"{prefix}{name}.")
        elif not isinstance(value, list | tuple):
            yield f"{prefix}{name}", value
