"""A result as its file holds it. Scores, pictures and the dashboard read this, so it needs no torch."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class StoredResult:
    """Some or all images of a result file, without their draws. `maps` are (B, C, H, W), by `Result`'s names."""

    maps: dict[str, np.ndarray]
    truth: np.ndarray | None
    names: list[str]
    misfit: np.ndarray
    converged: np.ndarray
    level: float
    calibrated: bool
    has_posterior: bool
    total: int
    """How many images the whole file holds."""
    out_of_distribution: np.ndarray | None = None
    ood_score: np.ndarray | None = None
    gain: np.ndarray | None = None
