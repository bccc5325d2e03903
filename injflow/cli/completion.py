"""Scripts with which a shell completes commands, flags and their choices. Anything else completes as a file."""

from argparse import ArgumentParser
from collections.abc import Mapping

SHELLS = ("bash", "zsh", "fish")

_BASH = """\
_injflow() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} words=
  if [ "$COMP_CWORD" = 1 ]; then
    words="{commands} --help --version"
  else
    case "${{COMP_WORDS[1]}} $before $word" in
{cases}
    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _injflow injflow"""


def script(shell: str, commands: Mapping[str, ArgumentParser]) -> str:
    """The completion script for bash, zsh or fish, from each command's parser."""
    flags = {name: _flags(parser) for name, parser in commands.items()}
    if shell == "fish":
        lines = [f"complete -c injflow -n __fish_use_subcommand -xa '{' '.join(flags)}'"]
        for name, own in flags.items():
            start = f"complete -c injflow -n '__fish_seen_subcommand_from {name}'"
            lines += [f"{start} -l {flag[2:]}" + (f" -xa '{words}'" if words else "") for flag, words in own.items()]
        return "\n".join(lines)
    cases = []
    for name, own in flags.items():
        cases += [f'      "{name} {flag} "*) words="{words}" ;;' for flag, words in own.items() if words]
        cases.append(f'      "{name} "*" -"*) words="{" ".join(own)}" ;;')
    start = "autoload -U +X bashcompinit && bashcompinit\n" if shell == "zsh" else ""
    return start + _BASH.format(commands=" ".join(flags), cases="\n".join(cases))


def _flags(parser: ArgumentParser) -> dict[str, str]:
    """Each long flag, with its choices if it has any."""
    actions = parser._actions  # argparse has no public list of them.
    return {
        flag: " ".join(map(str, action.choices or ()))
        for action in actions
        for flag in action.option_strings
        if flag.startswith("--")
    }
