"""A scan's file is read a few slices at a time, whatever its size and its order of axes."""

from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.io
from mri_files import noise, write_bart
from scanning import folder, refused  # noqa: F401

from injflow.io.importers.formats import open_arrays
from injflow.io.importers.mri_axes import Stack
from injflow.io.readers.matlab_large import LargeArray

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr("injflow.io.readers.matlab_large.LARGE_BYTES", 400)
    monkeypatch.setattr("injflow.io.readers.matlab_large._PIECE_BYTES", 100)
    monkeypatch.setattr("injflow.io.readers.scratch.MEMORY_BYTES", 0)
    monkeypatch.setattr("injflow.io.readers.mapped._PIECE_BYTES", 64)


@pytest.mark.parametrize("compressed", [False, True])
def test_a_large_matlab_variable_stays_on_disk_and_has_its_values(all_are_large, compressed):
    values = noise(5, 7, 9)
    large = {
        "k": values.astype("c8"),
        "long_name": values,
        "real": values.real,
        "whole": (99 * values.real).astype("i2"),
    }
    others = {"small": np.ones((1, 2)), "mask": values.real > 0, "scan": {"raw": values}, "note": "text " * 200}
    scipy.io.savemat("scan.mat", large | others, do_compression=compressed)
    with open_arrays(Path("scan.mat")) as arrays:
        assert {name for name, array in arrays.items() if isinstance(array, LargeArray)} == large.keys()
        for name, expected in large.items():
            np.testing.assert_array_equal(arrays[name][1:3, :, 4:], expected[1:3, :, 4:], strict=True)
        np.testing.assert_array_equal(arrays["scan.raw"], values)
        assert arrays["mask"].dtype == bool and arrays["small"].shape == (1, 2) and arrays["note"] == others["note"]


@pytest.mark.parametrize("compressed", [False, True])
def test_a_large_matlab_variable_that_is_cut_short_is_refused(all_are_large, compressed):
    scipy.io.savemat("scan.mat", {"kspace": noise(16, 16)}, do_compression=compressed)
    Path("scan.mat").write_bytes(Path("scan.mat").read_bytes()[:-50])
    refused("scan.mat", "truncated")


def test_interleaved_images_are_read_several_at_a_time(monkeypatch):
    class Counting:
        shape, dtype, reads = (4, 4, 2, 7), np.dtype(complex), 0

        def __getitem__(self, index):
            self.reads += 1
            return values[index]

    values, array = noise(*Counting.shape), Counting()
    monkeypatch.setattr("injflow.io.importers.mri_axes._RUN_BYTES", 3 * 16 * 16)
    stack = Stack(array, ["row", "column", "echo", "slice"], ["row", "column"])
    np.testing.assert_array_equal(np.stack([stack.read(number) for number in range(14)], 2), values.reshape(4, 4, 14))
    assert array.reads == 6


@pytest.mark.parametrize("name", ["scan.npy", "scan.cfl", "scan.mat"])
def test_what_has_been_read_does_not_stay_in_memory(name):
    values = np.ones((256, 256, 1, 128), np.complex64)
    writers = {"npy": np.save, "mat": lambda name, values: scipy.io.savemat(name, {"kspace": values})}
    writers.get(name[-3:], lambda name, values: write_bart("scan", values))(name, values)
    before = psutil.Process().memory_info().rss
    with open_arrays(Path(name)) as arrays:
        (array,) = arrays.values()
        assert all(array[:, :, :, first : first + 8].all() for first in range(0, 128, 8))
        assert psutil.Process().memory_info().rss - before < values.nbytes / 2
