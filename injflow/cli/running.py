"""From parsed flags to a job, run directly or as a flow."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from injflow.cli.console import show_progress
from injflow.core.architecture import Record
from injflow.core.errors import FileError, StackError, about, reading
from injflow.core.settings import load_settings
from injflow.io.storage.atomic import check_output

R = TypeVar("R", bound=Record)


def settings_of(kind: type[R], arguments: Namespace) -> R:
    flags = {name: value for name, value in vars(arguments).items() if name in kind.model_fields}
    return load_settings(kind, getattr(arguments, "config", None), flags)


def check_files(out: Path, *inputs: Path | None) -> None:
    """Catch a mistyped name before the seconds that torch and Prefect take to start."""
    check_output(out, inputs)
    for path in filter(None, inputs):
        if not path.is_dir():
            with about(path), reading("a file"):
                path.open("rb").close()


@contextmanager
def about_the_stack(arguments: Namespace) -> Iterator[None]:
    try:
        yield
    except StackError as error:
        raise FileError(f"{arguments.config or arguments.images}: {error}") from None


def tracked(arguments: Namespace) -> bool:
    from injflow.pipelines.launch import server_configured

    return arguments.track or server_configured()


def launch(name: str, *parameters: Any) -> Any:
    from injflow.pipelines import flows
    from injflow.pipelines.launch import launch

    # Again, since importing Prefect takes over the console.
    with show_progress():
        return launch(getattr(flows, name), *parameters)
