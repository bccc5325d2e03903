"""The commands and their flags."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, get_args

from injflow import __version__
from injflow.architecture import Record
from injflow.cli import commands
from injflow.errors import InputError
from injflow.settings import DEMO_MINUTES, EvaluateSettings, ReconstructSettings, SimulateSettings, TrainSettings

_IMAGES = "clean images (B, H, W) or (B, C, H, W): a .npy, .npz, IDX or HDF5 file"
_SIZE = "resample so that the longer side has this many pixels"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.\nSee {self.prog} --help.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="injflow", description="Reconstruct images from too few measurements, with error bars.")
    parser.add_argument("--version", action="version", version=f"injflow {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        # Without abbreviations, a new flag can never make a working command ambiguous.
        added = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        added.set_defaults(run=run)
        return added

    demo = command(commands.demo)
    demo.add_argument("--out", type=Path, default=Path("data/demo"), metavar="DIR", help="default: %(default)s")
    demo.add_argument("--minutes", type=float, default=DEMO_MINUTES, help="training time (default: %(default)s)")
    _device(demo)

    train = command(commands.train)
    train.add_argument("images", type=Path, metavar="IMAGES", help=_IMAGES)
    _out(train, "PRIOR.h5")
    _training(train)
    _device(train)
    _track(train)

    simulate = command(commands.simulate)
    simulate.add_argument("images", type=Path, metavar="IMAGES", help=_IMAGES)
    _out(simulate, "MEAS.h5")
    _simulation(simulate)

    reconstruct = command(commands.reconstruct)
    reconstruct.add_argument("measurements", type=Path, metavar="MEAS.h5")
    reconstruct.add_argument("--prior", type=Path, metavar="PRIOR.h5", help="needed by every method but dpi")
    _out(reconstruct, "RESULT.h5")
    _reconstruction(reconstruct)
    _device(reconstruct)
    _track(reconstruct)

    study = command(commands.study)
    study.add_argument("images", type=Path, metavar="IMAGES", help=_IMAGES)
    study.add_argument("measurements", type=Path, metavar="MEAS.h5")
    study.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the prior, result and picture")
    _training(study)
    _device(study)

    export = command(commands.export)
    export.add_argument("result", type=Path, metavar="RESULT.h5")
    _out(export, "FILE.{png,pdf}")
    export.add_argument("--images", type=int, nargs="+", metavar="I", help="which to draw, from 0 (default: the first)")

    evaluate = command(commands.evaluate)
    evaluate.add_argument("prior", type=Path, metavar="PRIOR.h5")
    evaluate.add_argument("images", type=Path, metavar="IMAGES", help="clean images that the prior has not seen")
    evaluate.add_argument("--out", type=Path, metavar="DIR", help="default: PRIOR_evaluation, beside the prior")
    _setting(evaluate, EvaluateSettings, "size", int, _SIZE)
    _setting(evaluate, EvaluateSettings, "seed", int, "random seed")
    _device(evaluate)

    inspect = command(commands.inspect)
    inspect.add_argument("file", type=Path, metavar="FILE")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _setting(parser: argparse.ArgumentParser, kind: type[Record], name: str, convert: type, text: str) -> None:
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


def _training(parser: argparse.ArgumentParser) -> None:
    _setting(parser, TrainSettings, "minutes", float, "wall-clock budget of all phases together")
    _setting(parser, TrainSettings, "arch", str, "the family of networks")
    _setting(parser, TrainSettings, "order", str, "train the last block first, or all together")
    _setting(parser, TrainSettings, "size", int, _SIZE)
    _setting(parser, TrainSettings, "seed", int, "random seed")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="training settings; flags override them")


def _simulation(parser: argparse.ArgumentParser) -> None:
    _setting(parser, SimulateSettings, "operator", str, "the kind of measurement")
    _setting(parser, SimulateSettings, "noise_std", float, "standard deviation of the noise (default: by operator)")
    _setting(parser, SimulateSettings, "count", int, "measure only the first COUNT images")
    _setting(parser, SimulateSettings, "size", int, _SIZE)
    _setting(parser, SimulateSettings, "seed", int, "random seed, for the operator and the noise")
    _setting(parser, SimulateSettings, "fraction", float, "matrix: rows per pixel; mask: share of the pixels kept")
    _setting(parser, SimulateSettings, "hole", int, "mask: side of a central square that is missing")
    _setting(parser, SimulateSettings, "accelerate", float, "mri: keep one column of k-space in this many")
    _setting(parser, SimulateSettings, "angles", int, "ct: number of angles, spread over 180 degrees")


def _reconstruction(parser: argparse.ArgumentParser) -> None:
    _setting(parser, ReconstructSettings, "method", str, "what to estimate")
    _setting(parser, ReconstructSettings, "level", float, "probability that an interval should hold")
    _setting(parser, ReconstructSettings, "draws", int, "posterior draws for each image")
    _setting(parser, ReconstructSettings, "seed", int, "random seed")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="inference settings; flags override them")


def _out(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=name, help="replaced atomically if it exists")


def _device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="auto (CUDA if there is one; the default), cpu, cuda or cuda:N"
    )


def _track(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--track", action="store_true", help="run as a Prefect flow even if no server is configured")
