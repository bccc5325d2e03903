"""What the tests of who may read a file share."""

import os
from pathlib import Path

import pytest


def mode(path):
    return Path(path).stat().st_mode & 0o777


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def other_group():
    """One that we may give a file to, and that new files do not get."""
    groups = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    return min(groups) if groups else pytest.skip("this user has only one group")
