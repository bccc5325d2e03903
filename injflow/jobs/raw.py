"""A scanner's file where a measurement file is needed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from injflow import jobs
from injflow.core.errors import FileError
from injflow.core.in_memory import Input, Stored
from injflow.core.settings import ImportSettings
from injflow.io.storage import hdf5
from injflow.io.storage.access import derived_from
from injflow.io.storage.atomic import check_output, hidden_beside, remove_leftovers
from injflow.io.storage.describe import own_kind
from injflow.io.storage.locks import exclusive
from injflow.io.storage.prior import served_shape


def is_raw(path: Path) -> bool:
    """Whether the file must be imported: it is none of injflow's own."""
    return own_kind(path) is None


def was_imported(measurements: Stored) -> bool:
    """Whether an importer wrote the file. Its truth is then in the scanner's units, and not in a prior's."""
    with hdf5.open_file(measurements) as file:
        return "report" in hdf5.read_provenance(file)


def refuse_import_flags(path: Path, settings: ImportSettings, operator_file: Input | None) -> None:
    """Raise if import's flags are given for a measurement file, where they would do nothing."""
    stated = settings.model_dump(exclude_defaults=True, exclude={"seed", "anonymous"})
    given = [*stated, *["operator_file"] * bool(operator_file)]
    if given:
        raise FileError(f"{path}: --{given[0].replace('_', '-')} applies to a raw scan, but this is imported already.")


@contextmanager
def imported(
    scan: Path, out: Path, settings: ImportSettings, operator_file: Path | None, prior: Path | None = None
) -> Iterator[Path]:
    """The scan as a measurement file, which lasts for the block. It lies beside `out`, where every worker finds it.

    It has coil maps only if it is meant for a fixed-size `prior`, and is refused unless it has a size that the prior
    serves. What the block writes is no more readable than the scan.
    """
    shape = served_shape(prior) if prior else None
    files = jobs.importing.scan_files(scan, settings, operator_file)
    check_output(out, files)
    hidden = hidden_beside(out, "imported")
    with derived_from(*files), exclusive(hidden, wait=True):
        try:
            maps = shape is not None
            jobs.importing.write_scan(scan, hidden, settings, operator_file, maps=maps, served=shape, prior=prior)
            yield hidden
        finally:
            hidden.unlink(missing_ok=True)


def remove_imported(out: Path) -> None:
    """Delete what `imported` left beside `out` when its process was killed."""
    hidden = hidden_beside(out, "imported")
    with exclusive(hidden) as unused, suppress(OSError):
        if unused:
            remove_leftovers(hidden)
            hidden.unlink()


def traced_to_scan(origin: hdf5.Provenance, measurements: Stored) -> hdf5.Provenance:
    """A result's provenance, with the raw files and how they were imported in place of the measurement file."""
    with hdf5.open_file(measurements) as file:
        source = hdf5.read_provenance(file)
    inputs = {"measurements" if role == "scan" else role: facts for role, facts in source["inputs"].items()}
    record = {"settings": source["settings"], "report": source["report"]}
    return origin | {"inputs": origin["inputs"] | inputs, "import": record}
