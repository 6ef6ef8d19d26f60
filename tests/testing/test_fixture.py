import subprocess
import sys

import pytest
from click.testing import CliRunner

from cellhost.cli import main

# Other installed plugins can take seconds to import.
PYTEST = ["-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "cellhost"]
AUTHORS_TESTS = """
import pytest

def test_it_is_confined_until_granted(cellhost, tmp_path):
    (outside := tmp_path / "outside").write_text("text")
    assert cellhost.call("reader.read", path=outside)["error_type"] == "denied"
    cellhost.grant("reader", read=[outside])
    assert cellhost.call("reader.read", path=outside) == {"result": "text"}

def test_the_workspace_and_the_config(cellhost):
    (cellhost.workspace / "note").write_text("hello")
    cellhost.configure("reader", suffix="!")
    assert cellhost.call("reader", path="note") == {"result": "hello!"}
    cellhost.configure("reader", suffix=cellhost.workspace)
    assert cellhost.call("reader", path="note") == {"result": f"hello{cellhost.workspace}"}

def test_a_cell_that_doesnt_load_fails_the_test(cellhost, tmp_path):
    (broken := tmp_path / "broken.py").write_text("oops(")
    cellhost.add(broken)
    with pytest.raises(AssertionError, match="line 1: SyntaxError"):
        cellhost.call("broken")
    cellhost.add(broken.rename(tmp_path / "reader.py"))
    with pytest.raises(AssertionError, match="line 1: SyntaxError"):
        cellhost.call("reader", path="note")
"""


def test_an_authors_project(home):
    home.cell("reader", "def _cmd_read(self, path: str): return open(path).read() + self.config.get('suffix', '')")
    home.write("pytest.ini", "[pytest]")
    home.write("test_reader.py", AUTHORS_TESTS)

    done = subprocess.run([sys.executable, *PYTEST], cwd=home.path, capture_output=True, text=True)

    assert "3 passed" in done.stdout, done.stdout
    assert not (home.path / ".cellhost").exists()


def test_a_scaffolded_package_installs_and_passes_its_test(home, venv):
    assert home.cli("new", "--package", "weather-cells", cwd=home.path).returncode == 0
    project = home.path / "weather-cells"
    venv.pip("install", project)

    done = subprocess.run([venv.python, *PYTEST], cwd=project, capture_output=True, text=True)

    assert "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("name", ["calendar", "yaml", "class", "cellhost"])
def test_a_package_is_refused_a_name_that_would_not_import_it(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)

    assert "Pick another" in CliRunner().invoke(main, ["new", "--package", name]).stderr
    assert list(tmp_path.iterdir()) == []
