"""docs/custom-sandbox.md, as a reader would follow it."""

import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

PLUGIN = Path(__file__).parents[1]
ROOT = PLUGIN.parents[1]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/custom-sandbox.md").read_text(), re.DOTALL)


def test_the_first_sandbox_runs_a_cell(tmp_path):
    (tmp_path / "my-home/components").mkdir(parents=True)
    shutil.copy(ROOT / "components/hash_tool.py", tmp_path / "my-home/components")
    (tmp_path / "my-home/settings.yaml").write_text(blocks("yaml")[0])
    printed = subprocess.check_output([sys.executable, "-c", blocks("python")[0]], cwd=tmp_path, text=True)
    assert hashlib.md5(Path("/etc/passwd").read_bytes()).hexdigest() in printed


def test_the_last_example_runs_a_program(tmp_path):
    (tmp_path / "my-home").mkdir()
    printed = subprocess.check_output([sys.executable, "-c", blocks("python")[-1]], cwd=tmp_path, text=True)
    assert printed == "b'a\\nb\\n' 0\n"


def test_the_page_prints_the_plugin_as_it_is():
    assert blocks("python")[1] == (PLUGIN / "src/cellhost_bubblewrap/__init__.py").read_text()
    assert blocks("toml")[0] in (PLUGIN / "pyproject.toml").read_text()


def test_the_pages_test_passes(working_bwrap, tmp_path):
    (tmp_path / "test_page.py").write_text(blocks("python")[2])
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "reading"], cwd=tmp_path, check=True)
