"""How doubtful a result is."""

from dataclasses import dataclass

import numpy as np

from injflow.core.verdict import CHECK, DO_NOT_USE, POOR_MISFIT, TRUSTED, TRUSTED_MEANS, VERDICTS
from injflow.dashboard.results import ResultFile

HIGH_UNCERTAINTY = 0.1
"""A rule of thumb for ordering the work, with no stated error rate."""

TRUSTED_IN_WORDS = TRUSTED_MEANS.replace(f"`{TRUSTED}`", f"“{TRUSTED}”")
_NOT_FINITE = "Its mean or its standard deviation holds NaN."


@dataclass(frozen=True)
class Summary:
    """What the queue and the captions need of a result whose maps have this `shape`, (B, C, H, W)."""

    shape: tuple[int, ...]
    draws: int
    calibrated: bool
    checked_distribution: bool
    flags: dict[str, np.ndarray]
    """For each concern, the gravest first, the slices (B,) that raise it."""
    misfit: np.ndarray
    uncertainty: np.ndarray
    """(B,): the root mean square of the std over the range of the file's mean, in the slice's worst channel."""
    excess: np.ndarray
    """(B,): the largest of the misfit, the uncertainty and the out-of-distribution score, each over its threshold."""
    ranges: np.ndarray
    """(C, 2): each channel's least and greatest mean."""
    names: list[str]
    verdicts: list[str]
    reasons: list[str]
    corrections: tuple[str, ...]
    scan: str | None
    """The SHA-256 of the measurements, where the file records it."""

    @property
    def intervals(self) -> str:
        """Their kind, in words."""
        return "point estimate" if not self.draws else "calibrated" if self.calibrated else "not calibrated"

    @property
    def verdict(self) -> str:
        """The worst slice's."""
        return max(self.verdicts, key=VERDICTS.index)

    def concerns(self, index: int | None = None) -> list[str]:
        """Of one slice, or of any."""
        return [name for name, raised in self.flags.items() if (raised.any() if index is None else raised[index])]

    def doubt(self) -> tuple[float, ...]:
        """A key that sorts results: by verdict, by their gravest concerns, and then by degree."""
        raised = [float(slices.any()) for slices in self.flags.values()]
        degree = self.excess.max() if self.verdict != TRUSTED or any(raised) else self.uncertainty.max()
        return VERDICTS.index(self.verdict), *raised, float(degree)

    def most_doubtful_slice(self) -> int:
        """Of the slices with the worst verdict, one with NaN, or else the one that is furthest past a threshold."""
        ranks = np.array([VERDICTS.index(verdict) for verdict in self.verdicts])
        return int(np.lexsort([-self.excess, ~self.flags["NaN values"], -ranks])[0])


def verdict_style(verdict: str) -> str:
    """The class of a verdict's badge."""
    return {TRUSTED: "good", CHECK: "doubtful", DO_NOT_USE: "concern"}[verdict]


def summarise(result: ResultFile) -> Summary:
    """Reads the whole mean and standard deviation, a block at a time, and no draw."""
    ranges, spreads, finite = _extent(result)
    uncertainty = (spreads / (ranges[:, 1] - ranges[:, 0])).max(1)
    unlike, score = result.optional("out_of_distribution"), result.optional("ood_score")
    misfit = np.where(np.isnan(result.misfit), np.inf, result.misfit)
    excess = np.maximum(misfit / POOR_MISFIT, uncertainty / HIGH_UNCERTAINTY)
    verdicts, reasons = list(result.words["verdict"]), list(result.words["reasons"])
    for index in np.flatnonzero(~finite):
        verdicts[index], reasons[index] = DO_NOT_USE, f"{_NOT_FINITE} {reasons[index]}".strip()
    return Summary(
        shape=result.shape,
        draws=result.draw_count,
        calibrated=result.calibrated,
        checked_distribution=unlike is not None,
        flags={
            "NaN values": ~finite,
            "out of distribution": np.zeros(result.count, bool) if unlike is None else unlike.astype(bool),
            "not converged": ~result.converged,
            "poor data fit": misfit > POOR_MISFIT,
            "high uncertainty": uncertainty > HIGH_UNCERTAINTY,
        },
        misfit=misfit,
        uncertainty=uncertainty,
        excess=excess if score is None else np.fmax(excess, score),
        ranges=ranges,
        names=result.names,
        verdicts=verdicts,
        reasons=reasons,
        corrections=result.words.get("corrections", ("",) * result.count),
        scan=result.scan_hash(),
    )


def _extent(result: ResultFile) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean's ranges (C, 2), the std's root mean squares (B, C), and which slices (B,) are finite throughout."""
    lows, highs, spreads, finite = [], [], [], []
    for rows in result.blocks():
        mean, std = (result.maps[name][rows].astype(np.float32, copy=False) for name in ("mean", "std"))
        known = np.isfinite(mean) & np.isfinite(std)
        finite.append(known.all((1, 2, 3)))
        if not finite[-1].all():
            mean, std = np.where(known, mean, np.nan), np.where(known, std, 0)
        lows.append(np.fmin.reduce(mean, (0, 2, 3)))
        highs.append(np.fmax.reduce(mean, (0, 2, 3)))
        spreads.append(np.sqrt(np.einsum("bchw,bchw->bc", std, std, dtype=float) / std[0, 0].size))
    low, high = np.nan_to_num([np.fmin.reduce(lows), np.fmax.reduce(highs)]).astype(float)
    high = np.where(high > low, high, low + np.maximum(1, np.abs(low)))
    return np.stack([low, high], 1), np.concatenate(spreads), np.concatenate(finite)
