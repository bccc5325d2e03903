"""No command makes a file or folder, hidden or not, that is more readable than its input."""

import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from mri_files import write_bart
from permissions import mode, other_group, usual_umask  # noqa: F401

import injflow
from injflow.jobs.demo import make_raw_scan

pytestmark = pytest.mark.usefixtures("usual_umask")
NAIVE = "--method naive --out out/result.h5"
LIKE = "--prior prior.h5 --like scan.h5 --out out/model.h5"


@pytest.fixture
def raw(workspace):
    make_raw_scan(Path("raw.npy"), 16)
    write_bart("raw", np.load("raw.npy").transpose(1, 2, 0)[:, :, None])
    np.save("maps.npy", np.ones((8, 16, 16), np.complex64))
    return Path("raw.npy")


@contextmanager
def all_private(monkeypatch):
    """Look at all that `out` holds whenever something is renamed or removed, and at the end. Yields what was seen."""
    seen = {}

    def look():
        for path in filter(Path.exists, [Path("out"), *Path("out").rglob("*")]):
            seen[path.name] = seen.get(path.name, 0) | mode(path)

    def watched(call):
        return lambda *given, **options: (look(), call(*given, **options))[1]

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield seen
    look()
    assert len(seen) > 1 and not {name: oct(bits) for name, bits in seen.items() if bits & 0o077}


@pytest.mark.parametrize(
    ("private", "line", "hidden"),
    [
        ("raw.npy", "import raw.npy --out out/scan.h5", ".tmp"),
        ("raw.hdr", "import raw.cfl --out out/scan.h5", ".tmp"),
        ("maps.npy", f"reconstruct raw.npy --coil-maps maps.npy {NAIVE}", ".imported"),
        ("raw.npy", f"reconstruct raw.npy {NAIVE}", ".lock"),
        ("scan.h5", f"reconstruct scan.h5 --chunk 1 {NAIVE}", ".npz"),
        ("scan.h5", "export scan.h5 --out out/scan.png", ".tmp"),
        ("unseen.npy", "simulate unseen.npy --operator mri --out out/scan.h5", ".tmp"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                ("scan.h5", f"reconstruct scan.h5 --chunk 1 --workers 2 {NAIVE}", ".npz"),
                ("unseen.npy", "evaluate prior.h5 unseen.npy --out out", ".tmp"),
                ("images.npy", f"calibrate images.npy --count 24 --config quick.toml {LIKE}", ".tmp"),
            )
        ),
    ],
)
def test_a_private_input_gives_private_files(run, raw, monkeypatch, private, line, hidden):
    Path(private).chmod(0o600)
    with all_private(monkeypatch) as seen:
        run(line)
    assert any(name.endswith(hidden) for name in seen)


def test_every_export_of_a_private_result_is_private(run, raw, monkeypatch):
    run("reconstruct raw.npy --accelerate 2 --method sense --out result.h5")
    assert mode("result.h5") == 0o644
    Path("result.h5").chmod(0o600)
    with all_private(monkeypatch):
        for name in ("a.png", "a.nii.gz", "a.tif", "a.npz", "a.cfl", "series --format dicom"):
            run(f"export result.h5 --out out/{name}")
        run("compare result.h5 --out out/scores.csv")
        injflow.load_result("result.h5").export("out/python.nii")


@pytest.mark.parametrize("bits", [0o600, 0o640, 0o644])
def test_python_remembers_who_could_read_the_scan(raw, other_group, bits):  # noqa: F811
    os.chown(raw, -1, other_group)
    raw.chmod(bits)
    scan = injflow.read_scan(raw)
    raw.unlink()
    result = injflow.reconstruct(scan, method="naive", device="cpu")
    injflow.save_result(result, "result.h5")
    result.export("result.npz")
    assert mode("result.h5") == mode("result.npz") == bits
    assert (Path("result.npz").stat().st_gid == other_group) == (bits == 0o640)


def test_each_result_of_a_batch_follows_its_own_scan_even_if_it_is_up_to_date(run, raw):
    line = "reconstruct raw.npy scan.h5 --method naive --out out"
    run(line)
    raw.chmod(0o600)
    assert "raw.h5 is up to date" in run(line).out
    assert (mode("out/raw.h5"), mode("out/scan.h5")) == (0o600, 0o644)


def test_what_a_killed_run_on_a_raw_scan_left_goes_with_the_next_run(run):
    for name in (".result.h5.imported", "..result.h5.imported.0123abcd.tmp", "..result.h5.imported.lock"):
        Path(name).touch()
    run("reconstruct scan.h5 --method naive --out result.h5")
    assert not list(Path().glob(".*"))
