import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def working_bwrap():
    if not shutil.which("bwrap"):
        pytest.skip("bwrap isn't installed")
    trial = subprocess.run(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"bwrap can't make namespaces here: {trial.stderr.strip()}")
