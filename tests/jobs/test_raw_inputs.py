"""A raw scan is refused if it changes while it is read, or if a fixed-size prior has another size."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from mri_files import noise, write_bart

import injflow
from injflow.io import importers
from injflow.io.storage.measurement import MeasurementWriter
from injflow.jobs import reconstruct
from injflow.jobs.demo import make_raw_scan

AXES = "--axes slice,coil,row,column"


@pytest.fixture
def raw(workspace):
    np.save("raw.npy", noise(3, 2, 16, 16).astype(np.complex64))
    np.save("maps.npy", np.ones((2, 16, 16), np.complex64))
    write_bart("raw", noise(16, 16, 1, 2))
    np.savez("y.npz", y=np.ones((2, 20)))
    np.save("A.npy", noise(20, 16).real)


def overwrite(path, target=None):
    content = path.read_bytes()
    with (target or path).open("wb" if target else "r+b") as file:
        file.write(content[:-4] + b"   \n")


def keeping_times(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def by_rename(path):
    before, new = path.stat(), Path("new")
    overwrite(path, new)
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    new.replace(path)


def cut_short(path):
    os.truncate(path, 100)


def after(monkeypatch, owner, name, change):
    """Make the change once, after the first call of that function."""
    original, pending = getattr(owner, name), [change]

    def call(*given, **options):
        value = original(*given, **options)
        while pending:
            pending.pop()()
        return value

    monkeypatch.setattr(owner, name, call)


@pytest.mark.parametrize(
    ("line", "name", "change"),
    [
        *((f"import raw.npy {AXES}", "raw.npy", how) for how in (overwrite, keeping_times, by_rename, cut_short)),
        (f"reconstruct raw.npy --method naive {AXES}", "raw.npy", keeping_times),
        (f"import raw.npy --coil-maps maps.npy {AXES}", "maps.npy", keeping_times),
        ("import raw.cfl", "raw.hdr", keeping_times),
        ("import y.npz --operator-file A.npy --noise-std 1", "A.npy", by_rename),
    ],
)
def test_a_file_that_changes_during_import_gives_no_output(run, raw, monkeypatch, line, name, change):
    before = set(Path().iterdir())
    after(monkeypatch, MeasurementWriter, "add", lambda: change(Path(name)))
    assert f"{name} changed during the run" in run(f"{line} --out out.h5", status=2).err
    assert set(Path().iterdir()) == before


def test_a_change_between_opening_and_hashing_is_refused_in_python(raw, monkeypatch):
    after(monkeypatch, importers, "read_mri", lambda: by_rename(Path("raw.cfl")))
    with pytest.raises(injflow.InputError, match=r"raw\.cfl changed"):
        injflow.read_scan("raw.cfl")


def test_a_write_through_a_memory_map_is_refused(run, raw, monkeypatch):
    mapped = np.load("raw.npy", mmap_mode="r+")
    mapped *= 2
    after(monkeypatch, MeasurementWriter, "add", lambda: np.negative(mapped, mapped))
    assert "raw.npy changed" in run(f"import raw.npy {AXES} --out out.h5", status=2).err


def test_a_new_mode_is_no_change(run, raw, monkeypatch):
    after(monkeypatch, MeasurementWriter, "add", lambda: Path("raw.npy").chmod(0o444))
    run(f"import raw.npy {AXES} --out out.h5")
    assert injflow.read_scan("out.h5").y.shape[0] == 3


def test_a_measurement_file_that_changes_between_chunks_is_refused_whatever_its_times(run, monkeypatch):
    after(monkeypatch, reconstruct, "_join", lambda: by_rename(Path("scan.h5")))
    assert "scan.h5 changed" in run("reconstruct scan.h5 --method naive --chunk 1 --out out.h5", status=2).err
    assert not Path("out.h5").exists()


@pytest.mark.parametrize("side", [12, 24])
def test_a_fixed_size_prior_refuses_another_size_unless_it_is_asked_for(run, side):
    make_raw_scan(Path("raw.npy"), side)
    before = set(Path().iterdir())
    line = "reconstruct raw.npy --prior prior.h5 --config quick.toml --method projection --out out.h5"
    message = run(line, status=2).err.partition("error: ")[2]
    assert message.startswith("raw.npy holds") and f"{side}×{side}" in message and "--size 16" in message
    assert set(Path().iterdir()) == before
    run(f"{line} --size 16")
    with h5py.File("out.h5") as file:
        assert file["summary/mean"].shape == (1, 1, 16, 16)
