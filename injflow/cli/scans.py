"""The commands that make measurement files."""

import argparse
from argparse import Namespace
from pathlib import Path

from injflow.cli import flags
from injflow.cli.running import check_files, settings_of
from injflow.settings import (
    SimulateSettings,
)


def register(command: flags.Command) -> None:
    parser = command(simulate)
    parser.add_argument("images", type=Path, metavar="IMAGES", help=flags.IMAGES)
    flags.out(parser, "MEAS.h5")
    _simulation(parser)


def simulate(arguments: Namespace) -> None:
    """Measure clean images, and write a measurement file."""
    settings = settings_of(SimulateSettings, arguments)
    check_files(arguments.out, arguments.images)
    from injflow.jobs.simulate import simulate

    simulate(arguments.images, arguments.out, settings)


def _simulation(parser: argparse.ArgumentParser) -> None:
    flags.setting(parser, SimulateSettings, "operator", str, "the kind of measurement")
    flags.setting(
        parser, SimulateSettings, "noise_std", float, "standard deviation of the noise (default: by operator)"
    )
    flags.setting(parser, SimulateSettings, "count", int, "measure only the first COUNT images")
    flags.setting(parser, SimulateSettings, "size", int, flags.SIZE)
    flags.setting(parser, SimulateSettings, "seed", int, "random seed, for the operator and the noise")
    flags.setting(parser, SimulateSettings, "fraction", float, "matrix: rows per pixel; mask: share of the pixels kept")
    flags.setting(parser, SimulateSettings, "hole", int, "mask: side of a central square that is missing")
    flags.setting(parser, SimulateSettings, "accelerate", float, "mri: keep one column of k-space in this many")
    flags.setting(parser, SimulateSettings, "angles", int, "ct: number of angles, spread over 180 degrees")
