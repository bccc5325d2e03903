"""The command that runs the service."""

from argparse import Namespace
from pathlib import Path

from injflow.cli import flags
from injflow.cli.running import need_prefect


def register(command: flags.Command) -> None:
    """Add `serve` to the parser."""
    parser = command(serve)
    parser.add_argument("folder", type=Path, metavar="DIR", help="made if missing, with inbox/, priors/ and the rest")
    parser.add_argument("--port", type=int, default=8050, help="the dashboard's; 0 takes any (default: %(default)s)")
    parser.add_argument("--prefect-port", type=int, default=4200, help="Prefect's; 0 takes any (default: %(default)s)")


def serve(arguments: Namespace) -> None:
    """Run a Prefect server, a worker and the dashboard, and reconstruct whatever arrives in DIR/inbox."""
    need_prefect()
    from injflow.pipelines.serve import serve

    serve(arguments.folder, arguments.port, arguments.prefect_port)
