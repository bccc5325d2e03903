"""The commands that reconstruct."""

from argparse import Namespace
from pathlib import Path

from injflow.cli import flags
from injflow.cli.console import print_facts
from injflow.cli.running import about_the_stack, check_files, launch, settings_of, tracked
from injflow.core.settings import DEMO_MINUTES, ReconstructSettings, TrainSettings
from injflow.io.storage.atomic import check_output
from injflow.jobs.cluster import choose_cluster


def register(command: flags.Command) -> None:
    parser = command(demo)
    parser.add_argument("--out", type=Path, default=Path("data/demo"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--minutes", type=float, default=DEMO_MINUTES, help="training time (default: %(default)s)")
    flags.device(parser)

    parser = command(reconstruct)
    parser.add_argument("measurements", type=Path, metavar="MEAS.h5")
    parser.add_argument("--prior", type=Path, metavar="PRIOR.h5", help="needed by every method but dpi")
    parser.add_argument("--guide", type=Path, metavar="GUIDE.h5", help="made by adapt for this prior and protocol")
    parser.add_argument("--calibration", type=Path, metavar="CAL.h5", help="made by calibrate, to correct intervals")
    flags.out(parser, "RESULT.h5")
    flags.reconstruction(parser)
    flags.device(parser)
    flags.track(parser)
    parser.add_argument("--workers", type=int, metavar="N", help="share the images among N one-thread processes")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="share them among the workers of this Dask scheduler")
    parser.add_argument("--chunk", type=int, metavar="N", help="images in one piece of work (default: by their size)")

    parser = command(study)
    parser.add_argument("images", type=Path, metavar="IMAGES", help=flags.IMAGES)
    parser.add_argument("measurements", type=Path, metavar="MEAS.h5")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the prior, result and picture")
    flags.training(parser)
    flags.device(parser)


def demo(arguments: Namespace) -> None:
    """Run a whole study on phantoms, and draw the result."""
    settings = settings_of(TrainSettings, arguments)
    check_output(arguments.out / "result.png")
    print_facts(launch("demo", arguments.out, settings, arguments.device))
    print(f"The picture is {arguments.out / 'result.png'}")


def reconstruct(arguments: Namespace) -> None:
    """Turn measurements into images with error bars."""
    job = arguments.measurements, arguments.prior, arguments.out, settings_of(ReconstructSettings, arguments)
    guide, calibration = arguments.guide, arguments.calibration
    cluster = choose_cluster(arguments.workers, arguments.scheduler)
    check_files(arguments.out, arguments.measurements, arguments.prior, guide, calibration, arguments.config)
    if tracked(arguments):
        spread = arguments.workers, arguments.scheduler, arguments.chunk
        print_facts(launch("reconstruct", *job, arguments.device, guide, calibration, *spread))
    else:
        from injflow.jobs.reconstruct import reconstruct
        from injflow.jobs.score import score_file

        reconstruct(*job, arguments.device, None, guide, calibration, cluster, arguments.chunk)
        print_facts(score_file(arguments.out))


def study(arguments: Namespace) -> None:
    """Train unless the prior is up to date, then reconstruct, score and draw."""
    training = settings_of(TrainSettings, arguments)
    check_files(arguments.out / "result.h5", arguments.images, arguments.measurements)
    job = arguments.images, arguments.measurements, arguments.out, training, ReconstructSettings(seed=training.seed)
    with about_the_stack(arguments):
        print_facts(launch("study", *job, arguments.device))
