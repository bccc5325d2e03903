"""Flags that several commands share."""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from injflow.cli.console import Facts
from injflow.core.architecture import Record
from injflow.core.settings import ReconstructSettings, TrainSettings

Command = Callable[[Callable[[argparse.Namespace], Facts | None]], argparse.ArgumentParser]
"""Adds a command that is named after a function, less any final underscore. Its docstring is the help."""

IMAGES = "clean images: an array file, a TIFF, NIfTI or DICOM file, or a folder"
SIZE = "resample so that the longer side has this many pixels"


def setting(parser: argparse._ActionsContainer, kind: type[Record], name: str, convert: type, text: str) -> None:
    """A flag for a setting. It is None unless given, so that the default stays in one place."""
    field = kind.model_fields[name]
    default = "" if field.is_required() or field.default is None else f" (default: {field.default})"
    parser.add_argument(
        f"--{name.replace('_', '-')}",
        type=convert,
        choices=get_args(field.annotation) if convert is str else None,
        required=field.is_required(),
        help=text + default,
    )


def training(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `TrainSettings`, and `--config`."""
    setting(parser, TrainSettings, "minutes", float, "wall-clock budget of all phases together")
    setting(parser, TrainSettings, "arch", str, "grid serves any size; fixed and the others, one; default chooses")
    parser.add_argument("--from", dest="start", metavar="builtin|PRIOR.h5", help="fine-tune this prior of any size")
    setting(parser, TrainSettings, "order", str, "train the last block first, or all together")
    setting(parser, TrainSettings, "size", int, SIZE)
    variable(parser)
    setting(parser, TrainSettings, "seed", int, "random seed")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="training settings; flags override them")


def reconstruction(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `ReconstructSettings`, and `--config`."""
    setting(parser, ReconstructSettings, "method", str, "what to estimate; see below")
    setting(parser, ReconstructSettings, "level", float, "probability that an interval should hold")
    setting(parser, ReconstructSettings, "draws", int, "posterior draws for each image")
    setting(parser, ReconstructSettings, "seed", int, "random seed")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="settings and models; flags override them")


def prior(parser: argparse.ArgumentParser) -> None:
    """Add `--prior`, which is None for the built-in one."""
    parser.add_argument("--prior", type=Path, metavar="PRIOR.h5", help="default: builtin, the prior that ships")


def variable(parser: argparse.ArgumentParser) -> None:
    """Add `--variable`, which names the array of images."""
    parser.add_argument("--variable", metavar="NAME", help="the array of images, in a file that holds several")


def out(parser: argparse.ArgumentParser, name: str) -> None:
    """Add the required `--out`, shown as `name` in the help."""
    parser.add_argument("--out", type=Path, required=True, metavar=name, help="replaced atomically if it exists")


def device(parser: argparse.ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument(
        "--device", type=_device, default="auto", help="auto (CUDA if there is one; the default), cpu, cuda or cuda:N"
    )


def _device(name: str) -> str:
    """A mistyped name is told before torch is imported. A program that has done so may have added a kind of its own."""
    if "torch" in sys.modules or re.fullmatch(r"auto|(cpu|cuda|mps|xpu|hpu|npu|xla|mtia)(:\d+)?", name):
        return name
    raise argparse.ArgumentTypeError(f"device '{name}' is not available here. Use auto, cpu, cuda or cuda:N")


def track(parser: argparse.ArgumentParser) -> None:
    """Add `--track`, which runs the command as a Prefect flow."""
    parser.add_argument("--track", action="store_true", help="run as a Prefect flow even if no server is configured")
