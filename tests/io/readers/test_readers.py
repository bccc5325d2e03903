import gzip
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
from image_files import save_v73

from injflow.core.errors import InputError
from injflow.io.readers import read_images, scratch, source

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 6, 7), dtype=np.uint8)
IDX = bytes([0, 0, 8, 3]) + np.array(IMAGES.shape, ">u4").tobytes() + IMAGES.tobytes()


def hdf5(file):
    with h5py.File(file, "w") as opened:
        opened["images"] = IMAGES


FORMS = {
    "npy": lambda file: np.save(file, IMAGES),
    "with a channel axis": lambda file: np.save(file, IMAGES[:, None]),
    "column-major": lambda file: np.save(file, np.asfortranarray(IMAGES)),
    "big-endian doubles": lambda file: np.save(file, (IMAGES / 255).astype(">f8")),
    "npz": lambda file: np.savez_compressed(file, images=IMAGES, labels=np.arange(5)),
    "npz without names": lambda file: np.savez(file, IMAGES),
    "idx": lambda file: file.write(IDX),
    "gzipped idx": lambda file: file.write(gzip.compress(IDX)),
    "hdf5": hdf5,
    "MATLAB v5": lambda file: scipy.io.savemat(file, {"images": IMAGES[:, None]}, do_compression=True),
}


def saved(tmp_path, write):
    path = tmp_path / "scans é.DAT"
    with path.open("w+b") as file:
        write(file)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_images(tmp_path, form):
    images = read_images(saved(tmp_path, FORMS[form])).images
    assert images.dtype == np.float32
    np.testing.assert_array_equal(images, IMAGES[:, None] / np.float32(255))


@pytest.mark.parametrize("form", FORMS)
def test_a_file_cut_anywhere_is_refused(tmp_path, form):
    path = saved(tmp_path, FORMS[form])
    content = path.read_bytes()
    for length in [*range(12), *np.linspace(12, len(content) - 1, 15, dtype=int)]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=path.name):
            read_images(path)


def test_other_types_keep_their_values_and_subjects_are_read(tmp_path):
    values = IMAGES.astype(np.int16) * 8 - 1000
    found = read_images(saved(tmp_path, lambda file: np.savez(file, images=values, subject=list("aabbc"))))
    np.testing.assert_array_equal(found.images[:, 0], values)
    assert found.subjects.tolist() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("cause", "write"),
    [
        ("channels last", lambda file: np.save(file, np.zeros((5, 8, 8, 3)))),
        ("5×42", lambda file: np.save(file, IMAGES.reshape(5, -1))),
        ("0×6×7", lambda file: np.save(file, IMAGES[:0])),
        ("complex", lambda file: np.save(file, IMAGES * 1j)),
        ("infinite", lambda file: np.save(file, IMAGES * 1e300)),
        ("pickle", lambda file: np.save(file, np.array([{}, {}]))),
        ("found: a, b", lambda file: np.savez(file, a=IMAGES, b=IMAGES)),
        ("not a .npy", lambda file: file.write(b"1,2,3\n4,5,6\n")),
    ],
)
def test_what_cannot_be_images_is_refused_with_the_cause(tmp_path, cause, write):
    with pytest.raises(InputError, match=cause):
        read_images(saved(tmp_path, write))


def test_a_file_of_several_sets_needs_a_name_and_takes_the_subjects_beside_it(tmp_path):
    with h5py.File(path := tmp_path / "sets.h5", "w") as file:
        file.update({"train/images": IMAGES, "train/subject": ["Åsa", "Bo", "Åsa", "Bo", "Bo"], "test/images": IMAGES})
    with pytest.raises(InputError, match="--variable"):
        read_images(path)
    assert read_images(path, variable="/train/images").subjects.tolist() == [1, 0, 1, 0, 0]
    assert read_images(path, variable="test/images").subjects is None


@pytest.mark.parametrize("save", [lambda path, **arrays: scipy.io.savemat(path, arrays), save_v73], ids=["v5", "v7.3"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((9, 6, 6), (1, 2, 0)), ((9, 6, 6), (0, 1, 2)), ((9, 2, 6, 7), (2, 3, 1, 0)), ((9, 2, 6, 7), (0, 1, 2, 3))],
)
def test_matlab_may_have_the_count_last_or_first(tmp_path, save, shape, axes):
    images = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    save(tmp_path / "x.mat", stack=images.transpose(axes), spacing=np.ones((1, 3)))
    np.testing.assert_array_equal(read_images(tmp_path / "x.mat").images, images.reshape(9, -1, *shape[-2:]))


def test_an_ambiguous_matlab_array_says_how_it_was_read(tmp_path, caplog):
    scipy.io.savemat(tmp_path / "x.mat", {"images": IMAGES})
    assert read_images(tmp_path / "x.mat").images.shape == (5, 1, 6, 7)
    assert "read as B×H×W" in caplog.text


def test_matlab_cells_are_images_and_subjects(tmp_path):
    cells = np.empty(5, object)
    cells[:] = list(IMAGES)
    scipy.io.savemat(tmp_path / "x.mat", {"images": cells, "subject": np.array(["x", "yy", "x", "z", "z"], object)})
    found = read_images(tmp_path / "x.mat")
    np.testing.assert_array_equal(found.images[:, 0], IMAGES / np.float32(255))
    assert found.subjects.tolist() == [0, 1, 0, 2, 2]


@pytest.mark.parametrize(
    ("values", "bounds"),
    [(IMAGES, (0, 1)), (IMAGES / 255, (0, 1)), (IMAGES / 300, (0, np.inf)), (IMAGES - 9.0, (-np.inf, np.inf))],
)
def test_bounds_are_those_of_the_images_before_resampling(tmp_path, values, bounds):
    assert read_images(saved(tmp_path, lambda file: np.save(file, values)), size=4).bounds == bounds


def test_a_large_set_lies_on_disk_and_memory_does_not_grow_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "MEMORY_BYTES", 2**16)
    monkeypatch.setattr(source, "BLOCK_VALUES", 2**16)
    peaks = []
    for count in (300, 3000):
        images = np.random.default_rng(0).integers(0, 4096, (count, 32, 32), np.uint16)
        np.savez(tmp_path / "set.npz", images=images)
        tracemalloc.start()
        found = read_images(tmp_path / "set.npz").images
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert isinstance(found, np.memmap)
        np.testing.assert_array_equal(found[:, 0], images)
    assert peaks[1] < 1.5 * peaks[0]


def test_no_room_on_disk_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "MEMORY_BYTES", 0)
    usage = scratch.shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(scratch.shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(InputError, match="TMPDIR"):
        read_images(saved(tmp_path, FORMS["npy"]))


def npy_header(file, shape):
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})


def gzipped_idx_header(file, shape):
    file.write(gzip.compress(bytes([0, 0, 8, 3]) + np.array(shape, ">u4").tobytes()))


def empty_hdf5(file, shape):
    with h5py.File(file, "w") as opened:
        opened.create_dataset("images", shape, "f4", chunks=(1, 8, 8))


@pytest.mark.parametrize("declare", [npy_header, gzipped_idx_header, empty_hdf5])
@pytest.mark.parametrize("shape", [(10**7 + 1, 8, 8), (8, 16_385, 8), (10**6, 1024, 1024), (2**32 - 1,) * 3])
def test_a_file_that_declares_too_much_is_refused_from_its_header(tmp_path, declare, shape):
    if declare is empty_hdf5:
        shape = tuple(min(side, 2**20 if max(shape) > 10**8 else side) for side in shape)
    with pytest.raises(InputError, match="above the limit"):
        read_images(saved(tmp_path, lambda file: declare(file, shape)))


def test_a_size_above_the_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match="above the limit"):
        read_images(saved(tmp_path, FORMS["npy"]), size=10**6)
