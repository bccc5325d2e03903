"""Scripts with which a shell completes commands, flags and their choices. Any other text completes as a file."""

import shlex
from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

import shtab

SHELLS = ("bash", "zsh", "fish")


def script(shell: Any, parser: ArgumentParser, commands: Iterable[ArgumentParser]) -> str:
    """The script for one of `SHELLS`, to be read with `source`."""
    for command in commands:
        for action in command._actions:  # argparse has no public list of them.
            if action.nargs != 0 and not action.choices and action.type not in (int, float):
                action.complete = shtab.FILE  # type: ignore[attr-defined]
    text = shtab.complete(parser, shell)
    # shtab's script for zsh registers itself only under `eval`.
    return f"eval {shlex.quote(text)}" if shell == "zsh" else text
