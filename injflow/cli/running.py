"""From parsed flags to a job, run directly or as a flow."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from injflow.cli.console import Facts, take_console
from injflow.cli.prefect_settings import may_name_a_server
from injflow.core.architecture import Record
from injflow.core.errors import FileError, InputError, StackError, about, reading
from injflow.core.settings import ImportSettings, load_settings
from injflow.core.settings.base import read_toml, with_overrides
from injflow.io.storage.atomic import check_output

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)
_MODELS = ("prior", "guide", "calibration")
_BUILTIN = Path("builtin")


class Incomplete(Exception):
    """The command has facts to show, and must then exit with this status."""

    def __init__(self, message: str, facts: Facts, status: int = 2) -> None:
        super().__init__(message)
        self.facts, self.status = facts, status


def settings_of(kind: type[R], arguments: Namespace) -> R:
    """Settings of this kind, from any `--config` and the flags, which override it."""
    settings = load_settings(kind, getattr(arguments, "config", None), _flags(kind, arguments))
    log.debug("Settings: %s", settings.model_dump_json())
    return settings


def configured(kind: type[R], arguments: Namespace) -> tuple[R, ImportSettings]:
    """`settings_of`, for a command whose `--config` may also name its models and hold an `[import]` table.

    A model that no flag names is set in `arguments`. Its path is relative to the file.
    """
    config = arguments.config
    values = read_toml(config) if config else {}
    for role in (role for role in _MODELS if role in values and role in arguments):
        if not isinstance(name := values.pop(role), str):
            raise FileError(f"{config}: {role} must be a file's name, in quotes.")
        path = _BUILTIN if (role, Path(name)) == ("prior", _BUILTIN) else config.parent / Path(name).expanduser()
        setattr(arguments, role, getattr(arguments, role) or path)
    table = values.pop("import", {}) if "operator_file" in arguments else {}
    settings = with_overrides(kind, values, config, _flags(kind, arguments))
    log.debug("Settings: %s", settings.model_dump_json())
    if table:
        table = with_overrides(ImportSettings, table, config, {}).within(config.parent).model_dump()
    flags = _flags(ImportSettings, arguments) if "operator_file" in arguments else {}
    return settings, with_overrides(ImportSettings, table, config, flags)


def _flags(kind: type[Record], arguments: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in kind.model_fields}


def check_files(out: Path, *inputs: Path | None) -> None:
    """Catch a mistyped name before the seconds that torch and Prefect take to start."""
    check_output(out, inputs)
    check_inputs(*inputs)


def check_inputs(*inputs: Path | None) -> None:
    """`check_files`, for a command that writes nothing."""
    for path in filter(None, inputs):
        if path != _BUILTIN and not path.is_dir():
            with about(path), reading("a file"):
                path.open("rb").close()


@contextmanager
def about_the_stack(arguments: Namespace) -> Iterator[None]:
    """Report a `StackError` under the name of the `--config` file, or else of the images."""
    try:
        yield
    except StackError as error:
        raise FileError(f"{arguments.config or arguments.images}: {error}") from None


def tracked(arguments: Namespace) -> bool:
    """Whether to run as a flow: with `--track`, or where a Prefect server is configured."""
    # A program that has imported Prefect may also have changed its settings in memory.
    if arguments.track or not (sys.modules.get("prefect") or may_name_a_server()):
        return bool(arguments.track)
    from injflow.pipelines.launch import server_configured

    take_console()
    return server_configured()


def need_prefect() -> None:
    """Refuse a flow where only the library's own dependencies are installed."""
    if find_spec("prefect") is None:
        raise InputError("this runs as a Prefect flow, and Prefect is not installed. Install it, or leave out --track.")


def launch(name: str, *parameters: Any) -> Any:
    """Run the flow `name` of `pipelines.flows` and return its result, starting a temporary server if need be."""
    need_prefect()
    from injflow.pipelines import flows
    from injflow.pipelines.launch import launch

    take_console()
    return launch(getattr(flows, name), *parameters, meanwhile=lambda: import_module("torch"))
