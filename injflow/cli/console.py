"""What the terminal shows."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class _Console(logging.Handler):
    """Progress goes to standard output, and warnings to standard error, each once however many chunks repeat it."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        # A failed run is logged with its traceback, for Prefect's UI. Here `main` reports it.
        if record.name in ("prefect.flow_runs", "prefect.task_runs") and record.levelno >= logging.ERROR:
            return
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            print(message, flush=True)
        elif message not in self._warned:
            self._warned.add(message)
            print(f"warning: {message}", file=sys.stderr, flush=True)


@contextmanager
def show_progress() -> Iterator[None]:
    console = _Console()
    logging.getLogger("injflow").setLevel(logging.INFO)
    # Prefect's own console handler would print each line again, and tracebacks too.
    others, logging.root.handlers = logging.root.handlers, [console]
    try:
        yield
    finally:
        logging.root.handlers = others


def print_facts(facts: Mapping[str, Any], indent: str = "") -> None:
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        if isinstance(value, Mapping):
            print(f"{indent}{_plain(name)}")
            print_facts(value, indent + "  ")
        elif isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
            print(f"{indent}{_plain(name)}", *(f"{indent}  {_plain(item)}" for item in value), sep="\n")
        else:
            print(f"{indent}{_plain(name):{width}}  {_plain(value)}")


def _plain(value: Any) -> str:
    """Text from a file may hold control characters, which a terminal would obey."""
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
