"""The commands that make measurement files."""

import argparse
from argparse import Namespace
from functools import partial
from pathlib import Path

from injflow.cli import flags
from injflow.cli.running import check_files, settings_of
from injflow.settings import SimulateSettings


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
    setting = partial(flags.setting, parser, SimulateSettings)
    setting("operator", str, "the kind of measurement")
    setting("noise_std", float, "standard deviation of the noise (default: by operator)")
    setting("count", int, "measure only the first COUNT images")
    setting("size", int, flags.SIZE)
    setting("seed", int, "random seed, for the operator and the noise")
    setting("fraction", float, "matrix, single_pixel, structured: measurements per pixel; mask: share of pixels kept")
    setting("hole", int, "mask: side of a central square that is missing")
    _switch(parser, "--mask-per-image", "mask, mri: draw another mask for each image")
    setting("accelerate", float, "mri: keep one column of k-space in this many")
    setting("coils", int, "mri: number of receiver coils, in a ring about the image")
    setting("angles", int, "ct: number of angles")
    setting("arc", float, "ct: degrees that the angles are spread over (default: 180, or 360 for a fan)")
    _switch(parser, "--fan", "ct: a fan beam, on a flat detector")
    setting("detector_count", int, "ct: number of detectors (default: enough to see the whole image)")
    setting("detector_spacing", float, "ct: distance between detectors, in pixels")
    setting("centre_offset", float, "ct: where the axis falls, in pixels from the detector's middle")
    setting("source_distance", float, "ct: from a fan's source to the axis, in pixels (default: twice the side)")
    setting("detector_distance", float, "ct: from the axis to a fan's detector, in pixels (default: the side)")


def _switch(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    parser.add_argument(flag, action="store_true", default=None, help=text)
