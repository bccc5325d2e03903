"""The command line. Heavy imports wait until a command needs them, so that `--help` answers at once."""

import os
import signal
import sys
from collections.abc import Sequence

from injflow.cli.console import show_progress
from injflow.cli.parser import build_parser
from injflow.core.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = build_parser().parse_args(argv)
        with show_progress():
            arguments.run(arguments)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run it again, and training or reconstruction goes on from what was saved.", file=sys.stderr)
        return 130
    return 0


def run() -> None:
    # torch's idle threads spin for milliseconds by default. Beside any other busy process, such as a Prefect
    # server, that takes the core from the thread that they wait for, and makes a run many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # As an exception, a request to stop lets half-written files be removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.exit(main())
