"""A running host outlives the folders that it gave its workers."""

import shutil
import subprocess
import sys
import tempfile

import pytest

WRITE = "(pathlib.Path({}) / 'file').write_text('x')"


@pytest.mark.parametrize(
    ("folder", "made_again"),
    [("workspace", True), ("workspace", False), ("data", False), ("temp", True), ("temp", False), ("granted", True)],
)
def test_a_folder_that_was_deleted_works_again(rig, tmp_path, monkeypatch, folder, made_again):
    for name in ("temp", "granted"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    rig.start(grants={"cell": {"write": [str(tmp_path / "granted")]}})
    path, expression = {
        "workspace": (rig.workspace, "'.'"),
        "data": (rig.home.path / ".cellhost", "self.data_dir"),
        "temp": (tmp_path / "temp", "os.environ['TMPDIR']"),
        "granted": (tmp_path / "granted", repr(str(tmp_path / "granted"))),
    }[folder]
    for _ in range(2):
        assert rig.run(WRITE.format(expression)) == {"result": None}
        shutil.rmtree(path, ignore_errors=True)
        if made_again:
            path.mkdir(exist_ok=True)
    assert rig.run(WRITE.format(expression)) == {"result": None}
    assert list(path.rglob("file"))


def test_a_cell_in_the_host_gets_its_folders_back(forked):
    forked.start(whitelist=["cell"])
    forked.who()
    shutil.rmtree(forked.workspace)
    shutil.rmtree(forked.home.path / ".cellhost")
    assert forked.run(f"{WRITE.format('self.data_dir')}; {WRITE.format('self.workspace')}") == {"result": None}


def test_a_host_outlives_its_current_folder(home, tmp_path, monkeypatch):
    (release := tmp_path / "release").mkdir()
    monkeypatch.chdir(release)
    host = home.host()
    release.rmdir()
    home.cell("reader", f"def _cmd_go(self): open({str(home.write('../notes.txt', 'a'))!r})")
    home.settings("sandbox: {timeout: 60}")
    host.reload()

    assert "cellhost grant reader --read" in host.call("reader")["error"]


def test_files_that_come_and_go_cost_no_worker(forked):
    forked.start()
    worker = forked.who()
    forked.run(WRITE.format("'.'"))
    (forked.workspace / "file").unlink()
    assert forked.who() == worker


def test_the_folder_that_a_program_started_in_stays_closed_when_it_leaves(home, tmp_path):
    program = """
        import os, sys
        from cellhost import Host
        os.chdir(sys.argv[1])
        with Host(".", watch=False) as host:
            print(host.call("reader")["error_type"])
    """
    home.write("../app/service/main.py", program)
    home.cell("reader", f"def _cmd_go(self): open({str(home.write('../app/config/keys.json', '{}').resolve())!r})")
    done = subprocess.run([sys.executable, "-m", "service.main", home.path], cwd=tmp_path / "app", capture_output=True)
    assert done.stdout == b"denied\n", done.stderr
