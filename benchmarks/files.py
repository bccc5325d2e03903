"""How the time and memory of reading images and exporting results grow with ten times the images."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pydicom
from common import injflow, print_table
from PIL import Image

SIDE = 128
COUNTS = (400, 4000)


def image(index: int) -> np.ndarray:
    return np.random.default_rng(index).integers(0, 4096, (SIDE, SIDE), np.uint16)


def array_file(path: Path, count: int) -> None:
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("images", (count, SIDE, SIDE), np.uint16)
        for index in range(count):
            stored[index] = image(index)


def png_folder(path: Path, count: int) -> None:
    path.mkdir()
    for index in range(count):
        Image.fromarray(image(index)).save(path / f"{index}.png", compress_level=1)


def dicom_folder(path: Path, count: int) -> None:
    path.mkdir()
    for index in range(count):
        data = pydicom.Dataset()
        data.SOPClassUID, data.PatientID = pydicom.uid.CTImageStorage, str(index // 100)
        data.ImageOrientationPatient, data.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, index % 100]
        data.set_pixel_data(image(index), "MONOCHROME2", 12)
        data.save_as(path / str(index), enforce_file_format=True)


def result_file(path: Path, count: int) -> None:
    with h5py.File(path, "w") as file:
        mean = file.create_dataset("summary/mean", (count, 1, SIDE, SIDE), np.float32)
        for index in range(count):
            mean[index] = image(index)
        for name in (
            "summary/std",
            "summary/lower",
            "summary/upper",
            "reconstruction/projection",
            "reconstruction/naive",
        ):
            file[name] = mean
        file["diagnostics/misfit"] = file["diagnostics/converged"] = np.ones(count)
        file.attrs["kind"] = "result"
        file["summary"].attrs.update(level=0.9, calibrated=False)


def measure(label: str, make: Callable[[Path, int], None], command: str, ending: str = "") -> dict[str, object]:
    row: dict[str, object] = {"command": label}
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            make(path := Path(folder, "input"), count)
            before = os.times()
            cost = injflow(command, path, *(["--out", f"{path}{ending}"] if ending else []))
            seconds = sum(os.times()[2:4]) - sum(before[2:4])
        row[f"{count:,} images"] = f"{seconds:.1f} s, {1000 * cost.peak_gb:.0f} MB"
    return row


def main() -> None:
    inputs = {"HDF5": array_file, "a folder of PNG": png_folder, "a folder of DICOM": dicom_folder}
    rows = [measure(f"`inspect`, {name}", make, "inspect") for name, make in inputs.items()]
    rows += [measure(f"`export` to `{ending}`", result_file, "export", ending) for ending in (".nii", ".tif", ".npz")]
    print_table(rows)


if __name__ == "__main__":
    main()
