"""Whether Prefect could have been told of a server, found without the seconds that importing it takes."""

import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_VARIABLES = ("PREFECT_API_URL", "PREFECT_PROFILE", "PREFECT_PROFILES_PATH")
_TELLTALES = {
    ".env": r"prefect_(api_url|profile)",
    "prefect.toml": r"url|profiles_path",
    "pyproject.toml": r"tool\W+prefect|^\W*prefect\s*[.=]",
}
"""Prefect's files of settings in the working folder, and what one must hold to name a server or other profiles."""


def may_name_a_server() -> bool:
    """False only where Prefect is not installed, or none of its sources of settings names a server."""
    if find_spec("prefect") is None:
        return False
    if any(name.upper() in _VARIABLES and value for name, value in os.environ.items()):
        return True
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    return _holds(home / "profiles.toml", "api_url") or any(_holds(Path(name), _TELLTALES[name]) for name in _TELLTALES)


def _holds(path: Path, pattern: str) -> bool:
    """What cannot be looked into, such as a pipe from a password manager, is left to Prefect."""
    with suppress(OSError):
        if path.is_file():
            return re.search(pattern, path.read_text(errors="replace"), re.IGNORECASE | re.MULTILINE) is not None
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112  (these never raise)
