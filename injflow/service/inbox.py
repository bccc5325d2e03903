"""Reconstructing each file that arrives in the inbox, once.

A file moves from `inbox/` to `inbox/.taken/`, and from there to `measurements/` once its result is whole, or to
`rejected/` once its reason is written. It is in one of those places at every moment, and each step can be repeated,
so the next run finishes whatever a killed one left.
"""

import errno
import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from injflow.core.errors import FileError, InputError
from injflow.io.storage.atomic import replacing, write_text, writing
from injflow.io.storage.confined import open_alone
from injflow.io.storage.faults import may_pass
from injflow.io.storage.hdf5 import content_hash
from injflow.io.storage.locks import exclusive
from injflow.service import arrival, crashes
from injflow.service.folder import ServiceFolder, made_from
from injflow.service.waiting import noted_reasons

log = logging.getLogger(__name__)

SECONDS_OF_PATIENCE = 120.0
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")
_NAME_BYTES = 160
"""File systems allow 255 bytes in a name, and this leaves room for what is added to it."""

Reconstruct = Callable[[Path, Path, Path], object]
"""Takes the measurement file, the prior and the result's name."""


@dataclass(frozen=True)
class Outcome:
    file: str
    state: Literal["reconstructed", "already done", "rejected", "waiting", "failed"]
    """A file that failed is not at fault, and the next run tries it again."""
    reason: str = ""
    result: Path | None = None


def process_inbox(
    folder: ServiceFolder,
    reconstruct: Reconstruct,
    settle: float = arrival.SECONDS_TO_SETTLE,
    patience: float = SECONDS_OF_PATIENCE,
) -> list[Outcome]:
    with exclusive(folder.inbox) as alone:
        if not alone:
            log.info("Another run is at work on %s.", folder.inbox)
            return []
        taken = folder.inbox / ".taken"
        # Those taken before come last, so that a file that crashes the worker holds up no other.
        paths = [*_files(folder.inbox), *sorted(_files(taken), key=crashes.count)]
        resting, outcomes = arrival.at_rest(paths, settle), []
        for path in paths:
            place = path if path.parent == taken else taken / _plain_name(path.relative_to(folder.inbox))
            if (prior := folder.current_prior()) is None:
                outcome = Outcome(place.name, "waiting", f"There is no prior in {folder.priors} yet.")
            elif not _has_arrived(path, resting, patience):
                outcome = Outcome(place.name, "waiting", "It is still being copied.")
            elif place != path and os.path.lexists(place):
                outcome = Outcome(place.name, "waiting", "An earlier file of this name is not finished.")
            else:
                outcome = _handle(folder, path, place, prior, reconstruct)
            log.info("%s: %s. %s", outcome.file, outcome.state, outcome.reason)
            outcomes.append(outcome)
        return outcomes


def backlog(folder: ServiceFolder) -> list[tuple[str, str]]:
    """The name of each file that is still in the inbox, and why. Nothing is changed."""
    reasons = noted_reasons(folder.root)
    taken = [(path.name, "It is being reconstructed.") for path in _files(folder.inbox / ".taken")]
    new = [(_plain_name(path.relative_to(folder.inbox)), "It waits for its turn.") for path in _files(folder.inbox)]
    return [(name, reasons.get(name, otherwise)) for name, otherwise in taken + new]


def _files(folder: Path) -> Iterator[Path]:
    """Linked folders are not entered, since what is found gets moved."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        arrived = (name for name in names if not name.startswith(".") and not name.lower().endswith(_UNFINISHED))
        yield from (Path(parent, name) for name in sorted(arrived))


def _plain_name(relative: Path) -> str:
    """A subfolder's name may be all that tells two scans apart, so it stays in the name."""
    name = Path("".join(letter if letter.isprintable() else "_" for letter in "-".join(relative.parts)))
    return name.stem.encode()[:_NAME_BYTES].decode(errors="ignore") + name.suffix[:10]


def _has_arrived(path: Path, resting: dict[Path, arrival.Stamp], patience: float) -> bool:
    return (
        path in resting and arrival.stamp(path) == resting[path] and not arrival.may_be_a_stalled_copy(path, patience)
    )


def _handle(folder: ServiceFolder, source: Path, path: Path, prior: Path, reconstruct: Reconstruct) -> Outcome:
    """Whatever goes wrong with one file ends here."""
    try:
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            source.rename(path)
        try:
            return _reconstruct_once(folder, path, prior, reconstruct)
        except InputError as error:
            # A message starts with the file at fault, which may as well be the prior or the disk.
            if may_pass(error) or not str(error).startswith((f"{path}:", f"{path} ", f"{path.absolute()}:")):
                raise
            return _reject(
                folder, path, str(error).replace(str(path.absolute()), path.name).replace(str(path), path.name)
            )
    except Exception as error:
        log.warning("%s failed.", path.name, exc_info=not isinstance(error, InputError))
        return Outcome(path.name, "failed", crashes.message(error))


def _reconstruct_once(folder: ServiceFolder, path: Path, prior: Path, reconstruct: Reconstruct) -> Outcome:
    if path.is_symlink() or not path.is_file():
        raise FileError(f"{path}: this is a link or a device. Copy the file itself.")
    with open_alone(path, str(path), "measurement"):
        content = content_hash(path)
    kept, result = _names(folder, path, content)
    if not (done := result.exists()):
        with crashes.counted(path, result):
            reconstruct(path, prior, result)
    crashes.forget(path)
    _move(path, kept)
    return Outcome(path.name, "already done" if done else "reconstructed", result=result)


def _names(folder: ServiceFolder, path: Path, content: str) -> tuple[Path, Path]:
    """Where a file and its result go: under the first name that nothing with other content has."""
    for name in _numbered(Path(f"{path.stem}.h5")):
        kept, result = folder.measurements / name, folder.results / name
        if result.exists() and not made_from(result, "result", "measurements", content):
            continue
        if not kept.exists() or content_hash(kept) == content:
            return kept, result
    raise AssertionError("there is no end to the names")


def _numbered(name: Path) -> Iterator[str]:
    yield name.name
    yield from (f"{name.stem}-{number}{name.suffix}" for number in itertools.count(2))


def _reject(folder: ServiceFolder, path: Path, reason: str) -> Outcome:
    name = next(name for name in _numbered(path) if not os.path.lexists(folder.rejected / name))
    write_text(folder.rejected / f"{name}.reason.txt", f"{reason}\n")
    crashes.forget(path)
    _move(path, folder.rejected / name)
    return Outcome(path.name, "rejected", reason)


def _move(source: Path, target: Path) -> None:
    with writing(target):
        try:
            source.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The inbox is on another disk, such as the scanner's share.
            if source.is_file() and not source.is_symlink():
                with replacing(target) as temporary:
                    shutil.copyfile(source, temporary)
            source.unlink()
