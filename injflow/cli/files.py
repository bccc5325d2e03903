"""The commands that read a file out."""

import re
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from injflow.cli import flags
from injflow.cli.console import Facts
from injflow.core.limits import MAX_IMAGES


def register(command: flags.Command) -> None:
    parser = command(export)
    parser.add_argument("result", type=Path, metavar="RESULT.h5")
    flags.out(parser, "FILE.{png,pdf,nii.gz,tif,npz}")
    parser.add_argument(
        "--images",
        type=_numbers,
        nargs="+",
        metavar="I",
        help="which images, from 0, such as 3 10-19 (default: the first few in a picture, and otherwise all)",
    )

    parser = command(inspect)
    parser.add_argument("file", type=Path, metavar="FILE", help="one of injflow's files, or a file or folder of images")
    parser.add_argument("--variable", metavar="NAME", help="the array of images, in a file that holds several")


def export(arguments: Namespace) -> None:
    """Write a result's mean, standard deviation and interval as PNG, PDF, NIfTI, TIFF or NPZ."""
    from injflow.jobs.export import export

    images = arguments.images and [number for numbers in arguments.images for number in numbers]
    export(arguments.result, arguments.out, images)


def inspect(arguments: Namespace) -> Facts:
    """Check and describe images, or a prior, guide, calibration, checkpoint, measurement or result."""
    from injflow.jobs.inspect import inspect

    return inspect(arguments.file, arguments.variable)


def _numbers(text: str) -> range:
    match = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9}))?", text)
    if not match or not int(match[1]) <= (last := int(match[2] or match[1])) < MAX_IMAGES:
        raise ArgumentTypeError(f"{text!r} is not an image's number, such as 3, or a range, such as 10-19")
    return range(int(match[1]), last + 1)
