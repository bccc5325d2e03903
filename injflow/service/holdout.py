"""Holding out images that none of a service's priors has trained on, while the set of images changes.

A ledger has a hash of each image that was trained on and of each that was held out. An image keeps its side for good,
and so does its subject. A fresh random split would hand the old prior some of its own training images as the test.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from injflow.core.errors import about, reading
from injflow.io.readers import ImageSet
from injflow.io.storage.atomic import replacing
from injflow.io.storage.unbuffered import replacing_hdf5

_SHARE = 0.2
"""The share of the images that is held out. A round number, not tuned."""
_MIN_SUBJECTS = 5
_VALUES_AT_ONCE = 2**22
_BLANK = 0


@dataclass
class Ledger:
    """The 64-bit hashes of the images that were trained on, and of those that were held out."""

    path: Path
    trained: np.ndarray
    held: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Ledger":
        """The ledger at `path`, or an empty one."""
        if not path.exists():
            return cls(path, np.empty(0, np.uint64), np.empty(0, np.uint64))
        with about(path), reading("a list of held-out images"), np.load(path) as file:
            return cls(path, file["trained"], file["held"])

    def hold_out(self, data: ImageSet, fewest: int) -> np.ndarray:
        """Which images to hold out. New subjects make up the share, or new images where few subjects are named.

        It is `fewest` different images at the least, unless that takes over half of the set or no more are new.
        """
        keys = _keys(data.images)
        subjects = _subjects(data)
        units = np.unique(keys, return_inverse=True)[1] if subjects is None else subjects
        sizes, different = np.bincount(units), np.bincount(units, _is_first(keys))
        trained = np.bincount(units, np.isin(keys, self.trained)) > 0
        held = (np.bincount(units, np.isin(keys, self.held)) > 0) & ~trained
        new = np.flatnonzero(~trained & ~held & (np.bincount(units, keys != _BLANK) > 0))
        total, usable = sizes[held].sum(), different[held].sum()
        for unit in np.random.default_rng(0).permutation(new):
            needed = usable < fewest and total + sizes[unit] <= len(keys) / 2
            if needed or total + sizes[unit] / 2 <= _SHARE * len(keys):
                held[unit], total, usable = True, total + sizes[unit], usable + different[unit]
        if not held.any() and len(new):
            held[new[sizes[new].argmin()]] = True
        self._add(keys[~held[units]], keys[held[units]])
        return held[units]

    def mark_trained(self, data: ImageSet) -> None:
        """Record that a prior has trained on all these images, and save the ledger."""
        self._add(_keys(data.images), self.held)

    def _add(self, trained: np.ndarray, held: np.ndarray) -> None:
        # Subjects share their blank slices, which say nothing of who was seen.
        blank = np.array([_BLANK], np.uint64)
        self.trained = np.setdiff1d(np.union1d(self.trained, trained), blank)
        self.held = np.setdiff1d(np.union1d(self.held, held), blank)
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            np.savez(file, trained=self.trained, held=self.held)


def write_part(path: Path, data: ImageSet, chosen: np.ndarray) -> None:
    """Some of the images, as a file that every command reads."""
    rows, step = np.flatnonzero(chosen), max(1, _VALUES_AT_ONCE // data.images[0].size)
    with replacing_hdf5(path) as file:
        stored = file.create_dataset("images", (len(rows), *data.images.shape[1:]), np.float32)
        for first in range(0, len(rows), step):
            stored[first : first + step] = data.images[rows[first : first + step]]
        if (subjects := _subjects(data)) is not None:
            file["subject"] = subjects[rows]


def different_images(data: ImageSet, chosen: np.ndarray) -> np.ndarray:
    """The rows of the `chosen` images that are not blank, each image once, in a random order."""
    return np.random.default_rng(0).permutation(np.flatnonzero(chosen & _is_first(_keys(data.images))))


def _is_first(keys: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1]) & (keys != _BLANK)


def _subjects(data: ImageSet) -> np.ndarray | None:
    """Numbered from 0. With only a few, to hold one out would take a large part of the images."""
    if data.subjects is None:
        return None
    names, numbers = np.unique(np.ravel(data.subjects), return_inverse=True)
    return numbers if len(names) >= _MIN_SUBJECTS else None


def _keys(images: np.ndarray) -> np.ndarray:
    def key(image: np.ndarray) -> int:
        return int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:8]) if np.ptp(image) else _BLANK

    return np.fromiter(map(key, images), np.uint64, len(images))
