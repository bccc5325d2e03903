"""The command line's parser."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from injflow import __version__
from injflow.cli import files, priors, review, runs, scans, serve
from injflow.core.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.\nSee {self.prog} --help.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="injflow", description="Reconstruct images from too few measurements, with error bars.")
    parser.add_argument("--version", action="version", version=f"injflow {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        # Without abbreviations, a new flag can never make a working command ambiguous.
        added = subparsers.add_parser(
            run.__name__.rstrip("_"), help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        added.set_defaults(run=run)
        return added

    for group in (priors, scans, runs, files, review, serve):
        group.register(command)
    return parser
