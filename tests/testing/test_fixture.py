import subprocess
import sys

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

def test_a_cell_that_doesnt_load_fails_the_test(cellhost, tmp_path):
    (broken := tmp_path / "broken.py").write_text("oops(")
    cellhost.add(broken)
    with pytest.raises(AssertionError, match="line 1: SyntaxError"):
        cellhost.call("broken")
"""


def test_an_authors_project(home):
    home.cell("reader", "def _cmd_read(self, path: str): return open(path).read() + self.config.get('suffix', '')")
    home.write("pytest.ini", "[pytest]")
    home.write("test_reader.py", AUTHORS_TESTS)

    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=home.path, capture_output=True, text=True)

    assert "3 passed" in done.stdout, done.stdout
    assert not (home.path / ".cellhost").exists()


def test_a_scaffolded_package_installs_and_passes_its_test(home, venv):
    assert home.cli("new", "--package", "weather-cells", cwd=home.path).returncode == 0
    project = home.path / "weather-cells"
    venv.pip("install", project)

    done = subprocess.run([venv.python, "-m", "pytest", "-q"], cwd=project, capture_output=True, text=True)

    assert "1 passed" in done.stdout, done.stdout
