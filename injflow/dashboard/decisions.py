"""Reviewers' decisions, in a SQLite file. Rows are only ever added, so no reviewer can undo another's work."""

import csv
import io
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from datetime import UTC, datetime

from injflow.core.errors import FileError, InputError
from injflow.dashboard.catalogue import Entry
from injflow.dashboard.results import open_result
from injflow.dashboard.workspace import Workspace

FILE_NAME = "decisions.sqlite"
SCHEMA_VERSION = 1
VERDICTS = ("accept", "reject", "rescan")
MAX_NOTE = 10_000
MAX_REVIEWER = 100

_SECONDS_TO_WAIT = 30
_EXPORTED = ("time", "result", "sha256", "decision", "reviewer", "note")
_SCHEMA = """CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, result TEXT NOT NULL, sha256 TEXT NOT NULL, decision TEXT NOT NULL,
    reviewer TEXT NOT NULL, note TEXT NOT NULL, size INTEGER NOT NULL, modified INTEGER NOT NULL
)"""
_COLUMNS = ", ".join((*_EXPORTED, "size", "modified"))


@dataclass(frozen=True)
class Decision:
    time: str
    result: str
    sha256: str
    decision: str
    reviewer: str
    note: str
    size: int
    modified: int
    """With the size, this tells which files are worth hashing to find the result again."""


def record(workspace: Workspace, name: str, seen: str, verdict: str, reviewer: str, note: str) -> None:
    """Decide on a result, if it is still the version that the reviewer has `seen`."""
    if verdict not in VERDICTS:
        raise InputError(f"a decision is one of {', '.join(VERDICTS)}.")
    if len(note) > MAX_NOTE or len(reviewer) > MAX_REVIEWER:
        raise InputError(f"a note holds up to {MAX_NOTE:,} characters, and a name up to {MAX_REVIEWER}.")
    stamp, sha256 = workspace.stamp(name), workspace.digest(name)
    # After hashing, so that a file replaced meanwhile is noticed too.
    with open_result(workspace, name, seen):
        now = datetime.now(UTC).isoformat(timespec="seconds")
    row = astuple(Decision(now, name, sha256, verdict, reviewer.strip(), note.strip(), stamp.size, stamp.modified))
    with _connect(workspace) as database:
        database.execute("BEGIN IMMEDIATE")
        if _schema_version(database) == 0:
            database.execute(_SCHEMA)
            database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        database.execute(f"INSERT INTO decisions ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        database.execute("COMMIT")


def load(workspace: Workspace) -> list[Decision]:
    """All decisions, the oldest first."""
    if not workspace.path(FILE_NAME).exists():
        return []
    with _connect(workspace) as database:
        if _schema_version(database) == 0:
            return []
        return [Decision(*row) for row in database.execute(f"SELECT {_COLUMNS} FROM decisions ORDER BY id")]


def by_result(workspace: Workspace, entries: Iterable[Entry], made: Sequence[Decision]) -> dict[str, list[Decision]]:
    """The decisions on each file's present content. Only a file that was touched or moved since is hashed."""
    by_content = defaultdict(list)
    for decision in made:
        by_content[decision.sha256].append(decision)
    untouched = {(each.result, each.size, each.modified): each.sha256 for each in made}
    names, marks = {each.result for each in made}, {(each.size, each.modified) for each in made}
    found = {}
    for entry in entries:
        mark = entry.stamp.size, entry.stamp.modified
        if entry.name in names or mark in marks:
            with suppress(InputError):  # It has gone since it was listed.
                found[entry.name] = by_content[untouched.get((entry.name, *mark)) or workspace.digest(entry.name)]
    return found


def standing(made: Sequence[Decision]) -> str:
    """Each reviewer's last word counts."""
    verdicts = set({decision.reviewer: decision.decision for decision in made}.values())
    return "disputed" if len(verdicts) > 1 else next(iter(verdicts), "undecided")


def as_csv(made: Iterable[Decision]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(_EXPORTED)
    writer.writerows([_inert(getattr(decision, name)) for name in _EXPORTED] for decision in made)
    return text.getvalue()


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@contextmanager
def _connect(workspace: Workspace) -> Iterator[sqlite3.Connection]:
    path = workspace.path(FILE_NAME)
    try:
        with closing(sqlite3.connect(path, timeout=_SECONDS_TO_WAIT, isolation_level=None)) as database:
            yield database
    except sqlite3.Error as error:
        raise FileError(f"{FILE_NAME}: the decisions cannot be read or saved: {error}.") from None


def _schema_version(database: sqlite3.Connection) -> int:
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found > SCHEMA_VERSION:
        raise FileError(
            f"{FILE_NAME}: its schema version is {found}, but this injflow reads up to {SCHEMA_VERSION}.\n"
            "Upgrade injflow."
        )
    return found
