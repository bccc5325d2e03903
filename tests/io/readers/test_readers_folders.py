import zipfile

import numpy as np
import pytest
from image_files import save_dicom, save_nifti
from PIL import Image

from injflow.core.errors import InputError
from injflow.io.readers import read_images


def save(path, value, sides=(6, 8), form=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full(sides, value, np.uint8)).save(path, form)


def test_a_folder_is_read_in_natural_order_and_strays_are_named(tmp_path, caplog):
    names = ["a/IMG2.PNG", "a/img10.Tiff", "b/deeper/é 1.JPG", "c.dcm"]
    for value, name in enumerate(names):
        save(tmp_path / name, value, form="PNG" if name == "c.dcm" else None)
    strays = {"notes.txt": b"MATLAB made these.", "Thumbs.db": b"\xd0\xcf\x11\xe0", "a/._IMG2.PNG": b"\0\5", "log": b""}
    for name, content in strays.items():
        (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / "sheet.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "")
    np.save(tmp_path / "labels.npy", np.arange(4))
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    found = read_images(tmp_path)
    assert found.names == names and found.subjects is None
    assert (found.images.mean((1, 2, 3)) * 255).round().tolist() == [0, 1, 2, 3]
    assert all(name in caplog.text for name in [*strays, "sheet.xlsx", "labels.npy", "loop", "gone.png"])


def test_a_damaged_image_is_an_error_and_not_a_stray(tmp_path):
    save(tmp_path / "a.png", 1)
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"b\.png: cannot be read"):
        read_images(tmp_path)


def test_a_folder_without_images_says_what_it_has(tmp_path):
    (tmp_path / "a.bmp").write_bytes(b"BM")
    with pytest.raises(InputError, match=r"(?s)no images.*a\.bmp"):
        read_images(tmp_path)


def test_mixed_sizes_need_a_size_and_keep_their_proportions(tmp_path):
    save(tmp_path / "a.png", 0, (16, 16))
    Image.fromarray(np.uint8([[0] + [255] * 7] * 4)).save(tmp_path / "b.png")
    with pytest.raises(InputError, match=r"(?s)16×16 \(a\.png\) and 4×8 \(b\.png\).*--size"):
        read_images(tmp_path)
    images = read_images(tmp_path, size=8).images
    assert images.shape == (2, 1, 8, 8) and images[1, 0, :, 4].tolist() == [0, 0, 1, 1, 1, 1, 0, 0]


def test_subjects_come_from_paths_and_otherwise_each_volume_is_one(tmp_path):
    for name in ("sub-01_T1w.nii", "sub-01_T2w.nii.gz", "sub-02_T1w.nii", "x.nii", "y.nii"):
        save_nifti(tmp_path / name, np.ones((8, 6, 2), np.int16), np.eye(4))
    save_dicom(tmp_path / "z", np.ones((6, 8), np.int16))
    subjects = read_images(tmp_path).subjects.tolist()
    assert [subjects.count(subject) for subject in dict.fromkeys(subjects)] == [4, 2, 2, 2, 1]


def test_mixed_units_are_told_and_mixed_channels_refused(tmp_path, caplog):
    save(tmp_path / "a.png", 9)
    np.save(tmp_path / "b.npy", np.full((6, 8), 900))
    read_images(tmp_path)
    assert "may mix units" in caplog.text
    np.save(tmp_path / "c.npy", np.ones((1, 2, 6, 8)))
    with pytest.raises(InputError, match="different numbers of channels"):
        read_images(tmp_path)
