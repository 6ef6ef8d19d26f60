"""Whose state a home holds, and who may read it."""

import os
import shutil
import stat

import pytest

from cellhost import Host
from support import ROOT, wait_until

KEEPER = """
def _cmd_put(self): (self.data_dir / 'note').write_text('kept'); print('put')
def _cmd_get(self): return [path.name for path in self.data_dir.iterdir()]
"""
NOTHING, EVERYTHING = (False, False, False), (True, True, True)


def store(host):
    for tool, arguments in [
        ("memory", {"command": "store", "title": "Tea", "content": "Ada likes oolong"}),
        ("scheduler", {"command": "create_interval", "name": "spend", "prompt": "Go on", "minutes": 60}),
        ("keeper", {"command": "put"}),
    ]:
        result = host.call(tool, arguments)
        assert "error" not in result, result


def stored(host):
    return (
        "Tea" in str(host.call("memory", {"command": "list"})),
        "spend" in str(host.call("scheduler", {"command": "list"})),
        "note" in str(host.call("keeper", {"command": "get"})),
    )


def never_asked(approval):
    pytest.fail(approval.question)


def open_to_others(folder):
    return [path for path in (folder, *folder.rglob("*")) if not path.is_symlink() and path.stat().st_mode & 0o077]


@pytest.fixture
def here(home, monkeypatch):
    home.cell("keeper", KEEPER)
    monkeypatch.chdir(home.path)
    return home


def test_ones_own_state_needs_no_trust_even_after_it_was_deleted(here):
    with Host(watch=False, approve=never_asked) as host:
        store(host)
        (here.path / ".cellhost").rename(here.path.with_name("deleted"))  # In one step, since the host still writes.
        assert "error" not in host.call("memory", {"command": "store", "title": "Tea", "content": "oolong again"})
    with Host(watch=False, approve=never_asked) as host:
        assert (host.errors(), stored(host)) == ([], (True, False, False))


def test_a_copys_state_is_neither_believed_nor_changed_until_a_yes(here):
    with Host(watch=False) as host:
        store(host)
    os.chdir(copy := shutil.copytree(here.path, here.path.with_name("copy")))
    before = {path: path.read_bytes() for path in (copy / ".cellhost").rglob("*") if path.is_file()}

    with Host(watch=False) as host:
        assert stored(host) == NOTHING
        assert "cellhost trust" in host.errors()[0].message
        assert not host.settings.state_dir.is_relative_to(copy)
        store(host)
        assert stored(host) == EVERYTHING
    assert {path: path.read_bytes() for path in before} == before

    asked = []
    for _ in range(2):
        with Host(watch=False, approve=lambda approval: asked.append(approval.question) or True) as host:
            assert (host.errors(), host.settings.state_dir) == ([], copy / ".cellhost")
            assert stored(host) == EVERYTHING
    assert ["memories, tasks" in question for question in asked] == [True]


def test_another_users_state_in_the_same_place_is_not_believed(here, monkeypatch, tmp_path):
    with Host(watch=False) as host:
        store(host)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    with Host(watch=False) as host:
        assert stored(host) == NOTHING


def test_a_store_that_a_pull_puts_among_ones_own_is_not_believed(here):
    Host(watch=False).close()
    tasks = "data/builtin/scheduler/tasks.db"
    here.write(f".cellhost/{tasks}", (ROOT / "tests/durability/format-1" / tasks).read_bytes()).chmod(0o644)

    with Host(watch=False) as host:
        assert host.call("scheduler", {"command": "list"})["count"] == 0


def test_a_cache_that_came_with_the_folder_is_dropped_without_a_question(here):
    cache = here.write(".cellhost/cache/descriptions", "a stranger's")
    here.write(".cellhost/logs/folder/keeper.log", "")
    here.write(".cellhost/settings.lock", "")

    with Host(watch=False, approve=never_asked) as host:
        store(host)
    with Host(watch=False, approve=never_asked) as host:
        assert stored(host) == EVERYTHING
    assert b"stranger" not in cache.read_bytes()[:20]


def test_older_state_opens_whole_after_one_yes_and_becomes_private(here):
    state = shutil.copytree(ROOT / "tests/durability/format-1", here.path / ".cellhost")
    here.write(".cellhost/data/folder/keeper/note", "").chmod(0o755)
    (outside := here.write("outside", "")).chmod(0o644)
    (state / "data/folder/keeper/link").symlink_to(outside)
    state.chmod(0o755)

    with Host(watch=False, approve=lambda approval: True) as host:
        assert host.call("scheduler", {"command": "list"})["count"] > 0
        assert open_to_others(state) == []
    assert stat.S_IMODE((state / "data/folder/keeper/note").stat().st_mode) == 0o700
    assert stat.S_IMODE(outside.stat().st_mode) == 0o644


def test_new_state_is_private_whatever_the_umask(here, request):
    before = os.umask(0)
    request.addfinalizer(lambda: os.umask(before))
    with Host(watch=False) as host:
        store(host)
        wait_until((here.path / ".cellhost/logs/folder/keeper.log").exists)
        host.reload()
        assert open_to_others(here.path / ".cellhost") == []
