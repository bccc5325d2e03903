"""Writing a file so that its name holds the old content or the new, and never a part."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from injflow.errors import FileError


def check_output(out: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace an input."""
    if out.exists() and not out.is_file():
        raise FileError(f"{out}: this is a folder or a device, and cannot be replaced. Give --out a file name.")
    if out.exists() and any(path is not None and path.exists() and out.samefile(path) for path in inputs):
        raise FileError(f"{out}: the output would replace one of the inputs. Give --out another name.")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise FileError(f"{out}: cannot be written, because {folder} is not a writable folder.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which takes its place if the block ends without an error."""
    temporary = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise FileError(f"{path}: cannot be written: {cause}.") from None
