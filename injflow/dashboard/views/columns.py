"""The queue's columns: what each shows of a result, and how it sorts."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dash import dcc

from injflow.core.errors import dimensions
from injflow.core.verdict import POOR_MISFIT, VERDICTS
from injflow.dashboard.triage import HIGH_UNCERTAINTY, verdict_style
from injflow.dashboard.views import parts
from injflow.dashboard.worklist import Row


@dataclass(frozen=True)
class Column:
    """`key` sorts the rows, at first in `descending` order or not. `help` explains the heading."""

    cell: Callable[[Row], Any]
    key: Callable[[Row], Any]
    descending: bool
    help: str


def _share(label: str, slices: int, count: int) -> str:
    return label if slices == count else f"{label} ({slices} of {count})"


def _verdict(row: Row) -> list[Any]:
    summary, worst = row.summary, row.summary.verdict
    label = _share(worst, summary.verdicts.count(worst), summary.shape[0])
    reasons = summary.reasons[summary.most_doubtful_slice()]
    return [*parts.badges([label], verdict_style(worst)), parts.hint(reasons) if reasons else None]


def _concerns(row: Row) -> Any:
    summary = row.summary
    labels = [_share(name, int(summary.flags[name].sum()), summary.shape[0]) for name in summary.concerns()]
    unconcerned = "none" if summary.checked_distribution else "none (distribution not checked)"
    return parts.badges(labels, "concern") or unconcerned


def _size(row: Row) -> str:
    count, channels, *sides = row.summary.shape
    return f"{count:,} ({dimensions(tuple(sides) if channels == 1 else (channels, *sides))})"


COLUMNS = {
    "Result": Column(
        lambda row: dcc.Link(row.name, href=parts.result_address(row.name)),
        lambda row: row.name.casefold(),
        False,
        "The file's name in the folder",
    ),
    "Verdict": Column(
        _verdict, lambda row: row.summary.doubt(), True, f"The worst slice's: {', '.join(VERDICTS)}. Then by concerns"
    ),
    "Concerns": Column(_concerns, lambda row: row.summary.doubt()[1:], True, "The gravest first, then by degree"),
    "Misfit": Column(
        lambda row: f"{row.summary.misfit.max():.2f}",
        lambda row: row.summary.misfit.max(),
        True,
        f"The worst slice's data misfit over the noise level: near 1 is good, above {POOR_MISFIT:g} is poor",
    ),
    "Uncertainty": Column(
        lambda row: f"{row.summary.uncertainty.max():.1%}" if row.summary.draws else "–",
        lambda row: row.summary.uncertainty.max(),
        True,
        f"The worst slice's standard deviation over the range of the mean: above {HIGH_UNCERTAINTY:.0%} is high",
    ),
    "Intervals": Column(
        lambda row: row.summary.intervals,
        lambda row: row.summary.intervals,
        False,
        "Whether the error bars were calibrated",
    ),
    "Slices": Column(_size, lambda row: row.summary.shape, True, "How many images, and their size"),
    "Written": Column(
        lambda row: f"{datetime.fromtimestamp(row.modified / 1e9):%Y-%m-%d %H:%M}",
        lambda row: row.modified,
        True,
        "In the server's time zone",
    ),
    "Decision": Column(
        lambda row: parts.standing_badge(row.standing),
        lambda row: row.standing,
        True,
        "Disputed means that reviewers disagree",
    ),
}
