"""The command that serves the dashboard."""

from injflow.cli import flags


def register(command: flags.Command) -> None:
    pass
