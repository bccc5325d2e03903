"""Reconstructing each file that arrives in the inbox, once.

A file moves from `inbox/` to `inbox/.taken/`, and from there to `measurements/` once its result is whole, or to
`rejected/` once its reason is written. It is in one of those places at every moment, and each step can be repeated,
so the next run finishes whatever a killed one left. A BART header goes wherever its `.cfl` does.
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

import h5py

from injflow.core.errors import FileError, InputError, about, reading
from injflow.core.faults import lacked_memory, may_pass
from injflow.core.settings import ImportSettings
from injflow.io.storage.access import derived_from, limits_of, restrict
from injflow.io.storage.atomic import replacing, write_text, writing
from injflow.io.storage.confined import check_alone, open_alone
from injflow.io.storage.describe import own_kind
from injflow.io.storage.hdf5 import content_hash
from injflow.io.storage.locks import exclusive
from injflow.service import arrival, crashes
from injflow.service.folder import ServiceFolder, made_from, provenance_of
from injflow.service.unwritten import unwritten_bytes
from injflow.service.waiting import noted_reasons

log = logging.getLogger(__name__)

SECONDS_OF_PATIENCE = 120.0
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")
_NAME_BYTES = 160
"""File systems allow 255 bytes in a name, and this leaves room for what is added to it."""

Reconstruct = Callable[[Path, Path | None, Path], object]
"""Takes a measurement file or a raw scan, the prior (None for the built-in one) and the result's name."""


@dataclass(frozen=True)
class Outcome:
    """What became of one file of the inbox."""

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
    """Reconstruct or reject each file that has come to rest. Returns nothing if another run has the inbox.

    `settle` is the seconds that a file must stay unchanged, and `patience` those that an incomplete one is given.
    """
    with exclusive(folder.inbox) as alone:
        if not alone:
            log.info("Another run is at work on %s.", folder.inbox)
            return []
        taken = folder.inbox / ".taken"
        # Those taken before come last, so that a file that crashes the worker holds up no other.
        paths = [*_files(folder.inbox), *sorted(_files(taken), key=crashes.count)]
        resting, outcomes = arrival.at_rest(paths, settle), []
        for path in filter(os.path.lexists, paths):
            place = path if path.parent == taken else taken / _plain_name(path.relative_to(folder.inbox))
            prior = folder.current_prior()
            if not _has_arrived(path, resting, patience):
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
        found = [Path(parent, name) for name in sorted(arrived)]
        headers = set(map(_header, found))
        yield from (path for path in found if path not in headers)


def _header(path: Path) -> Path | None:
    """The `.hdr` beside a `.cfl`."""
    names = map(path.with_suffix, (".hdr", ".HDR")) if path.suffix.lower() == ".cfl" else ()
    return next(filter(os.path.lexists, names), None)


def _plain_name(relative: Path) -> str:
    """A subfolder's name may be all that tells two scans apart, so it stays in the name."""
    name = Path("".join(letter if letter.isprintable() else "_" for letter in "-".join(relative.parts)))
    return name.stem.encode()[:_NAME_BYTES].decode(errors="ignore") + name.suffix[:10]


def _has_arrived(path: Path, resting: dict[Path, arrival.Stamp], patience: float) -> bool:
    return (
        path in resting and arrival.stamp(path) == resting[path] and not arrival.may_be_a_stalled_copy(path, patience)
    )


def _handle(folder: ServiceFolder, source: Path, path: Path, prior: Path | None, reconstruct: Reconstruct) -> Outcome:
    """Whatever goes wrong with one file ends here."""
    try:
        with writing(path):
            path.parent.mkdir(exist_ok=True)
        with derived_from(*filter(_is_plain, _members(source))):
            if source != path:
                _with_header(source, path)
            return _reconstruct_or_reject(folder, path, prior, reconstruct)
    except Exception as error:
        log.warning("%s failed.", path.name, exc_info=not (isinstance(error, InputError) or lacked_memory(error)))
        return Outcome(path.name, "failed", crashes.message(error))


def _reconstruct_or_reject(folder: ServiceFolder, path: Path, prior: Path | None, reconstruct: Reconstruct) -> Outcome:
    try:
        return _reconstruct_once(folder, path, prior, reconstruct)
    except InputError as error:
        # A message starts with the file at fault, which may as well be the prior or the disk.
        starts = tuple(start for own in _members(path) for start in (f"{own}:", f"{own} ", f"{own.absolute()}:"))
        if may_pass(error) or not str(error).startswith(starts):
            raise
        reason = str(error).replace(f"{path.absolute().parent}{os.sep}", "").replace(f"{path.parent}{os.sep}", "")
        return _reject(folder, path, reason)


def _reconstruct_once(folder: ServiceFolder, path: Path, prior: Path | None, reconstruct: Reconstruct) -> Outcome:
    importing = folder.import_settings() if _checked_is_raw(path) else None
    _check_written(path)
    kept, result = _names(folder, path, content_hash(path), importing)
    if done := result.exists():
        restrict(result)
    else:
        with crashes.counted(path, result):
            reconstruct(path, prior, result)
    crashes.forget(path)
    _with_header(path, kept)
    return Outcome(path.name, "already done" if done else "reconstructed", result=result)


def _members(path: Path) -> list[Path]:
    return [path, *filter(None, [_header(path)])]


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _checked_is_raw(path: Path) -> bool:
    """Refuse what leads to other files, and any of injflow's own but measurements."""
    if not all(map(_is_plain, _members(path))):
        raise FileError(f"{path}: this is a link or a device. Copy the file itself.")
    if path.suffix.lower() in (".cfl", ".hdr") and _header(path) is None:
        raise FileError(f"{path}: BART's .cfl and .hdr belong together, and this one came alone.")
    if own_kind(path) is not None:
        with open_alone(path, str(path), "measurement"):
            return False
    with about(path), reading("HDF5"):
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                check_alone(file)
    return True


def _check_written(path: Path) -> None:
    with about(path):
        if zeros := unwritten_bytes(path):
            raise InputError(
                f"its last {zeros:,} bytes are zeros, as when a copy reserves the whole size and then stops.\n"
                "Copy it again. If the scan does end in zeros, give it to the dashboard or to `injflow reconstruct`."
            )


def _is_result_of(result: Path, content: str, importing: ImportSettings | None) -> bool:
    """A raw scan that comes again under other import settings is new work. The prior may have chosen its size."""
    if not made_from(result, "result", "measurements", content):
        return False
    used = provenance_of(result, "result").get("import", {}).get("settings", {})
    wanted = (
        {} if importing is None else importing.model_dump(mode="json", exclude=None if importing.size else {"size"})
    )
    return all(used.get(name, value) == value for name, value in wanted.items())


def _names(folder: ServiceFolder, path: Path, content: str, importing: ImportSettings | None) -> tuple[Path, Path]:
    """Where a file and its result go: under the first name that nothing with other content has."""
    ending = ".h5" if importing is None else path.suffix
    for stem in (name.removesuffix(".h5") for name in _numbered(Path(f"{path.stem}.h5"))):
        kept, result = folder.measurements / f"{stem}{ending}", folder.results / f"{stem}.h5"
        if result.exists() and not _is_result_of(result, content, importing):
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
    _with_header(path, folder.rejected / name)
    return Outcome(path.name, "rejected", reason)


def _with_header(source: Path, target: Path) -> None:
    """Move a file. Its header is copied before and removed after, so that a kill never parts the data from it."""
    header = _header(source)
    if header is not None and _is_plain(header):
        _copy(header, target.with_suffix(header.suffix))
        _move(source, target)
        header.unlink()
    else:
        _move(source, target)


def _move(source: Path, target: Path) -> None:
    with writing(target):
        if not _would_be_exposed(source, target):
            try:
                source.replace(target)
                return
            except OSError as error:
                # The inbox may be on another disk, such as the scanner's share.
                if error.errno != errno.EXDEV:
                    raise
        if _is_plain(source):
            _copy(source, target)
        source.unlink()


def _would_be_exposed(source: Path, target: Path) -> bool:
    """Whether it would leave a folder that keeps readers from it. Only a copy is sure to be ours to restrict."""
    if not (_is_plain(source) and source.stat().st_mode & 0o044 and os.access(source, os.R_OK)):
        return False
    above = Path(os.path.realpath(target)).parents
    return any(limit.folder and limit.folder not in above for limit in limits_of(source))


def _copy(source: Path, target: Path) -> None:
    """The caller then removes the source, so it must still be what was copied."""
    before = arrival.stamp(source)
    with replacing(target) as temporary:
        shutil.copyfile(source, temporary)
        if arrival.stamp(source) != before:
            raise InputError("it changed while it was being moved.")
