"""The commands that read a file out."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from injflow import jobs
from injflow.cli import flags, scans
from injflow.cli.console import Facts
from injflow.cli.running import check_inputs, settings_of
from injflow.core.errors import InputError
from injflow.core.ranges import as_slice
from injflow.core.settings import ImportSettings
from injflow.core.settings.figure import FigureSettings
from injflow.core.settings.scans import bart_name


def register(command: flags.Command) -> None:
    """Add `export`, `compare`, `region` and `inspect` to the parser."""
    parser = command(export)
    parser.add_argument("result", type=Path, metavar="RESULT.h5", help="or a measurement file, for a picture of it")
    flags.out(parser, "FILE.{png,pdf,nii.gz,tif,npz,cfl}")
    parser.add_argument("--format", choices=["dicom"], help="write a folder of DICOM series (default: by the name)")
    _images(parser, "the first few in a picture, and otherwise all")
    flags.settings(parser.add_argument_group("for a result's picture"), FigureSettings)

    parser = command(compare)
    parser.add_argument("results", type=Path, nargs="+", metavar="RESULT.h5", help="results that hold their truth")
    parser.add_argument("--out", type=Path, metavar="TABLE.csv|TABLE.json", help="also write the table")

    parser = command(region)
    parser.add_argument("result", type=Path, metavar="RESULT.h5")
    parser.add_argument("mask", type=Path, metavar="MASK", help="not zero in the region: one image, or one for each")
    parser.add_argument("--threshold", type=float, metavar="T", help="give the probability that the mean is above T")
    parser.add_argument("--level", type=float, help="probability that the interval holds (default: the result's)")
    _images(parser, "all that the mask marks")
    parser.add_argument("--channel", type=int, default=0, metavar="C", help="from 0 (default: %(default)s)")

    parser = command(inspect)
    parser.add_argument("file", type=Path, metavar="FILE", help="one of injflow's files, a raw scan, or images")
    scans.importing(parser.add_argument_group("for a raw scan, as in import; --variable serves images too"), ["seed"])


def _images(parser: ArgumentParser, default: str) -> None:
    text = f"which images, from 0, such as 3, 10-19 or 10:20 (default: {default})"
    parser.add_argument("--images", type=_ranges, nargs="+", metavar="I", help=text)


def _ranges(text: str) -> list[slice]:
    try:
        return [as_slice(word) for word in text.replace(",", " ").split()]
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None


def _chosen(arguments: Namespace) -> list[slice] | None:
    return arguments.images and [part for parts in arguments.images for part in parts]


def export(arguments: Namespace) -> None:
    """Write a result as a figure, NIfTI, TIFF, NPZ, BART's .cfl or DICOM, or draw a measurement file."""
    settings = settings_of(FigureSettings, arguments)
    check_inputs(arguments.result)
    jobs.export.export(arguments.result, arguments.out, _chosen(arguments), settings, arguments.format)


def compare(arguments: Namespace) -> Facts:
    """Put results in one table: PSNR, SSIM and NMSE as in fastMRI, coverage, interval score and CRPS."""
    check_inputs(*arguments.results)
    return jobs.compare.compare(arguments.results, arguments.out)


def region(arguments: Namespace) -> Facts:
    """Give a region's mean, its interval, and how much of it was measured."""
    check_inputs(arguments.result, arguments.mask)
    question = _chosen(arguments), arguments.channel, arguments.threshold, arguments.level
    return jobs.region.region(arguments.result, arguments.mask, *question)


def inspect(arguments: Namespace) -> Facts:
    """Check and describe a raw scan, images, or a prior, guide, calibration, checkpoint, measurement or result."""
    settings = settings_of(ImportSettings, arguments)
    return jobs.inspect.inspect(bart_name(arguments.file), settings, arguments.operator_file)
