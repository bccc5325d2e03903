"""Telling a reserved file whose copy stopped from a whole scan that ends in zeros."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from mri_files import lines_of, noise, write_bart, write_ismrmrd
from scipy.io import savemat

from injflow.service import unwritten
from injflow.service.arrival import may_be_a_stalled_copy

LINES = np.arange(64)
MASKS = {"full": LINES >= 0, "every fourth line": LINES % 4 == 0, "partial Fourier": LINES < 44}


def write_hdf5(kspace, **layout):
    with h5py.File("k.h5", "w") as file:
        file.create_dataset("kspace", data=kspace, **layout)


def write_records(kspace):
    write_ismrmrd(lines_of(kspace), kspace.shape[1:])
    shutil.move("scan.h5", "k.h5")


WRITERS = {
    "npy": lambda kspace: np.save("k.npy", kspace),
    "npy, coils last": lambda kspace: np.save("k.npy", kspace.transpose(1, 2, 0).copy()),
    "npz": lambda kspace: np.savez("k.npz", kspace=kspace),
    "mat": lambda kspace: savemat("k.mat", {"kspace": kspace.T}),
    "cfl": lambda kspace: write_bart("k", kspace.T[:, :, None]),
    "h5": write_hdf5,
    "h5, padded chunks": lambda kspace: write_hdf5(kspace, chunks=(3, 64, 64), maxshape=(None, 64, 64)),
    "h5, compressed": lambda kspace: write_hdf5(kspace, compression="gzip"),
    "h5, ISMRMRD": write_records,
}


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(unwritten, "_BLOCK_BYTES", 4096)


def written(form, coils, mask):
    WRITERS[form](np.where(MASKS[mask][:, None], noise(coils, 64, 64), 0))
    return Path(f"k.{form.partition(',')[0]}")


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("form", WRITERS)
def test_a_whole_scan_does_not_wait(form, mask):
    assert [may_be_a_stalled_copy(written(form, coils, mask), 600) for coils in (1, 8)] == [False, False]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("form", WRITERS)
def test_a_reserved_copy_that_has_stopped_waits(form, mask):
    path = written(form, 8, mask)
    whole = path.read_bytes()
    # With the coils last, a stop between two lines of the second half would be a sound partial Fourier scan.
    for share in (0.1, 0.3, 0.5, 0.63):
        with path.open("wb") as copy:
            copy.write(whole[: int(share * len(whole))])
            copy.truncate(len(whole))
        assert may_be_a_stalled_copy(path, 600), share


def test_a_list_of_zeros_or_a_dark_frame_may_end_a_file():
    with h5py.File("k.h5", "w") as file:
        file["data"], file["dark"], file["key"] = noise(8, 64).real, np.zeros((64, 64)), np.r_[1, np.zeros(4000)]
    assert not may_be_a_stalled_copy(Path("k.h5"), 600)
