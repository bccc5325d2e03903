"""A full MRI scan's root sum of squares, where it stands in for the object. Its noise gives it a floor."""

import numpy as np


def without_floor(magnitudes: np.ndarray, noise_std: np.ndarray | float, coils: np.ndarray | int) -> np.ndarray:
    """√(m² − (2K − 1) σ²), or 0: of the 2K noisy numbers in a pixel, all but one only add to its size."""
    power = np.square(magnitudes, dtype=float) - (2 * coils - 1) * np.square(noise_std, dtype=float)
    return np.sqrt(power.clip(min=0)).astype(magnitudes.dtype)
