"""The commands that make measurement files."""

import argparse
from argparse import Namespace
from functools import partial
from pathlib import Path

from injflow.cli import flags
from injflow.cli.running import check_files, settings_of
from injflow.core.settings import ImportSettings, SimulateSettings
from injflow.core.settings.scans import bart_name


def register(command: flags.Command) -> None:
    """Add `simulate` and `import` to the parser."""
    parser = command(simulate)
    parser.add_argument("images", type=Path, metavar="IMAGES", help=flags.IMAGES)
    flags.out(parser, "MEAS.h5")
    _simulation(parser)

    parser = command(import_)
    parser.add_argument("file", type=Path, metavar="FILE", help="a scan: HDF5, MATLAB, NumPy or BART")
    flags.out(parser, "MEAS.h5")
    flags.setting(parser, ImportSettings, "seed", int, "random seed, for the lines that --accelerate keeps")
    importing(parser)


def simulate(arguments: Namespace) -> None:
    """Measure clean images, and write a measurement file."""
    settings = settings_of(SimulateSettings, arguments)
    check_files(arguments.out, arguments.images)
    from injflow.jobs.simulate import simulate

    simulate(arguments.images, arguments.out, settings)


def import_(arguments: Namespace) -> None:
    """Turn a scanner's file into a measurement file, and say what was found and assumed."""
    settings, scan = settings_of(ImportSettings, arguments), bart_name(arguments.file)
    check_files(arguments.out, scan, arguments.operator_file)
    from injflow.jobs.importing import import_scan

    import_scan(scan, arguments.out, settings, arguments.operator_file)


def importing(parser: argparse._ActionsContainer) -> None:
    """Add the flags of `ImportSettings`, for a command that takes a raw scan."""
    setting, add = partial(flags.setting, parser, ImportSettings), parser.add_argument
    add("--kind", choices=("mri", "ct", "matrix"), help="the kind of scan (default: told from the content)")
    add("--variable", metavar="NAME", help="the array that holds the measurements")
    add("--axes", nargs="+", metavar="AXIS", help="that array's axes in order, such as row,column,coil")
    add("--slices", nargs="+", metavar="N", help="the slices to take, counted from 0, such as 3, 4-11 or 4:12")
    setting("size", int, "side of the image, with the same field of view; k-space is cut about its centre")
    setting("accelerate", float, "undersample a full scan: keep one line of k-space, or one view, in this many")
    setting("noise_std", float, "standard deviation of the noise, in the file's units (default: estimated)")
    setting("gain", float, "factor from the prior's units to the scan's (default: unknown for mri and ct, else 1)")
    _switch(parser, "--trim", "mri: remove oversampling, as the header states it")
    add("--mask", metavar="FILE", help="mri: the samples to use; a full scan is thinned to them, and keeps its truth")
    add("--trajectory", metavar="FILE", help="mri: the points of a non-Cartesian scan, in cycles per field of view")
    add("--coil-maps", metavar="FILE", help="mri: your own coil maps (default: estimated)")
    add("--noise-covariance", metavar="FILE", help="mri: the noise's covariance between coils, or samples of noise")
    add("--roll", nargs="+", metavar="AXIS", help="mri: roll the image by half the field: row, column, readout or none")
    add(
        "--hybrid",
        nargs="+",
        metavar="AXIS",
        help="mri: axes that are transformed already: row, column, readout or none",
    )
    add(
        "--anonymous",
        action=argparse.BooleanOptionalAction,
        help="mri: leave out the patient's and the study's identifiers (the default), or keep them for DICOM",
    )
    setting("centre", float, "ct: the detector on which the axis falls, counted from 0 (default: estimated)")
    add("--angles", metavar="A:B|FILE", help="ct: a range without its end, such as 0:180, or a text or .npy file")
    add("--angle-unit", choices=("degrees", "radians"), help="ct: the angles' unit (default: the file's)")
    setting("photons", float, "ct: photons in a ray of the open beam, for its noise (default: estimated from counts)")
    add("--operator-file", type=Path, metavar="F", help="matrix: the file of the matrix, or deepinv's .pt")
    add("--image-shape", nargs="+", type=int, metavar="N", help="matrix: H W or C H W (default: square)")
    add("--order", choices=("row", "column"), help="matrix: whether it takes pixels row by row, or as MATLAB does")


def _simulation(parser: argparse.ArgumentParser) -> None:
    setting = partial(flags.setting, parser, SimulateSettings)
    setting("operator", str, "the kind of measurement")
    setting("noise_std", float, "standard deviation of the noise (default: by operator)")
    setting("count", int, "measure only the first COUNT images")
    setting("size", int, flags.SIZE)
    parser.add_argument("--variable", metavar="NAME", help="the array that holds the images")
    setting("seed", int, "random seed, for the operator and the noise")
    setting("fraction", float, "matrix, single_pixel, structured: measurements per pixel; mask: share of pixels kept")
    setting("hole", int, "mask: side of a central square that is missing")
    _switch(parser, "--mask-per-image", "mask, mri: draw another mask for each image")
    setting("accelerate", float, "mri: keep one column of k-space in this many")
    setting("coils", int, "mri: number of receiver coils, in a ring about the image")
    parser.add_argument("--pattern", choices=("radial", "spiral"), help="non_cartesian: the shots (default: radial)")
    setting("shots", int, "non_cartesian: number of spokes or arms; it also takes --coils and --accelerate")
    setting("photons", float, "Poisson noise; ct: photons in a ray of the open beam; mask: in a pixel of value 1")
    setting("attenuation", float, "ct with --photons: of a pixel of value 1 (default: 8 over the image's side)")
    setting("angles", int, "ct: number of angles")
    setting("arc", float, "ct: degrees that the angles are spread over (default: 180, or 360 for a fan)")
    _switch(parser, "--fan", "ct: a fan beam, on a flat detector")
    setting("detector_count", int, "ct: number of detectors (default: enough to see the whole image)")
    setting("detector_spacing", float, "ct: distance between detectors, in pixels")
    setting("centre_offset", float, "ct: where the axis falls, in pixels from the detector's middle")
    setting("source_distance", float, "ct: from a fan's source to the axis, in pixels (default: twice the side)")
    setting("detector_distance", float, "ct: from the axis to a fan's detector, in pixels (default: the side)")


def _switch(parser: argparse._ActionsContainer, flag: str, text: str) -> None:
    parser.add_argument(flag, action="store_true", default=None, help=text)
