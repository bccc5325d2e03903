"""The command that serves the dashboard."""

from argparse import Namespace
from pathlib import Path

from injflow.cli import flags


def register(command: flags.Command) -> None:
    """Add `dashboard` to the parser."""
    parser = command(dashboard)
    parser.add_argument("folder", type=Path, metavar="DIR", help="searched at every depth for results and priors")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="any but a loopback address needs a password in INJFLOW_DASHBOARD_PASSWORD (default: %(default)s)",
    )
    parser.add_argument("--port", type=int, default=8050, help="0 takes any free one (default: %(default)s)")


def dashboard(arguments: Namespace) -> None:
    """Review results and launch reconstructions in a browser."""
    from injflow.dashboard.connection import configured_server
    from injflow.dashboard.server import serve

    serve(arguments.folder, arguments.host, arguments.port, configured_server())
