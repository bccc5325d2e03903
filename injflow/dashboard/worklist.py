"""The results that wait for review, each with where its decisions stand."""

from dataclasses import dataclass

from injflow.dashboard import decisions
from injflow.dashboard.catalogue import Catalogue, Entry
from injflow.dashboard.triage import Summary


@dataclass(frozen=True)
class Row:
    """One result. `modified` is its file's time in nanoseconds."""

    name: str
    modified: int
    summary: Summary
    standing: str


def rows(catalogue: Catalogue, entries: list[Entry], made: list[decisions.Decision]) -> list[Row]:
    """The results among `entries`, the most doubtful first."""
    decided = decisions.by_result(catalogue.workspace, (entry for entry in entries if entry.summary), made)
    found = [
        Row(entry.name, entry.stamp.modified, entry.summary, decisions.standing(decided.get(entry.name, [])))
        for entry in entries
        if entry.summary
    ]
    return sorted(found, key=lambda row: row.summary.doubt(), reverse=True)


def next_undecided(every: list[Row], name: str) -> str | None:
    """Further down the queue and then from its top, so that a reviewer can pass over a result."""
    here = next((index for index, row in enumerate(every) if row.name == name), -1)
    return next((row.name for row in every[here + 1 :] + every[: max(here, 0)] if row.standing == "undecided"), None)
