"""The command line. Heavy imports wait until a command needs them, so that `--help` answers at once."""

import atexit
import gc
import os
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from injflow.cli.console import Facts, print_facts, print_json, show_progress
from injflow.cli.parser import build_parser
from injflow.cli.running import Incomplete
from injflow.core.errors import InputError
from injflow.core.faults import lack_of_memory, lacked_memory
from injflow.core.heap import keep_freed_memory


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its status: 0, 2 for bad input, 3 where `--strict` fails, or 130 on Ctrl-C."""
    arguments = Namespace(json=False, verbose=False)
    try:
        arguments = build_parser().parse_args(argv)
        with show_progress(arguments):
            _show(arguments.run(arguments), arguments)
    except Incomplete as outcome:
        _show(outcome.facts, arguments)
        print(f"error: {outcome}", file=sys.stderr)
        return outcome.status
    except Exception as raised:
        error = raised if isinstance(raised, InputError) or not lacked_memory(raised) else lack_of_memory(raised)
        if not isinstance(error, InputError):
            raise
        if arguments.verbose:
            traceback.print_exc()
        if arguments.json:
            print_json({"error": str(error)})
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run it again, and training or reconstruction goes on from what was saved.", file=sys.stderr)
        return 130
    return 0


def _show(facts: Facts | None, arguments: Namespace) -> None:
    """`--quiet` keeps the facts of a command whose only product they are."""
    out = getattr(arguments, "out", None)
    if arguments.json:
        if facts is not None or out is not None:
            print_json({"out": out} if facts is None else facts)
    elif facts is not None and not (arguments.quiet and out is not None):
        print_facts(facts)


def run() -> None:
    """The console script: set up threads and signals, run `main`, and exit with its status."""
    # torch's idle threads spin for milliseconds by default. Beside any other busy process, such as a Prefect
    # server, that takes the core from the thread that they wait for, and makes a run many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # As an exception, a request to stop or a closed terminal lets half-written files be removed. `nohup` still holds.
    signal.signal(signal.SIGTERM, _stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _stop)
    # Importing torch makes many objects that all stay, and by default the collector goes over them again and again.
    gc.set_threshold(20_000)
    keep_freed_memory()
    statuses: list[int] = []
    # Handlers run in reverse order, so those that libraries add from here on come first.
    atexit.register(_leave, statuses)
    statuses.append(main())
    sys.exit(statuses[0])


def _stop(number: int, frame: object) -> None:
    sys.exit(128 + number)


def _leave(statuses: list[int]) -> None:
    """End a command that has finished, without the second that Python would take to dismantle torch."""
    if statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])
