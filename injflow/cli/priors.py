"""The commands that learn from clean images."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from injflow import jobs
from injflow.cli import flags
from injflow.cli.console import Facts
from injflow.cli.running import about_the_stack, check_files, check_inputs, configured, launch, settings_of, tracked
from injflow.core.settings import AdaptSettings, CalibrateSettings, EvaluateSettings, TrainSettings


def register(command: flags.Command) -> None:
    """Add `train`, `adapt`, `calibrate` and `evaluate` to the parser."""
    parser = command(train)
    parser.add_argument("images", type=Path, metavar="IMAGES", help=flags.IMAGES)
    flags.out(parser, "PRIOR.h5")
    flags.settings(parser, TrainSettings)
    flags.config(parser, "training settings")
    flags.device(parser)
    flags.track(parser)

    parser = command(adapt)
    _protocol(parser, "clean images, usually the prior's own training images", "GUIDE.h5")
    flags.settings(parser, AdaptSettings)
    _common(parser)

    parser = command(calibrate)
    _protocol(parser, "clean images or full raw MRI scans, unseen by the prior and the guide", "CAL.h5")
    parser.add_argument("--guide", type=Path, metavar="GUIDE.h5", help="calibrate this guide's intervals")
    flags.settings(parser, CalibrateSettings, without=["method", "draws", "self_check", "correct", "fixed", "shots"])
    _common(parser)

    parser = command(evaluate)
    parser.add_argument("prior", type=Path, metavar="PRIOR.h5")
    parser.add_argument("images", type=Path, metavar="IMAGES", help="clean images that the prior has not seen")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: PRIOR_evaluation, beside the prior")
    flags.settings(parser, EvaluateSettings)
    flags.device(parser)


def _protocol(parser: ArgumentParser, images: str, out: str) -> None:
    parser.add_argument("images", type=Path, metavar="IMAGES", help=images)
    flags.prior(parser)
    parser.add_argument("--like", type=Path, required=True, metavar="MEAS.h5", help="gives the operator and the noise")
    flags.out(parser, out)


def _common(parser: ArgumentParser) -> None:
    flags.config(parser, "settings")
    flags.device(parser)
    flags.track(parser)


def _protocol_files(arguments: Namespace) -> tuple[Path, Path, Path]:
    # HDF5's library would add a third to the time of `--help`.
    from injflow.io.storage.prior import prior_file

    return arguments.images, prior_file(arguments.prior), arguments.like


def train(arguments: Namespace) -> None:
    """Learn a prior from clean images or, with --from, fine-tune one on images or full raw MRI scans."""
    settings = settings_of(TrainSettings, arguments)
    check_files(arguments.out, arguments.images, arguments.config)
    with about_the_stack(arguments):
        if tracked(arguments):
            launch("train", arguments.images, arguments.out, settings, arguments.device)
        else:
            jobs.train.train(arguments.images, arguments.out, settings, arguments.device)


def adapt(arguments: Namespace) -> Facts:
    """Train a guide, which makes the prior more accurate for one protocol."""
    settings, files = configured(AdaptSettings, arguments)[0], _protocol_files(arguments)
    given = *files, arguments.out, settings, arguments.device
    check_files(arguments.out, *files, arguments.config)
    report = launch("adapt", *given) if tracked(arguments) else jobs.adapt.adapt(*given)
    return {name: report[name] for name in ("compared_images", "with_guide", "prior_alone")}


def calibrate(arguments: Namespace) -> Facts:
    """Find the width at which intervals hold for one protocol, on held-out images."""
    settings, files = configured(CalibrateSettings, arguments)[0], _protocol_files(arguments)
    given = *files, arguments.out, settings, arguments.device, arguments.guide
    check_files(arguments.out, *files, arguments.guide, arguments.config)
    report = launch("calibrate", *given) if tracked(arguments) else jobs.calibrate.calibrate(*given)
    return {name: value for name, value in report.items() if name != "curve"}


def evaluate(arguments: Namespace) -> Facts:
    """Judge a prior on held-out images, and draw its samples and projections."""
    settings = settings_of(EvaluateSettings, arguments)
    out = arguments.out or arguments.prior.parent / f"{arguments.prior.stem}_evaluation"
    check_inputs(arguments.prior, arguments.images)
    return jobs.evaluate.evaluate(arguments.prior, arguments.images, out, settings, arguments.device)
