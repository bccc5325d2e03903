"""The commands that learn from clean images."""

from argparse import Namespace
from pathlib import Path

from injflow.cli import flags
from injflow.cli.console import print_facts
from injflow.cli.running import about_the_stack, check_files, launch, settings_of, tracked
from injflow.settings import EvaluateSettings, TrainSettings


def register(command: flags.Command) -> None:
    parser = command(train)
    parser.add_argument("images", type=Path, metavar="IMAGES", help=flags.IMAGES)
    flags.out(parser, "PRIOR.h5")
    flags.training(parser)
    flags.device(parser)
    flags.track(parser)

    parser = command(evaluate)
    parser.add_argument("prior", type=Path, metavar="PRIOR.h5")
    parser.add_argument("images", type=Path, metavar="IMAGES", help="clean images that the prior has not seen")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: PRIOR_evaluation, beside the prior")
    flags.setting(parser, EvaluateSettings, "size", int, flags.SIZE)
    flags.setting(parser, EvaluateSettings, "seed", int, "random seed")
    flags.device(parser)


def train(arguments: Namespace) -> None:
    """Learn a prior from clean images."""
    settings = settings_of(TrainSettings, arguments)
    check_files(arguments.out, arguments.images, arguments.config)
    with about_the_stack(arguments):
        if tracked(arguments):
            launch("train", arguments.images, arguments.out, settings, arguments.device)
        else:
            from injflow.jobs.train import train

            train(arguments.images, arguments.out, settings, arguments.device)


def evaluate(arguments: Namespace) -> None:
    """Judge a prior on held-out images, and draw its samples and projections."""
    settings = settings_of(EvaluateSettings, arguments)
    out = arguments.out or arguments.prior.parent / f"{arguments.prior.stem}_evaluation"
    from injflow.jobs.evaluate import evaluate

    print_facts(evaluate(arguments.prior, arguments.images, out, settings, arguments.device))
