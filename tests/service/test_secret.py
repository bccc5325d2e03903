"""The file that keeps a server's secret."""

import pytest

from injflow.service.access import kept_secret


def test_a_secret_is_made_once_for_each_file(tmp_path):
    first, again, other = (kept_secret(tmp_path / "new" / name) for name in "aab")
    assert first == again != other and len(first) == 48
    assert (tmp_path / "new/a").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("fault", ["readable", "link", "empty"])
def test_a_secret_that_others_could_know_is_replaced(tmp_path, fault):
    path, elsewhere = tmp_path / "secret", tmp_path / "elsewhere"
    old = kept_secret(path)
    if fault == "readable":
        path.chmod(0o644)
    elif fault == "link":
        path.symlink_to(path.rename(elsewhere))
    else:
        path.write_text("\n")
    assert kept_secret(path) not in (old, "") and path.lstat().st_mode & 0o777 == 0o600
    assert fault != "link" or elsewhere.read_text().strip() == old
