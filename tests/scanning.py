"""What the tests of `injflow import` share. They run in an empty folder, and need no prior."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from injflow.cli import main
from injflow.io.storage.measurement import load_measurements


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def _run(line):
    shown = io.StringIO()
    with redirect_stdout(shown), redirect_stderr(shown):
        status = main(["import", "--out", "out.h5", *line.split()])
    return status, shown.getvalue()


def imported(line):
    """The measurements, and all that was printed."""
    status, shown = _run(line)
    assert status == 0, shown
    return load_measurements(Path("out.h5")), shown


def refused(line, *phrases, named=None):
    Path("out.h5").write_bytes(b"an earlier file")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    status, shown = _run(line)
    message = shown.partition("error: ")[2]
    assert status == 2 and 1 <= len(message.splitlines()) <= 3, shown
    assert message.startswith(f"{named or line.split()[0]}: ") and all(phrase in message for phrase in phrases), message
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def fourier(array, direction=1):
    transform = np.fft.fft2 if direction == 1 else np.fft.ifft2
    return np.fft.fftshift(transform(np.fft.ifftshift(array, (-2, -1)), norm="ortho"), (-2, -1))


def complex_y(measured):
    return measured.y[:, 0] + 1j * measured.y[:, 1]


def naive(measured):
    return measured.operator.physics().A_dagger(torch.from_numpy(measured.y)).numpy()


def write_v73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            pairs = np.rec.fromarrays([array.real.T, array.imag.T], names="real,imag")
            file[name] = pairs if np.iscomplexobj(array) else array.T
            file[name].attrs["MATLAB_class"] = np.bytes_("single" if array.real.itemsize == 4 else "double")
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64".ljust(124) + b"\0\2IM")
