"""How doubtful a result is."""

from dataclasses import dataclass

import numpy as np

from injflow.dashboard.results import ResultFile

POOR_MISFIT = 2.0
HIGH_UNCERTAINTY = 0.1


@dataclass(frozen=True)
class Summary:
    shape: tuple[int, ...]
    draws: int
    calibrated: bool
    checked_distribution: bool
    flags: dict[str, np.ndarray]
    """For each concern, the gravest first, the slices (B,) that raise it."""
    misfit: np.ndarray
    uncertainty: np.ndarray
    """(B,): the root mean square of the std over the range of the file's mean, in the slice's worst channel."""
    ranges: np.ndarray
    """(C, 2): each channel's least and greatest mean."""
    names: list[str]

    def concerns(self, index: int | None = None) -> list[str]:
        """Of one slice, or of any."""
        return [name for name, raised in self.flags.items() if (raised.any() if index is None else raised[index])]

    def doubt(self) -> tuple[float, ...]:
        return (*(float(raised.any()) for raised in self.flags.values()), float(self.uncertainty.max()))

    def most_doubtful_slice(self) -> int:
        """The first slice, unless another raises a concern."""
        return int(np.lexsort([~raised for raised in reversed(self.flags.values())])[0])


def summarise(result: ResultFile) -> Summary:
    lows, highs, spreads, finite = [], [], [], []
    for rows in result.blocks():
        mean, std = result.maps["mean"][rows].astype(np.float32), result.maps["std"][rows].astype(np.float32)
        known = np.isfinite(mean) & np.isfinite(std)
        lows.append(mean.min((0, 2, 3), where=known, initial=np.inf))
        highs.append(mean.max((0, 2, 3), where=known, initial=-np.inf))
        spreads.append(np.sqrt(np.square(np.where(known, std, 0), dtype=np.float64).mean((2, 3))))
        finite.append(known.all((1, 2, 3)))
    low, high = (np.nan_to_num(end, posinf=0, neginf=0).astype(float) for end in (np.min(lows, 0), np.max(highs, 0)))
    high = np.where(high > low, high, low + np.maximum(1, np.abs(low)))
    uncertainty = (np.concatenate(spreads) / (high - low)).max(1)
    unlike = result.optional("out_of_distribution")
    misfit = np.where(np.isnan(result.misfit), np.inf, result.misfit)
    return Summary(
        shape=result.shape,
        draws=result.draw_count,
        calibrated=result.calibrated,
        checked_distribution=unlike is not None,
        flags={
            "NaN values": ~np.concatenate(finite),
            "out of distribution": np.zeros(result.count, bool) if unlike is None else unlike.astype(bool),
            "not converged": ~result.converged,
            "poor data fit": misfit > POOR_MISFIT,
            "high uncertainty": uncertainty > HIGH_UNCERTAINTY,
        },
        misfit=misfit,
        uncertainty=uncertainty,
        ranges=np.stack([low, high], 1),
        names=result.names,
    )
