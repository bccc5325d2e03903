"""Running the product as a user does, and measuring it."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    """Of a whole command, its start included."""

    seconds: float
    peak_gb: float


def injflow(*arguments: object) -> Cost:
    return run("-m", "injflow", *arguments)


def run(*arguments: object) -> Cost:
    """Run Python. Its progress goes to standard error, which leaves standard output to the table."""
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: python {' '.join(map(str, arguments))}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.monotonic() - began, usage.ru_maxrss * bytes_per_unit / 1e9)


def print_table(rows: list[dict[str, object]]) -> None:
    print("|", " | ".join(rows[0]), "|")
    print("|---" * len(rows[0]) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row.values())), "|")
