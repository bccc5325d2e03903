import gzip

import h5py
import numpy as np
import pytest

from injflow.errors import InputError
from injflow.readers import read_images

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
    assert found.subjects.tolist() == list("aabbc")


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
