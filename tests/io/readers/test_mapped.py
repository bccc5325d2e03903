"""Arrays that are read from their file a part at a time."""

import os
import tracemalloc

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from injflow import InputError
from injflow.io.importers.files import open_bart, open_matlab, open_npy
from injflow.io.readers import mapped, matlab_large

VALUES = np.arange(6 * 20 * 30).reshape(6, 20, 30).astype(np.complex64)


@pytest.mark.parametrize("order", "CF")
def test_any_part_equals_numpys(tmp_path, monkeypatch, order):
    monkeypatch.setattr(mapped, "_PIECE_BYTES", 2000)
    monkeypatch.setattr(mapped, "_GAP_BYTES", 300)
    np.save(tmp_path / "values.npy", np.asarray(VALUES, ">c8", order))
    array = mapped.Mapped(np.load(tmp_path / "values.npy", mmap_mode="r"))

    @given(st.tuples(*map(st.slices, VALUES.shape)), st.integers(0, 3))
    def check(index, axes):
        assert np.array_equal(array[index[:axes]], VALUES[index[:axes]])

    check()


def test_a_part_that_is_spread_over_the_file_takes_little_memory(tmp_path):
    array = mapped.Mapped(np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.float32, (2**14, 2**10)))
    tracemalloc.start()
    part = array[slice(None), slice(3, 4)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert part.shape == (2**14, 1) and peak < 2**23


@pytest.mark.parametrize(("name", "opener"), [("a.npy", open_npy), ("a.cfl", open_bart), ("a.mat", open_matlab)])
def test_a_file_that_is_cut_short_during_a_read_is_a_plain_error(tmp_path, monkeypatch, name, opener):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(matlab_large, "LARGE_BYTES", 1000)
    np.save("a.npy", VALUES)
    scipy.io.savemat("a.mat", {"kspace": VALUES})
    VALUES.T.tofile("a.cfl")
    (tmp_path / "a.hdr").write_text("# Dimensions\n6 20 30\n")
    with pytest.raises(InputError, match=f"{name} was cut short"), opener(tmp_path / name) as arrays:
        (array,) = arrays.values()
        assert np.array_equal(array[()].squeeze(), VALUES)
        os.truncate(name, 1000)
        array[()]
