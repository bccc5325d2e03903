"""What holds for any content, in every format. The examples are seeded in conftest.py."""

import itertools

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import save_dicom, save_nifti, save_v73
from PIL import Image

from injflow.core.errors import FileError
from injflow.io.readers import read_images, scratch, source


def save_hdf5(path, images):
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=images, chunks=(min(2, len(images)), 3, 3), compression="gzip")


WRITERS = {
    "x.npy": lambda path, images: np.save(path, np.asfortranarray(images)),
    "x.npz": lambda path, images: np.savez_compressed(path, images=images),
    "x.h5": save_hdf5,
    "v5.mat": lambda path, images: scipy.io.savemat(path, {"images": images.transpose(1, 2, 0)[:, :, None]}),
    "v73.mat": lambda path, images: save_v73(path, images=images.transpose(1, 2, 0)[:, :, None]),
    "x.tif": lambda path, images: tifffile.imwrite(path, images, photometric="minisblack"),
    "x.nii.gz": lambda path, images: save_nifti(path, images.T, np.diag([-1, -1, 1, 1])),
    "x.dcm": lambda path, images: save_dicom(path, images if len(images) > 1 else images[0]),
    "x.png": lambda path, images: Image.fromarray(images[0]).save(path),
}
TYPES = {"x.dcm": ["u1", "u2", "i2"], "x.png": ["u1", "u2"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def random_images(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return (rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9)).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(st.data(), st.integers(1, 7), st.integers(5, 9), st.integers(5, 9), st.sampled_from([1, 150, 2**20]))
def test_what_was_written_is_read_in_blocks_of_any_size(folder, name, data, count, height, width, block):
    dtype = data.draw(st.sampled_from(TYPES.get(name, ["u1", "i1", "u2", "i2", "i4", "f4", "f8"])))
    images = random_images(data.draw(st.integers(0, 99)), (1 if name == "x.png" else count, height, width), dtype)
    WRITERS[name](folder / name, images)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_VALUES", block)
        patch.setattr(scratch, "MEMORY_BYTES", block)
        found = read_images(folder / name)
    np.testing.assert_array_equal(found.images[:, 0], images.astype(np.float32) / (255 if dtype == "u1" else 1))
    assert found.bounds[0] <= found.images.min() and found.images.max() <= found.bounds[1]


@given(st.sampled_from(list(itertools.permutations(range(3)))), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_a_volume_gives_the_same_slices_whichever_way_it_is_stored(folder, axes, flips):
    affine = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.2, 0.1, -0.3) * 2, [5, -7, 11])
    volume = nibabel.Nifti1Image(random_images(0, (5, 6, 7), "i2"), affine)
    volume.to_filename(folder / "plain.nii")
    volume.as_reoriented(np.column_stack([axes, flips])).to_filename(folder / "turned.nii")
    plain, turned = read_images(folder / "plain.nii"), read_images(folder / "turned.nii")
    np.testing.assert_array_equal(turned.images, plain.images)
    np.testing.assert_allclose(turned.affines, plain.affines, atol=1e-4)


@pytest.mark.parametrize("name", WRITERS)
def test_a_changed_byte_gives_images_or_a_short_message_and_never_a_crash(folder, name):
    WRITERS[name](path := folder / name, random_images(0, (3, 6, 7), "u2"))
    content, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(40):
        changed = bytearray(content)
        changed[rng.integers(len(content))] ^= rng.integers(1, 256)
        path.write_bytes(changed)
        try:
            assert np.isfinite(read_images(path).images).all()
        except FileError as error:
            assert name in str(error) and len(str(error).splitlines()) <= 3
            refused += 1
    assert refused
