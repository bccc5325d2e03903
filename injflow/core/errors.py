"""The error that a user can put right."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

# A message may quote a file's name or its text, and a terminal would obey these.
_CONTROL_CHARACTERS = dict.fromkeys({*range(0x20), *range(0x7F, 0xA0)} - {ord("\n")}, "?")


class InputError(ValueError):
    """Bad data or settings. The message gives the cause, then the remedy."""


class FileError(InputError):
    """An `InputError` whose message already names the file."""


class StackError(InputError):
    """A stack whose sizes do not fit. The fault lies with whatever described it, and not with the images."""


@contextmanager
def about(path: str | os.PathLike[str], unless: type[InputError] = FileError) -> Iterator[None]:
    """Put the name of the file at fault before any `InputError` raised inside."""
    try:
        yield
    except (FileError, unless):
        raise
    except InputError as error:
        raise FileError(f"{path}: {error}".translate(_CONTROL_CHARACTERS)) from None


@contextmanager
def reading(form: str) -> Iterator[None]:
    """Turn what a format's library raises on a missing or damaged file into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError("no such file.") from None
    except IsADirectoryError:
        raise InputError("this is a folder, not a file.") from None
    except PermissionError:
        raise InputError("no permission to read it.") from None
    except (OSError, EOFError, ValueError, KeyError, BadZipFile, zlib.error) as error:
        detail = " ".join(str(error).split())[:160]
        raise InputError(f"cannot be read as {form}: it is truncated, damaged or another format.\n({detail})") from None


def dimensions(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "a single number"
