"""Flags that several commands share."""

import argparse
import re
import sys
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, Literal, cast, get_args, get_origin

from injflow.cli.console import Facts
from injflow.core.architecture import Record

Command = Callable[[Callable[[argparse.Namespace], Facts | None]], argparse.ArgumentParser]
"""Adds a command that is named after a function, less any final underscore. Its docstring is the help."""

IMAGES = "clean images: an array file, a TIFF, NIfTI or DICOM file, or a folder"


def settings(parser: argparse._ActionsContainer, kind: type[Record], without: Container[str] = ()) -> None:
    """Add the flags that these settings declare. Each is None unless given, so that a default stays in one place."""
    for name, field in kind.model_fields.items():
        if name in without or not isinstance(field.json_schema_extra, dict):
            continue
        options = _options(field.annotation) | cast(dict[str, Any], field.json_schema_extra["flag"])
        spelling = "--" + options.pop("name", name).replace("_", "-")
        if options.pop("negatable", False):
            options["action"] = argparse.BooleanOptionalAction
        default = "" if field.is_required() or field.default is None else f" (default: {field.default})"
        text = f"{field.description}{default}"
        parser.add_argument(spelling, dest=name, default=None, required=field.is_required(), help=text, **options)


def _options(annotation: Any) -> dict[str, Any]:
    """How argparse reads a value of this type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {"choices": arguments}
    if origin is list:
        # Its words are left to the settings' validators, which may split them at commas.
        return _options(arguments[0]) | {"nargs": "+", "choices": None}
    if origin is not None:
        # `X | None` or `Annotated[X, ...]`.
        return _options(arguments[0])
    return {"action": "store_true"} if annotation is bool else {"type": annotation}


def config(parser: argparse.ArgumentParser, holds: str) -> None:
    """Add `--config`, a file that `holds` these things."""
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help=f"{holds}; flags override them")


def prior(parser: argparse.ArgumentParser) -> None:
    """Add `--prior`, which is None for the built-in one."""
    parser.add_argument("--prior", type=Path, metavar="PRIOR.h5", help="default: builtin, the prior that ships")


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
