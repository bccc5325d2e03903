"""What is written is no more readable than what it was made from, and killed writers leave nothing for good."""

import os
import struct
from pathlib import Path

import pytest
from permissions import mode, other_group, usual_umask  # noqa: F401

from injflow.io.storage.access import derived_from
from injflow.io.storage.atomic import replacing, write_text

pytestmark = pytest.mark.usefixtures("usual_umask")
OUT = Path("out.txt")
NOBODY = 2**32 - 1


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def file(name, bits, group=-1):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.chown(path, -1, group)
    path.chmod(bits)
    return path


def written(*inputs, out=OUT):
    with derived_from(*inputs):
        write_text(out, "new")
    return mode(out)


@pytest.mark.parametrize(
    ("inputs", "old", "expected"),
    [
        ([0o644], None, 0o644),
        ([0o444], None, 0o644),
        ([0o600], None, 0o600),
        ([0o400], None, 0o600),
        ([0o604], None, 0o600),
        ([0o660], None, 0o640),
        ([0o644, 0o640], None, 0o640),
        ([0o640, 0o600, 0o644], None, 0o600),
        ([0o600], 0o666, 0o600),
        ([0o640], 0o666, 0o640),
        ([0o640], 0o600, 0o600),
        ([0o644], 0o600, 0o600),
        ([0o644], 0o664, 0o664),
    ],
)
def test_the_most_private_of_the_inputs_and_the_old_output_decides(inputs, old, expected):
    if old:
        file(OUT, old)
    assert written(*(file(f"{row}.npy", bits) for row, bits in enumerate(inputs))) == expected


def test_the_umask_still_holds():
    os.umask(0o077)
    assert written(file("scan.npy", 0o640)) == 0o600


def test_a_groups_scan_is_read_by_that_group_and_no_other(other_group, monkeypatch):  # noqa: F811
    scan = file("scan.npy", 0o640, other_group)
    assert written(scan, out=Path("new/out.txt")) == 0o640 and mode("new") == 0o750
    assert Path("new").stat().st_gid == Path("new/out.txt").stat().st_gid == other_group
    assert written(scan, file("ours.npy", 0o640)) == 0o600
    assert written(scan, out=file("ours.txt", 0o640)) == 0o600

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    assert written(scan, out=Path("not a member.txt")) == 0o600


def test_a_folder_guards_its_files_and_counts_each():
    scan = file("ward/day/scan.npy", 0o644)
    assert written(Path("ward")) == 0o644
    Path("ward").chmod(0o700)
    Path("link.npy").symlink_to(scan)
    for row, given in enumerate((scan, Path("ward"), Path("link.npy"))):
        assert written(given, out=Path(f"{row}.txt")) == 0o600
    assert written(scan, out=Path("ward/out.txt")) == 0o644
    file("images/1.png", 0o644), file("images/deep/2.png", 0o600)
    assert written(Path("images")) == 0o600


def set_acl(path, kind, group_bits):
    """The owner, user 4321, the group, the mask and all others."""
    entries = (1, 7, NOBODY), (2, 5, 4321), (4, group_bits, NOBODY), (16, 5, NOBODY), (32, 0, NOBODY)
    content = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", content)
    except (AttributeError, OSError):
        pytest.skip("the file system has no access control lists")


def test_an_access_control_list_lets_nobody_new_in():
    set_acl(scan := file("scan.npy", 0o600), "access", 0)
    assert mode(scan) == 0o750 and written(scan) == 0o600
    Path("share").mkdir()
    set_acl("share", "default", 5)
    assert written(file("group.npy", 0o640), out=Path("share/out.txt")) == 0o640
    assert "system.posix_acl_access" not in os.listxattr("share/out.txt")


def test_a_dead_writers_files_go_and_a_live_writers_stay():
    dead = [file(name, 0o644) for name in (".out.txt.0123abcd.tmp", ".out.txt.0123abcd.lock", ".out.txt.aaaaaaaa.lock")]
    users = file(".out.txt.notes.tmp", 0o644)
    with replacing(OUT) as slow:
        assert not any(map(Path.exists, dead))
        slow.write_text("slow")
        write_text(OUT, "quick")
    assert OUT.read_text() == "slow" and set(Path().iterdir()) == {OUT, users}
