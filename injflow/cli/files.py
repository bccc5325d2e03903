"""The commands that read a file out."""

import json
from argparse import Namespace
from pathlib import Path

from injflow.cli import flags
from injflow.cli.console import print_facts


def register(command: flags.Command) -> None:
    parser = command(export)
    parser.add_argument("result", type=Path, metavar="RESULT.h5")
    flags.out(parser, "FILE.{png,pdf}")
    parser.add_argument("--images", type=int, nargs="+", metavar="I", help="which to draw, from 0 (default: the first)")

    parser = command(inspect)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print JSON")


def export(arguments: Namespace) -> None:
    """Draw a result."""
    from injflow.jobs.export import export

    export(arguments.result, arguments.out, arguments.images)


def inspect(arguments: Namespace) -> None:
    """Describe a prior, checkpoint, measurement or result file."""
    from injflow.scores import score
    from injflow.storage.describe import describe
    from injflow.storage.result import read_result

    facts = describe(arguments.file)
    if facts["kind"] == "result":
        facts["scores"] = score(read_result(arguments.file))
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        print_facts(facts)
