"""What each command does. Its docstring is its help."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from injflow.architecture import Record
from injflow.cli.console import print_facts, show_progress
from injflow.errors import FileError, StackError, about, reading
from injflow.settings import EvaluateSettings, ReconstructSettings, SimulateSettings, TrainSettings, load_settings
from injflow.storage.atomic import check_output

R = TypeVar("R", bound=Record)


def demo(arguments: Namespace) -> None:
    """Run a whole study on phantoms, and draw the result."""
    settings = _settings(TrainSettings, arguments)
    check_output(arguments.out / "result.png")
    print_facts(_launch("demo", arguments.out, settings, arguments.device))
    print(f"The picture is {arguments.out / 'result.png'}")


def train(arguments: Namespace) -> None:
    """Learn a prior from clean images."""
    settings = _settings(TrainSettings, arguments)
    _check_files(arguments.out, arguments.images, arguments.config)
    with _about_the_stack(arguments):
        if _tracked(arguments):
            _launch("train", arguments.images, arguments.out, settings, arguments.device)
        else:
            from injflow.jobs.train import train

            train(arguments.images, arguments.out, settings, arguments.device)


def simulate(arguments: Namespace) -> None:
    """Measure clean images, and write a measurement file."""
    settings = _settings(SimulateSettings, arguments)
    _check_files(arguments.out, arguments.images)
    from injflow.jobs.simulate import simulate

    simulate(arguments.images, arguments.out, settings)


def reconstruct(arguments: Namespace) -> None:
    """Turn measurements into images with error bars."""
    job = arguments.measurements, arguments.prior, arguments.out, _settings(ReconstructSettings, arguments)
    _check_files(arguments.out, arguments.measurements, arguments.prior, arguments.config)
    if _tracked(arguments):
        print_facts(_launch("reconstruct", *job, arguments.device))
    else:
        from injflow.jobs.reconstruct import reconstruct
        from injflow.scores import score
        from injflow.storage.result import read_result

        reconstruct(*job, arguments.device)
        print_facts(score(read_result(arguments.out)))


def study(arguments: Namespace) -> None:
    """Train unless the prior is up to date, then reconstruct, score and draw."""
    training = _settings(TrainSettings, arguments)
    _check_files(arguments.out / "result.h5", arguments.images, arguments.measurements)
    job = arguments.images, arguments.measurements, arguments.out, training, ReconstructSettings(seed=training.seed)
    with _about_the_stack(arguments):
        print_facts(_launch("study", *job, arguments.device))


def export(arguments: Namespace) -> None:
    """Draw a result."""
    from injflow.jobs.export import export

    export(arguments.result, arguments.out, arguments.images)


def evaluate(arguments: Namespace) -> None:
    """Judge a prior on held-out images, and draw its samples and projections."""
    settings = _settings(EvaluateSettings, arguments)
    out = arguments.out or arguments.prior.parent / f"{arguments.prior.stem}_evaluation"
    from injflow.jobs.evaluate import evaluate

    print_facts(evaluate(arguments.prior, arguments.images, out, settings, arguments.device))


def inspect(arguments: Namespace) -> None:
    """Describe a prior, checkpoint, measurement or result file."""
    from injflow.scores import score
    from injflow.storage.describe import describe
    from injflow.storage.result import read_result

    facts = describe(arguments.file)
    if facts["kind"] == "result":
        facts["scores"] = score(read_result(arguments.file))
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        print_facts(facts)


def _settings(kind: type[R], arguments: Namespace) -> R:
    flags = {name: value for name, value in vars(arguments).items() if name in kind.model_fields}
    return load_settings(kind, getattr(arguments, "config", None), flags)


def _check_files(out: Path, *inputs: Path | None) -> None:
    """Catch a mistyped name before the seconds that torch and Prefect take to start."""
    check_output(out, inputs)
    for path in filter(None, inputs):
        with about(path), reading("a file"):
            path.open("rb").close()


@contextmanager
def _about_the_stack(arguments: Namespace) -> Iterator[None]:
    try:
        yield
    except StackError as error:
        raise FileError(f"{arguments.config or arguments.images}: {error}") from None


def _tracked(arguments: Namespace) -> bool:
    from injflow.pipelines.launch import server_configured

    return arguments.track or server_configured()


def _launch(name: str, *parameters: Any) -> Any:
    from injflow.pipelines import flows
    from injflow.pipelines.launch import launch

    # Again, since importing Prefect takes over the console.
    with show_progress():
        return launch(getattr(flows, name), *parameters)
