"""A user's mistake exits with status 2, names the file and the cause in a few lines, and changes nothing."""

import errno
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import RECONSTRUCT, TRAIN, rewrite, set_attribute

OUT = "old.h5"
SIMULATE = "simulate images.npy --operator mask --out "


def remove(name):
    Path(name).unlink()


def truncate(name):
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])


def with_nan(values):
    values = values.astype(float)
    values.flat[5] = np.nan
    return values


def refused(run, line, *phrases):
    Path(OUT).write_bytes(b"an earlier result")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    message = run(line, status=2).err
    assert 1 <= len(message.splitlines()) <= 3, message
    assert all(phrase in message for phrase in phrases), message
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("damage", "cause"), [(remove, "no such file"), (truncate, "truncated")])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        (TRAIN + OUT, "images.npy"),
        (SIMULATE + OUT, "images.npy"),
        (RECONSTRUCT + OUT, "scan.h5"),
        (RECONSTRUCT + OUT, "prior.h5"),
        ("inspect prior.h5", "prior.h5"),
        ("export scan.h5 --out old.png", "scan.h5"),
    ],
)
def test_a_missing_or_truncated_file(run, line, name, damage, cause):
    damage(name)
    refused(run, line, name, cause)


@pytest.mark.parametrize(
    ("cause", "change"),
    [("NaN", with_nan), ("4 or more", lambda images: images[:2]), ("the same", np.ones_like)],
)
def test_bad_training_images(run, cause, change):
    np.save("images.npy", change(np.load("images.npy")))
    refused(run, TRAIN + OUT, "images.npy", cause)


@pytest.mark.parametrize(
    ("file", "name", "change", "cause"),
    [
        ("scan.h5", "y", with_nan, "NaN"),
        ("scan.h5", "y", np.transpose, "B×64"),
        ("scan.h5", "y", lambda y: y[:0], "no measurements"),
        ("scan.h5", "y", lambda y: y * 1j, "complex"),
        ("scan.h5", "y", None, "/y is missing"),
        ("scan.h5", "operator/matrix", with_nan, "NaN"),
        ("scan.h5", "operator/matrix", np.transpose, "m×256"),
        ("scan.h5", "operator/matrix", np.zeros_like, "measures nothing"),
        ("scan.h5", "operator/coil_maps", lambda _: np.ones(3), "coil_maps"),
        ("scan.h5", "noise_std", lambda _: np.ones(3), "broadcast"),
        ("scan.h5", "x_true", lambda truth: truth[:1], "/x_true"),
        ("prior.h5", "weights/codes", with_nan, "NaN"),
        ("prior.h5", "weights/flow.scale", None, "flow.scale is missing"),
        ("prior.h5", "weights/flow.scale", np.ravel, "needs 1×1×1"),
    ],
)
def test_a_bad_dataset(run, file, name, change, cause):
    rewrite(file, name, change)
    refused(run, RECONSTRUCT + OUT, file, cause)


@pytest.mark.parametrize(
    ("file", "node", "name", "value", "cause"),
    [
        ("scan.h5", "y", "noise_std", -1, "negative"),
        ("scan.h5", "y", "noise_std", np.nan, "finite"),
        ("scan.h5", "y", "noise_std", None, "noise_std"),
        ("scan.h5", "operator", "kind", "sonar", "sonar"),
        ("scan.h5", "operator", "gain", "high", "gain"),
        ("scan.h5", "operator", "image_shape", [16, 16], "(C, H, W)"),
        ("scan.h5", "operator", "centre_offset", 1.5, "centre_offset"),
        ("prior.h5", "/", "format_version", 99, "Upgrade"),
        ("prior.h5", "/", "kind", "result", "a prior file is needed"),
        ("prior.h5", "/", "architecture", "{", "damaged"),
    ],
)
def test_a_bad_attribute(run, file, node, name, value, cause):
    set_attribute(file, node, name, value)
    refused(run, RECONSTRUCT + OUT, file, cause)


def test_a_size_that_does_not_fit_the_prior(run):
    run("simulate unseen.npy --operator mask --size 8 --out scan.h5")
    refused(run, RECONSTRUCT + OUT, "scan.h5", "1×8×8", "prior.h5", "1×16×16")


def test_a_mask_that_is_not_the_one_used(run):
    run("simulate unseen.npy --operator mri --out scan.h5")
    rewrite("scan.h5", "operator/mask", np.fft.fftshift)
    refused(run, RECONSTRUCT + OUT, "scan.h5", "shifted")


def test_a_damaged_weight(run):
    with h5py.File("prior.h5") as file:
        place = file["weights/codes"].id.get_chunk_info(0).byte_offset
    content = bytearray(Path("prior.h5").read_bytes())
    content[place] ^= 1
    Path("prior.h5").write_bytes(content)
    refused(run, RECONSTRUCT + OUT, "prior.h5", "damaged")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (RECONSTRUCT + "scan.h5", "one of the inputs"),
        (RECONSTRUCT + "./prior.h5", "one of the inputs"),
        (TRAIN + "train.toml", "one of the inputs"),
        (TRAIN + ".", "folder"),
        (TRAIN + "scan.h5/prior.h5", "not a writable folder"),
        (TRAIN + OUT + " --minutes -1", "minutes"),
        (TRAIN + OUT + " --device cuda:99", "cuda:99"),
        (RECONSTRUCT + OUT + " --level 90", "level"),
        (RECONSTRUCT + OUT + " --method best", "best"),
        (SIMULATE + OUT + " --angles 4", "--angles"),
        ("train images.npy --config quick.toml --out old.h5", "quick.toml: there is no setting called draws"),
        ("train images.npy --config scan.h5 --out old.h5", "scan.h5: cannot be read as TOML"),
        ("export scan.h5 --out picture.gif", ".png"),
    ],
)
def test_a_bad_command_line(run, line, cause):
    refused(run, line, cause)


def test_a_full_disk_leaves_the_old_output_whole(run, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr("os.fsync", full)
    refused(run, SIMULATE + OUT, OUT, "No space left")


def test_a_reader_keeps_the_old_file_while_it_is_replaced(run):
    with h5py.File("scan.h5") as reader:
        run(SIMULATE + "scan.h5")
        assert reader["y"][()].shape == (3, 64)
    with h5py.File("scan.h5") as reader:
        assert reader["y"].shape == (100, 1, 16, 16)


def test_a_config_that_is_not_utf_8(run):
    Path("quick.toml").write_text("draws = 8", encoding="utf-16")
    refused(run, RECONSTRUCT + OUT, "quick.toml", "must be UTF-8")


@pytest.mark.parametrize("line", [SIMULATE + "x.h5", "export scan.h5 --images 0 --dpi 20 --out x.png"])
def test_a_replaced_output_keeps_its_mode_and_its_link(run, line):
    (target := Path("elsewhere/target")).parent.mkdir()
    target.write_text("old")
    target.chmod(0o640)
    (link := Path(line.split()[-1])).symlink_to(target)
    run(line)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640 and target.read_bytes().startswith(b"\x89")
    assert list(target.parent.iterdir()) == [target]
