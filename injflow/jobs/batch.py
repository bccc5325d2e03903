"""One file, several or a folder: which are scans, where each result goes, and going on past a bad one."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from injflow.core.errors import FileError, InputError, printable
from injflow.core.faults import lack_of_memory, lacked_memory
from injflow.io.folders import files_under
from injflow.io.storage.atomic import check_output
from injflow.io.storage.describe import own_kind

log = logging.getLogger(__name__)

_NEVER_SCANS = (".pt", ".toml", ".json", ".xml", ".txt", ".md", ".csv", ".log", ".png", ".jpg", ".pdf")
"""What lies beside scans in a folder. Any other file is tried, so that a damaged scan is reported and not missed."""
_FILES_NAMED = 8

Facts = dict[str, Any]
Work = Callable[[Path, Path, bool], Facts]
"""Takes a scan, its result's name, and whether a result that is up to date may be kept."""


class SomeFailed(InputError):
    """Some files of a batch have no result. `facts` tells what became of each."""

    def __init__(self, message: str, facts: Facts | None = None) -> None:
        super().__init__(message)
        self.facts = facts or {}


def for_each(given: Path | Sequence[Path], out: Path, work: Work, others: Iterable[Path | None] = ()) -> Facts:
    """Run `work` on one file and return its facts or, for a list or a folder, each file's under `files`.

    `others` are the run's other inputs, which are neither taken for scans nor replaced.
    """
    if isinstance(given, Path) and not (given.is_dir() or out.is_dir()):
        return work(given, out, False)
    rows = []
    pairs = name_results([given] if isinstance(given, Path) else given, out, [path for path in others if path])
    for number, (scan, result) in enumerate(pairs, 1):
        log.info("File %d of %d: %s", number, len(pairs), printable(str(scan)))
        try:
            rows.append({"file": str(scan), "result": str(result)} | work(scan, result, True))
        except Exception as error:
            told = lack_of_memory(error) if lacked_memory(error) else error
            reason = str(told) if isinstance(told, InputError) else f"{scan}: {type(told).__name__}: {told}"
            log.warning("%s", printable(reason))
            log.debug("It was raised here:", exc_info=True)
            rows.append({"file": str(scan), "error": reason})
    if failed := [row["file"] for row in rows if "error" in row]:
        raise SomeFailed(f"{len(failed)} of {len(rows)} files have no result: {_some(failed)}.", {"files": rows})
    return {"files": rows}


def name_results(given: Sequence[Path], out: Path, others: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Each scan once, with a name in the folder `out` that no other result and no input has, in any letter case."""
    if not out.is_dir() and (out.exists() or out.suffix.lower() in (".h5", ".hdf5")):
        raise FileError(f"{out}: several scans, or a folder of them, need a folder for --out.")
    check_output(out / "result.h5")
    scans = list({os.path.realpath(scan): (scan, name) for scan, name in _scans(given, others)}.values())
    if not scans:
        raise FileError(f"{_some(given)}: there is no scan in it.")
    candidates = [_names(row, *each) for row, each in enumerate(scans)]
    taken = {_key(path) for path in [*others, *(scan for scan, _ in scans)]}
    results: dict[int, Path] = {}
    while pending := {row: out / next(names) for row, names in enumerate(candidates) if row not in results}:
        wanted = Counter(map(_key, pending.values()))
        results |= {row: path for row, path in pending.items() if wanted[_key(path)] == 1 and _key(path) not in taken}
        taken |= wanted.keys()
    return [(scan, results[row]) for row, (scan, _) in enumerate(scans)]


def _scans(given: Sequence[Path], others: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Each scan, and its name within the folder that was given. BART's pair counts as its `.cfl`."""
    inputs = {os.path.realpath(data_file(path)) for path in others}
    for path in given:
        found = list(map(data_file, files_under(path))) if path.is_dir() else [data_file(path)]
        skipped = {file for file in found if path.is_dir() and (os.path.realpath(file) in inputs or _is_other(file))}
        if skipped:
            log.info("Passing over what is not a scan: %s.", _some(sorted(skipped)))
        for file in (file for file in found if file not in skipped):
            yield file, file.relative_to(path if path.is_dir() else path.parent)


def data_file(path: Path) -> Path:
    """The `.cfl` beside a BART header, and otherwise the file itself."""
    if path.suffix.lower() != ".hdr":
        return path
    return next(filter(Path.exists, map(path.with_suffix, (".cfl", ".CFL"))), path)


def _is_other(path: Path) -> bool:
    with suppress(InputError):
        return path.suffix.lower() in _NEVER_SCANS or own_kind(path) not in (None, "measurement")
    return False


def _names(row: int, scan: Path, name: Path) -> Iterator[Path]:
    """`scan.h5`, then `scan-mat.h5`, `ward-scan-mat.h5` and so on up its folders, and at last with a number."""
    yield name.with_name(f"{name.stem}.h5")
    stem = f"{name.stem}-{name.suffix[1:] or 'raw'}"
    yield name.with_name(f"{stem}.h5")
    for folder in Path(os.path.realpath(scan)).parents[:-1]:
        stem = f"{folder.name}-{stem}"
        yield name.with_name(f"{stem}.h5")
    yield from (name.with_name(f"{stem}-{row}-{number}.h5") for number in count(1))


def _key(path: Path) -> str:
    return os.path.realpath(path).casefold()


def _some(paths: Sequence[Path | str]) -> str:
    more = f" and {len(paths) - _FILES_NAMED} more" if len(paths) > _FILES_NAMED else ""
    return printable(", ".join(map(str, paths[:_FILES_NAMED]))) + more
