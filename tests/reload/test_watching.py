import errno
import multiprocessing
import os
import py_compile
import random
import shutil
import threading

import pytest
from watchdog.observers.api import BaseObserver

from cellhost import hookimpl
from cellhost.registry import registry, watcher
from support import cell_source, own_tools, wait_until

COUNTER = "calls = 0\ndef _cmd_go(self):\n    self.calls += 1\n    return self.calls"


def notes(value):
    return cell_source("notes", f"def _cmd_go(self): return {value}")


def answers(host, value, tool="notes"):
    return wait_until(lambda: host.call(tool) == {"result": value})


def settle(home, host, name="marker"):
    """Changes are handled in order, so once a later one has shown, an earlier one would have too."""
    home.cell(name, "def _cmd_go(self): return 0")
    answers(host, 0, name)


@pytest.fixture
def events_only(monkeypatch):
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 3600)


@pytest.fixture
def live(home, events_only):
    """The file, the host, and the changes that it has announced."""
    file = home.write("components/notes.py", notes(1))
    host, changes = home.host(watch=True), []
    host.subscribe(changes.append)
    return file, host, changes


def test_new_edited_renamed_and_deleted(home, events_only):
    host = home.host(watch=True)
    file = home.write("components/notes.py", notes(1))
    answers(host, 1)
    file.write_text(notes(2))
    answers(host, 2)
    file = file.rename(file.with_name("renamed.py"))
    wait_until(lambda: host.cells()["notes"].source.name == "renamed")
    file.unlink()
    wait_until(lambda: "notes" not in host.cells())

    assert host.errors() == []


def rename_onto(file, text):
    file.with_name("x.tmp").write_text(text)
    file.with_name("x.tmp").rename(file)


def move_away_and_write(file, text):
    file.rename(file.with_name("notes.py~"))
    file.write_text(text)


def delete_and_write(file, text):
    file.unlink()
    file.write_text(text)


@pytest.mark.parametrize(
    "save", [rename_onto, move_away_and_write, delete_and_write, lambda file, text: file.write_text(text)]
)
def test_each_way_to_save_is_one_reload_and_the_tool_never_drops(home, live, save):
    file, host, changes = live
    for value in range(2, 7):
        save(file, notes(value))
        answers(host, value)
    settle(home, host)

    assert [(change.version, change.updated, change.removed) for change in changes[:-1]] == [
        (version, ("notes",), ()) for version in range(2, 7)
    ]


def test_the_last_good_version_serves_through_a_broken_edit(live):
    file, host, _ = live
    for text, words in [("", "line 1"), (notes(2)[:-12], "line 6: SyntaxError")]:
        file.write_text(text)
        wait_until(lambda words=words: words in str(host.errors()))
        result = host.call("notes")
        assert result["result"] == 1
        assert f"components/notes.py, {words}" in result["load_error"]
    file.write_text(notes(2))

    answers(host, 2)
    assert host.errors() == []


def test_the_last_good_version_outlives_its_worker_and_its_helpers_file(home):
    helper = home.write("components/_util.py", "VALUE = 1")
    home.cell(
        "notes",
        "def _cmd_go(self, die: bool = False): return os._exit(1) if die else VALUE",
        "import os\nfrom ._util import VALUE",
    )
    host = home.host()
    helper.unlink()
    host.reload()

    assert host.call("notes", {"die": True})["error_type"] == "crashed"
    result = host.call("notes")
    assert result["result"] == 1
    assert "_util" in result["load_error"]


def test_editors_litter_and_reads_and_touches_change_nothing(home, events_only):
    file = home.cell("notes", COUNTER)
    host = home.host(watch=True)
    host.call("notes")
    home.write("components/.notes.py.swp", b"\0")
    home.write("components/notes.py~", notes(0))
    file.with_name(".#notes.py").symlink_to("nowhere")
    file.write_bytes(file.read_bytes())
    settle(home, host)
    host.reload()

    assert (host.version, host.errors(), host.call("notes")) == (2, [], {"result": 2})


def test_a_symlinks_target_is_followed(home, tmp_path):
    (target := tmp_path / "target.py").write_text(notes(1))
    (home.path / "components").mkdir()
    (home.path / "components" / "notes.py").symlink_to(target)
    host = home.host(watch=True)
    target.write_text(notes(2))

    answers(host, 2)


def test_a_stale_pyc_and_an_unchanged_time_fool_nothing(home):
    file = home.write("components/notes.py", notes(1))
    py_compile.compile(file)
    before = file.stat()
    host = home.host()
    file.write_text(notes(2))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    host.reload()

    assert host.call("notes") == home.host().call("notes") == {"result": 2}


def test_a_helper_reloads_its_users_and_no_other(home, events_only):
    helper = home.write("components/_util.py", "VALUE = 1")
    inner = home.write("components/kit/inner.py", "from .._util import VALUE\nOFFSET = 0")
    home.write(
        "components/kit/__init__.py",
        cell_source("kit", "def _cmd_go(self): return VALUE + OFFSET", "from .inner import *"),
    )
    home.cell("other", COUNTER)
    host = home.host(watch=True)
    host.call("other")

    helper.write_text("VALUE = 2")
    answers(host, 2, "kit")
    inner.write_text("from .._util import VALUE\nOFFSET = 10")
    answers(host, 12, "kit")
    assert host.call("other") == {"result": 2}


def test_a_helper_written_after_its_cell(home, events_only):
    home.cell("notes", "def _cmd_go(self): return VALUE", "from ._util import VALUE")
    host = home.host(watch=True)
    home.write("components/_util.py", "VALUE = 1")

    answers(host, 1)


def test_a_cell_that_is_heard_of_before_the_helpers_that_came_with_it(home):
    host = home.host()
    home.write("components/_kit/__init__.py", "from _deep import ANSWER")
    home.write("components/_deep.py", "ANSWER = 42")
    host.reload([home.cell("asker", "def _cmd_go(self): return ANSWER", "from _kit import ANSWER")])
    assert host.call("asker") == {"result": 42}


def test_the_folder_is_deleted_and_made_again(home, live):
    file, host, _ = live
    shutil.rmtree(file.parent)
    wait_until(lambda: own_tools(host) == [])
    home.write("components/notes.py", notes(2))
    answers(host, 2)
    file.write_text(notes(3))
    answers(host, 3)


def test_the_folder_is_replaced_at_once(home, live):
    file, host, _ = live
    shutil.rmtree(file.parent)
    home.write("components/notes.py", notes(2))
    answers(host, 2)
    settle(home, host)
    file.write_text(notes(3))
    answers(host, 3)


def at_the_limit(*_, **__):
    raise OSError(errno.EMFILE, "inotify instance limit reached")


@pytest.mark.parametrize("schedule", [at_the_limit, lambda *_, **__: None], ids=["no watches left", "no events"])
def test_polling_covers_for_events(home, monkeypatch, schedule):
    monkeypatch.setattr(BaseObserver, "schedule", schedule)
    file = home.write("components/notes.py", notes(1))
    host = home.host(watch=True)

    file.write_text(notes(2))
    answers(host, 2)
    file.unlink()
    wait_until(lambda: own_tools(host) == [])


def test_a_call_in_flight_finishes_on_the_old_version(home, events_only):
    body = "def _cmd_go(self):\n    open('began', 'w')\n"
    body += "    while not os.path.exists('go'): time.sleep(0.01)\n    return 'old'"
    file = home.cell("notes", body, "import os, time")
    host, results = home.host(watch=True), []
    caller = threading.Thread(target=lambda: results.append(host.call("notes")))
    caller.start()
    wait_until((home.path / "workspace" / "began").exists)

    file.write_text(notes(2))
    wait_until(lambda: host.version == 2)
    assert host.call("notes") == {"result": 2}
    home.write("workspace/go", "")
    caller.join()
    assert results == [{"result": "old"}]


def test_a_cell_that_hangs_at_import_holds_up_no_other(home, live):
    file, host, _ = live
    home.settings("sandbox: {load_timeout: 100}")
    host.reload()
    home.cell("stuck", "def _cmd_go(self): ...", "import time\nopen('began', 'w')\ntime.sleep(100)")
    wait_until((home.path / "workspace" / "began").exists)
    file.write_text(notes(2))

    answers(host, 2)


def test_settings_apply_live_and_bad_ones_are_held_back(home, events_only):
    home.cell("notes", "def _cmd_go(self): return self.config['value']")
    home.cell("other", COUNTER)
    settings = home.settings("auto_enable: true\ncells: {notes: {value: 1}}")
    host = home.host(watch=True)
    host.reload()
    host.call("other")

    settings.write_text("cells: {notes: {value: 2}}")
    answers(host, 2)
    settings.write_text(broken := "cells: {notes: {value: 3}}\nsandbx: {}")
    wait_until(host.errors)
    settle(home, host)
    host.reload()

    assert "line 2: sandbx: unknown key. Did you mean 'sandbox'?" in host.errors()[0].message
    assert (host.call("notes"), host.call("other")) == ({"result": 2}, {"result": 2})
    assert settings.read_text() == broken


def test_a_symlinks_target_is_followed_in_a_folder_too_large_to_scan_each_time(home, tmp_path):
    for index in range(2000):
        home.write(f"components/_helper{index}.py", "")
    (target := tmp_path / "target.py").write_text(notes(1))
    host = home.host(watch=True)
    (home.path / "components" / "notes.py").symlink_to(target)
    for value in (2, 3):
        target.write_text(notes(value))
        answers(host, value)


def test_any_run_of_saves_leaves_the_registry_that_a_fresh_start_has(home):
    """Edits patch the snapshot, and all else rebuilds it. The two must agree."""
    chance, host = random.Random(0), home.host()

    def served(host):
        return [(name, cell.source.revision) for name, cell in host.cells().items()], host.errors()

    for step in range(40):
        name = chance.choice("abc")
        file = home.path / "components" / f"{name}.py"
        if chance.random() < 0.15:
            file.unlink(missing_ok=True)
        else:
            home.cell(name, f"cell_name = {name + chance.choice('1112')!r}\ndef _cmd_go(self): return {step}")
        host.reload([file])
        if step % 4 == 3:
            with home.host() as fresh:
                assert served(host) == served(fresh)


def test_reloading_one_file_waits_for_no_other(home, live):
    file, host, _ = live
    home.settings("sandbox: {load_timeout: 1000, timeout: 1000}")
    host.reload()
    home.cell("stuck", "def _cmd_go(self): ...", "import time\nopen('began', 'w')\ntime.sleep(1000)")
    wait_until((home.path / "workspace" / "began").exists)
    file.write_text(notes(2))
    host.reload([file])

    assert host.call("notes") == {"result": 2}


def test_reloading_one_file_applies_new_settings_to_every_cell(home):
    file = home.write("components/notes.py", notes(1))
    home.cell("other", "def _cmd_go(self): return 0")
    home.settings("sandbox: {grants: {other: {network: true}}}")
    host = home.host()
    assert host.cells()["other"].policy.network
    home.settings("sandbox: {grants: {}}")
    host.reload([file])

    assert not host.cells()["other"].policy.network


def test_deleting_a_broken_helper_loads_a_cell_that_never_served(home, events_only):
    helper = home.write("components/_extra.py", "def broken(:")
    header = "try:\n    import _extra\nexcept ImportError:\n    pass"
    home.cell("notes", "def _cmd_go(self): return 1", header)
    host = home.host(watch=True)
    assert host.errors()
    helper.unlink()

    answers(host, 1)
    assert host.errors() == []


def test_closing_ends_a_reload_whose_loads_are_still_queued(home, monkeypatch):
    began, release = threading.Event(), threading.Event()

    class Slow:
        @hookimpl
        def cellhost_open_sandbox(self):
            began.set()
            release.wait(60)
            raise RuntimeError("no sandbox")

    monkeypatch.setattr(registry, "_LOADS_AT_ONCE", 1)
    host = home.host(plugins=[Slow()])
    files = [home.cell(name, "def _cmd_go(self): ...") for name in "ab"]
    reloading = threading.Thread(target=host.reload, args=[files], daemon=True)
    reloading.start()
    assert began.wait(20)
    host.close()
    release.set()

    wait_until(lambda: not reloading.is_alive())


def test_a_library_that_borrows_sys_path_restarts_no_cell_and_opens_no_folder(home, live, monkeypatch, tmp_path):
    _, host, _ = live
    home.cell("counter", COUNTER)
    answers(host, 1, "counter")
    (borrowed := tmp_path / "borrowed").mkdir()
    monkeypatch.syspath_prepend(borrowed)
    settle(home, host)

    assert host.call("counter") == {"result": 2}
    assert str(borrowed) not in host.cells()["marker"].policy.system
    host.reload()
    assert str(borrowed) in host.cells()["marker"].policy.system


def test_the_home_is_deleted_and_made_again(home, monkeypatch, caplog):
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 0.1)
    home.write("components/notes.py", notes(1))
    host = home.host(watch=True)
    host.reload()
    shutil.rmtree(home.path, ignore_errors=True)
    wait_until(lambda: own_tools(host) == [])
    home.write("components/notes.py", notes(2))
    answers(host, 2)
    monkeypatch.setattr(watcher.Poller, "changes", lambda *_, **__: {})
    settle(home, host)
    home.settings("disabled_components: [notes]")

    wait_until(lambda: "notes" not in host.cells())
    assert "failed" not in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_keeps_the_version_and_the_last_good_source(home):
    file = home.write("components/notes.py", notes(1))
    host = home.host()
    file.write_text("def (")
    host.reload()
    context = multiprocessing.get_context("fork")
    seen = context.Queue()

    def report():
        with host:
            seen.put((host.call("notes").get("result"), host.version))

    (child := context.Process(target=report)).start()
    assert seen.get(timeout=60) == (1, host.version)
    child.join()
