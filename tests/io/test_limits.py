"""A small file that declares a huge array is refused from its header, in a process that could not hold the array."""

import gzip
import json
import os
import subprocess
import sys
import zlib
from contextlib import chdir
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from image_files import save_dicom
from mri_files import lines_of, noise, views, write_ismrmrd
from PIL import Image
from pydicom import uid
from scanning import complex_y, folder, fourier, imported, refused, write_v73  # noqa: F401

from injflow.core.errors import InputError
from injflow.io.masks import read_masks
from injflow.io.readers import read_images

LIMITED = """
import contextlib, io, json, resource, sys, time
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from injflow.cli import main
outcomes = {}
for line in json.load(sys.stdin):
    shown, began = io.StringIO(), time.process_time()
    with contextlib.redirect_stdout(shown), contextlib.redirect_stderr(shown):
        status = main(line.split())
    outcomes[line] = status, shown.getvalue(), time.process_time() - began
print(json.dumps(outcomes))
"""
HUGE, ANGLES = (64, 4096, 4096), np.arange(24) * 7.5
SCANS = (
    "unwritten.h5", "one_chunk.h5", "huge_chunk.h5", "virtual.h5", "external.h5", "v73.mat", "text.mat", "zeros.npz",
    "struct.mat", "sparse.mat", "header.h5", "flats.h5", "sinogram.h5", "sinogram.npz", "own.h5", "own_image.h5",
    "slice.npy", "small.npy --size 8192", "small.npz --size 8192", "two_views.npz",
)  # fmt: skip
IMAGES = (
    "images.h5", "images.mat", "images.npz", "volume.nii.gz", "tiles.tif", "blank.png", "deflated.dcm",
    "pictures.npy --size 8192",
)  # fmt: skip
LINES = [
    *(f"{command} {scan}" for scan in SCANS for command in ("inspect", "reconstruct --out out.h5")),
    *(f"simulate --operator mri --out out.h5 {images}" for images in IMAGES),
    *(f"inspect {images}" for images in IMAGES[:-1]),
    "inspect result.h5",
]


def declare(path, name, shape, dtype="c8", chunks=True, **others):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, shape, dtype, chunks=chunks)
        file.update(others)


def declare_v73(path, shape, dtype, kind):
    write_v73(path)
    declare(path, "kspace", shape, dtype)
    with h5py.File(path, "r+") as file:
        file["kspace"].attrs["MATLAB_class"] = np.bytes_(kind)


def write_scans():
    declare("unwritten.h5", "kspace", HUGE, chunks=None)
    declare("one_chunk.h5", "kspace", (8, 4096, 4096), chunks=(1, 8, 8))
    with h5py.File("one_chunk.h5", "r+") as file:
        file["kspace"][0, :8, :8] = 1
    with h5py.File("huge_chunk.h5", "w") as file:
        file.create_dataset("kspace", (32, 32), "c8", chunks=(2**14, 2**14), maxshape=(None, None), compression="gzip")
    with h5py.File("virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((8, 4096, 4096), "c8")
        layout[:] = h5py.VirtualSource("one_chunk.h5", "kspace", layout.shape)
        file.create_virtual_dataset("kspace", layout)
    with h5py.File("external.h5", "w") as file:
        file.create_dataset("kspace", (8, 4096, 4096), "c8", external=[("unwritten.h5", 0, 2**30)])
    declare_v73("v73.mat", HUGE, [("real", "f4"), ("imag", "f4")], "single")
    declare_v73("text.mat", (2**15, 2**15), "u2", "char")
    np.savez_compressed("zeros.npz", kspace=np.zeros((2, 3000, 3000), "c8"))
    scipy.io.savemat("struct.mat", {"scan": {"kspace": np.zeros((3000, 3000), "c16")}}, do_compression=True)
    scipy.io.savemat("sparse.mat", {"A": scipy.sparse.csc_array((2**15, 2**14)), "y": np.ones(2**15)})
    write_ismrmrd(lines_of(noise(8, 4, 16)), (4096, 4096))
    Path("scan.h5").rename("header.h5")
    declare("flats.h5", "exchange/data_white", (2**23, 1, 32), "u2", **{"exchange/data": np.ones((24, 1, 32))})
    declare("sinogram.h5", "sinogram", (100_000, 16_000), "f4", angles=np.linspace(0, 180, 100_000))
    np.savez_compressed("sinogram.npz", sinogram=np.zeros((3000, 16_000), "f4"), angles=np.zeros(3000))
    np.lib.format.open_memmap("slice.npy", "w+", np.complex64, HUGE)
    np.save("small.npy", fourier(views((32, 32))))
    np.savez("small.npz", sinogram=np.ones((24, 32)), angles=ANGLES)
    np.savez("two_views.npz", sinogram=np.ones((2, 16_000)), angles=ANGLES[:2])


def write_own_files():
    declare("own.h5", "y", (64, 2, 4096, 4096), "f4", **{"operator/mask": np.ones((1, 1))})
    declare("own_image.h5", "y", (1, 1, 32, 24), "f4", **{"operator/angles": ANGLES})
    for name, attributes in {
        "own.h5": {"kind": "mri", "image_shape": (1, 4096, 4096)},
        "own_image.h5": {"kind": "ct", "image_shape": (1, 8192, 8192), "detector_count": 32},
    }.items():
        with h5py.File(name, "r+") as file:
            file["operator"].attrs.update(attributes)
            file["y"].attrs["noise_std"] = 0.1
    declare("result.h5", "summary/mean", (64, 1, 4096, 4096), "f4", **{"diagnostics/misfit": np.ones(64)})
    with h5py.File("result.h5", "r+") as file:
        file.attrs.update(kind="result", format_version=1)


def write_images():
    blank = np.zeros((12_000, 12_000), np.uint8)
    declare("images.h5", "images", HUGE, "f4")
    with h5py.File("images.h5", "r+") as file:
        file["images"][0, 0, 0] = 1
    declare_v73("images.mat", HUGE, "f4", "single")
    np.savez_compressed("images.npz", images=blank[None])
    header = nibabel.Nifti1Header()
    header.set_data_shape(HUGE[::-1])
    Path("volume.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(2**20)))
    tifffile.imwrite(
        "tiles.tif",
        iter([zlib.compress(bytes(2**18))] * 64**2),
        shape=(2**14, 2**14),
        dtype="f4",
        tile=(256, 256),
        compression=8,
    )
    Image.fromarray(blank).save("blank.png")
    save_dicom(Path("deflated.dcm"), blank, uid.DeflatedExplicitVRLittleEndian)
    np.save("pictures.npy", np.ones((2, 32, 32)))


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("huge")):
        write_scans()
        write_own_files()
        write_images()
        # Each thread of the linear algebra sets memory aside, which counts towards the limit.
        command, one_thread = [sys.executable, "-c", LIMITED], os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, input=json.dumps(LINES), capture_output=True, text=True, env=one_thread)
        assert done.returncode == 0, done.stderr[-3000:]
        assert not Path("out.h5").exists()
    return json.loads(done.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit on memory")
@pytest.mark.parametrize("line", LINES)
def test_it_is_refused_by_a_stated_limit(outcomes, line):
    status, shown, seconds = outcomes[line]
    assert status == 2 and "above the limit of" in shown, shown
    assert seconds < 10


@pytest.fixture
def none_is_small(monkeypatch):
    for module in ("core.limits", "io.stored_size"):
        monkeypatch.setattr(f"injflow.{module}.SMALL_BYTES", 0)


def test_a_file_that_holds_its_values_is_read_however_it_stores_them(folder, none_is_small):  # noqa: F811
    kspace = noise(64, 4, 128, 128) * (np.arange(128) % 16 == 0)
    np.savez_compressed("scan.npz", kspace=kspace)
    Path("parts").mkdir()
    kspace.tofile("raw.bin")
    with h5py.File("parts/packed.h5", "w") as file:
        file.create_dataset("kspace", data=kspace, compression="gzip")
    for name, source in (("parts/inner.h5", "packed.h5"), ("virtual.h5", "parts/inner.h5")):
        with h5py.File(name, "w") as file:
            layout = h5py.VirtualLayout(kspace.shape, kspace.dtype)
            layout[:] = h5py.VirtualSource(source, "kspace", kspace.shape)
            file.create_virtual_dataset("kspace", layout)
    with h5py.File("linked.h5", "w") as file:
        file["kspace"] = h5py.ExternalLink("parts/packed.h5", "kspace")
        file.create_dataset("unused", HUGE, "f4", chunks=True)
    with h5py.File("external.h5", "w") as file:
        file.create_dataset("kspace", kspace.shape, kspace.dtype, external=[("raw.bin", 0, kspace.nbytes)])
    for name in ("scan.npz", "parts/packed.h5", "virtual.h5", "linked.h5", "external.h5"):
        measured, _ = imported(f"{name} --axes slice,coil,row,column --slices 63 --noise-std 1")
        np.testing.assert_array_equal(complex_y(measured), kspace[63:], err_msg=name)
    Path("parts/packed.h5").unlink()
    refused("virtual.h5", "above the limit")


def test_a_mask_may_be_nearly_all_zeros_but_images_may_not(folder, none_is_small):  # noqa: F811
    volume = np.zeros((256, 256, 32), np.float32)
    volume[3, 4, 5] = 1
    nibabel.save(nibabel.Nifti1Image(volume, None), "plain.nii")
    Path("mask.nii.gz").write_bytes(gzip.compress(Path("plain.nii").read_bytes()))
    assert np.argwhere(read_masks(Path("mask.nii.gz"), None)).tolist() == [[5, 3, 4]]
    assert read_images(Path("plain.nii")).images.sum() == 1
    with pytest.raises(InputError, match="without compression"):
        read_images(Path("mask.nii.gz"))


def test_size_may_enlarge_up_to_its_limit(folder):  # noqa: F811
    np.save("scan.npy", fourier(views((32, 300))))
    assert imported("scan.npy --size 1200 --noise-std 1")[0].image_shape == (1, 1200, 1200)
    refused("scan.npy --size 1201", "above the limit of 1,200")
