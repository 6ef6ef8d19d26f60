"""The host follows no link that a clone or a cell could have made."""

import os
from contextlib import suppress

import pytest

from cellhost import Host, SettingsError
from cellhost.system.private_files import open_private, private_lock, write_private

REPOINTER = """
import os
os.path.lexists("hop") and os.remove("hop")
os.symlink({target!r}, "hop")
print("from the cell")
"""
WRITER = "def _cmd_go(self): (self.data_dir / 'note').write_text('from the cell'); print('logged')"


def link(home, relative, target):
    (home.path / relative).parent.mkdir(parents=True, exist_ok=True)
    (home.path / relative).symlink_to(target)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "file").write_text("mine")
    return tmp_path / "outside"


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "place",
    [
        ".cellhost",
        ".cellhost/cache",
        ".cellhost/logs/folder",
        ".cellhost/logs/folder/cell.log",
        ".cellhost/data/folder/cell",
        ".cellhost/data/builtin/memory/memory.db",
        ".cellhost/conversations.db",
        "settings.yaml",
    ],
)
def test_a_link_that_a_cell_can_steer_is_refused_in_any_home(home, outside, monkeypatch, place, named):
    home.cell("cell", WRITER, REPOINTER.format(target=str(outside)))
    link(home, place, home.path / "workspace" / "hop")
    (home.path / "workspace").mkdir()
    monkeypatch.chdir(home.path)

    with pytest.raises(SettingsError, match="where cells can write" if named else "cellhost trust"):
        Host(home.path if named else None, watch=False)
    assert contents(outside) == {outside / "file": b"mine"}


def test_a_link_that_passes_through_a_data_folder_is_refused_too(home, outside):
    link(home, ".cellhost/data/folder/cell/hop", outside)
    link(home, ".cellhost/logs", "data/folder/cell/hop")

    with pytest.raises(SettingsError, match="where cells can write"):
        home.host()


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("place", "target"),
    [
        ("workspace", ".git"),
        (".cellhost/data/folder/cell", "."),
        (".cellhost/data/folder/cell", ".git"),
        (".cellhost/data/folder/cell", "components"),
        (".cellhost/data/folder/cell", ".cellhost/data/builtin"),
    ],
)
def test_no_link_gives_a_cell_another_part_of_the_home(home, monkeypatch, place, target, named):
    home.cell("cell", "def _cmd_go(self): open('note', 'w'); open(self.data_dir / 'note', 'w')")
    (home.path / target).mkdir(parents=True, exist_ok=True)
    link(home, place, home.path / target)
    monkeypatch.chdir(home.path)

    with suppress(SettingsError), Host(home.path if named else None, watch=False) as host:
        assert host.call("cell")["error_type"] == "unknown_tool"
    assert not (home.path / target / "note").exists()


def test_a_link_that_arrives_under_a_running_untrusted_host_is_not_followed(home, outside, monkeypatch):
    monkeypatch.chdir(home.path)
    with Host(watch=False) as host:
        link(home, ".cellhost/data/folder/taker", outside)
        link(home, ".cellhost/logs/folder/talker.log", outside / "file")
        home.cell("taker", WRITER)
        home.cell("talker", WRITER)
        host.reload()

        assert "cellhost trust" in host.call("taker")["error"]
        assert "error" not in host.call("talker")
    assert contents(outside) == {outside / "file": b"mine"}


@pytest.mark.parametrize("place", [".cellhost", ".cellhost/data", ".cellhost/data/folder/cell"])
def test_the_users_own_link_to_another_disk_works(home, outside, place):
    home.cell("cell", WRITER)
    link(home, place, outside)
    mode = (outside / "file").stat().st_mode
    host = home.host()

    assert (host.errors(), "error" in host.call("cell")) == ([], False)
    assert [path.read_text() for path in outside.rglob("note")] == ["from the cell"]
    assert (outside / "file").stat().st_mode == mode


def test_a_granted_link_that_a_cell_has_turned_further_on_gives_nothing(home, outside):
    link(home, "shared", "workspace/hop")
    link(home, "workspace/hop", outside)
    home.cell("cell", f"def _cmd_go(self): return open({str(outside / 'file')!r}).read()")
    home.settings("sandbox: {grants: {cell: {read: [shared]}}}")

    assert "cells can change where the link" in home.host().call("cell")["error"]


def test_settings_that_lead_to_a_device_are_not_read(home):
    link(home, "settings.yaml", "/dev/zero")
    with pytest.raises(SettingsError, match="not a regular file"):
        home.host()


def test_private_files_are_never_opened_through_a_link_or_as_a_pipe(tmp_path, outside):
    (linked := tmp_path / "linked").symlink_to(outside / "file")
    os.mkfifo(tmp_path / "pipe")
    for attempt in (open_private, lambda path: open_private(path, "ab"), private_lock):
        for path in (linked, tmp_path / "pipe"):
            with pytest.raises(OSError, match=path.name):
                attempt(path)

    write_private(linked, b"new")
    assert (linked.read_bytes(), (outside / "file").read_text()) == (b"new", "mine")


def test_no_read_grant_reaches_the_users_answers_and_tokens(home):
    home.cell("cell", "def _cmd_go(self, path: str): return open(path, 'rb').read().hex()")
    state = os.environ["XDG_STATE_HOME"]
    home.write(f"{state}/other.txt", "a")
    write_private(f"{state}/cellhost/mcp-tokens/one", b"token")
    home.settings(f"sandbox: {{grants: {{cell: {{read: [{state}]}}}}}}")
    host = home.host()

    assert host.call("cell", {"path": f"{state}/other.txt"}) == {"result": "61"}
    assert "No grant can" in host.call("cell", {"path": f"{state}/cellhost/mcp-tokens/one"})["error"]
