"""Run one study. It prints its numbers, and writes them and its figure to a folder."""

import argparse
import json
import logging
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from injflow.core.errors import InputError
from injflow.io.storage.atomic import check_output, replacing
from injflow.jobs.drawing import save_figure
from injflow.research.studies import layerwise, trefoil, universality
from injflow.research.studies.common import table

STUDIES = {"trefoil": trefoil.run, "universality": universality.run, "layerwise": layerwise.run}


def main(argv: Sequence[str] | None = None) -> None:
    """Run the study that the arguments name, print its table, and write its JSON and PNG."""
    parser = argparse.ArgumentParser(prog="python -m injflow.studies", description=__doc__, allow_abbrev=False)
    parser.add_argument("name", choices=STUDIES)
    parser.add_argument("--out", type=Path, default=Path("data/studies"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each variant (default: %(default)s)")
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the training (default: %(default)s)")
    arguments = parser.parse_args(argv)
    if arguments.seeds < 1 or not 0 < arguments.effort < math.inf:
        parser.error("--seeds and --effort must be positive")
    numbers, picture = (arguments.out / f"{arguments.name}.{suffix}" for suffix in ("json", "png"))
    try:
        check_output(numbers)
        outcome = STUDIES[arguments.name](arguments.seeds, arguments.effort)
        print(table(outcome.runs))
        save_figure(outcome.figure, picture)
        with replacing(numbers) as temporary:
            temporary.write_text(json.dumps(outcome.runs, indent=2), encoding="utf-8")
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


def run() -> None:
    """`main`, as a program of its own."""
    logging.basicConfig(format="%(message)s", stream=sys.stderr)
    logging.getLogger("injflow.research.studies").setLevel(logging.INFO)
    # The networks are so small that a second thread only adds waiting.
    torch.set_num_threads(1)
    main()
