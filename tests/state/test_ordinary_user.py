"""Root passes over modes and owners, so the tests in which they matter run again as an ordinary user."""

import os
import tempfile

import pytest

from support import ROOT
from support.confine import as_ordinary_user

TESTS = ["state/test_ownership.py", "discovery/test_imports.py", "workers/test_folders.py"]


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_state_imports_and_deleted_folders_are_the_same_for_an_ordinary_user():
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:  # Only their owner may enter pytest's own folders.
        os.chmod(temp, 0o1777)
        options = ["-q", "-p", "no:cacheprovider", "--basetemp", f"{temp}/tests"]
        finished = as_ordinary_user("-m", "pytest", *options, *(ROOT / "tests" / test for test in TESTS))
    assert finished.returncode == 0, finished.stdout + finished.stderr
