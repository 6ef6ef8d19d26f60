"""Listeners, hooks and approvers run under no lock, and an interrupt spoils nothing."""

import itertools
import linecache
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from cellhost import Source, hookimpl
from cellhost.discovery.syntax import outline
from cellhost.system.environment import PACKAGE_DIR
from support import cell_source, wait_until
from support.built_ins import only_built_ins

_built_ins = only_built_ins()
HOOKS = ["discover", "open_sandbox", "build_schema", "build_tool", "source_loaded", "registry_changed"]


def answering(value):
    return f"def _cmd_go(self): return {value}"


def finishes_elsewhere(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(20)
    return not thread.is_alive()


def plugin_that(hook, action):
    def implementation(self):
        action()

    return type("Probe", (), {f"cellhost_{hook}": hookimpl(implementation)})()


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("edit", ["cached", "broken with fewer rights"])
def test_another_thread_can_reload_while_a_hook_runs(home, hook, edit):
    home.settings("sandbox: {grants: {notes: {network: true}}}")
    notes, other = home.cell("notes", answering(1)), home.cell("other", answering(1))
    armed, outcomes = [], []

    def probe():
        if armed and armed.pop():
            other.write_text(cell_source("other", answering(2)))
            outcomes.append(finishes_elsewhere(lambda: host.reload([other])))

    host = home.host(plugins=[plugin_that(hook, probe)])
    if edit == "cached":
        text = notes.read_text()
        notes.unlink()
        host.reload()
        notes.write_text(text)
    else:
        notes.write_text("def (")
        host.reload([notes])
        home.settings("sandbox: {grants: {}}")
    armed.append(True)
    host.reload([notes])

    assert outcomes == [True]
    assert (host.call("notes")["result"], host.call("other")) == (1, {"result": 2})
    assert host.cells()["notes"].policy.network == (edit == "cached")


@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_may_reload(home, hook):
    armed = []
    host = home.host(plugins=[plugin_that(hook, lambda: armed and armed.pop() and host.reload())])
    home.cell("notes", answering(1))
    armed.append(True)

    assert finishes_elsewhere(host.reload)
    assert (armed, host.call("notes")) == ([], {"result": 1})


def test_a_listener_calls_a_cell_whose_worker_is_starting_and_corrects_the_registry(home):
    home.write("workspace/name", "a")
    on_load = "def on_load(self):\n    open('began', 'w')\n    while os.path.exists('hold'): time.sleep(0.01)\n"
    on_load += "    setattr(self, '_cmd_' + open('name').read(), lambda: 0)\n"
    home.cell("slow", on_load + answering(1), "import os, time")
    home.host().close()
    (began := home.path / "workspace" / "began").unlink()
    home.write("workspace/name", "b")
    hold, host, heard = home.write("workspace/hold", ""), home.host(), []
    threading.Thread(target=host.call, args=("slow", {"command": "go"}), daemon=True).start()
    wait_until(began.exists)

    def listener(change):
        hold.unlink(missing_ok=True)
        heard.append((change.version, host.call("slow", {"command": "go"})))

    host.subscribe(listener)
    home.cell("new", answering(1))

    assert finishes_elsewhere(host.reload)
    wait_until(lambda: heard == [(2, {"result": 1}), (3, {"result": 1})])


def test_changes_from_many_threads_are_announced_in_order_and_one_at_a_time(home):
    home.settings("sandbox: {whitelist: [a, b, c, d]}")
    host, versions, listening = home.host(), [], threading.Lock()

    def listener(change):
        assert listening.acquire(blocking=False)
        threading.Event().wait(0.001)
        versions.append(change.version)
        listening.release()

    def save(name):
        for value in range(15):
            host.reload([home.cell(name, answering(value))])
            assert host.call(name) == {"result": value}

    host.subscribe(listener)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(save, "abcd"))

    wait_until(lambda: versions == list(range(2, host.version + 1)))


def test_a_slow_round_of_discovery_never_undoes_a_later_one(home):
    revision, asked, release = [1], threading.Event(), threading.Event()

    class Table:
        @hookimpl
        def cellhost_discover(self):
            files = {"row.py": cell_source("row", answering(revision[0])).encode()}
            source = Source(name="row", origin="row", module="components.row", revision=str(revision), files=files)
            if threading.current_thread().name == "slow":
                asked.set()
                release.wait(20)
            return [source]

    host = home.host(plugins=[Table()])
    (slow := threading.Thread(target=host.reload, args=[[]], name="slow")).start()
    assert asked.wait(20)
    revision[0] = 2
    host.reload([])
    release.set()
    slow.join()

    assert host.call("row") == {"result": 2}


def test_no_hook_or_approver_runs_under_the_lock_on_the_cells(home):
    home.settings("sandbox: {grants: {boss: {network: true}}}")
    free = []

    def probe(*_):
        if (lock := home.path / ".cellhost" / "cells.lock").exists():
            free.append(finishes_elsewhere(lambda: FileLock(lock).acquire().lock.release()))
        return True

    host = home.host(plugins=[plugin_that(hook, probe) for hook in HOOKS], approve=probe)
    for name in ("plain", "other", "boss"):
        arguments = {"command": "write", "path": f"components/{name}.py", "content": cell_source(name, answering(1))}
        assert host.call("file", arguments)["loaded"]

    assert set(free) == {True}


def interrupt_at(count):
    """Python never takes a signal between a `with` statement's lock and its block, so those lines are passed over."""
    lines = itertools.count()

    def trace(frame, event, _):
        file = frame.f_code.co_filename
        if not file.startswith(PACKAGE_DIR):
            return None
        is_with = linecache.getline(file, frame.f_lineno).lstrip().startswith("with ")
        if event == "line" and not is_with and next(lines) == count:
            raise KeyboardInterrupt
        return trace

    return trace


def test_an_interrupt_at_any_line_of_a_reload_leaves_the_registry_usable(home):
    home.settings("sandbox: {whitelist: [notes]}")
    home.cell("notes", answering(-1))
    host, versions = home.host(), []
    host.subscribe(lambda change: versions.append(change.version))
    for line in itertools.count():
        file, tracer = home.cell("notes", answering(line)), sys.gettrace()
        try:
            sys.settrace(interrupt_at(line))
            host.reload([file])
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        assert finishes_elsewhere(lambda file=file: host.reload([file]))
        assert host.call("notes") == {"result": line}

    assert line > 100
    wait_until(lambda: versions[-1] == host.version)
    assert versions == sorted({*versions})


def test_reading_cells_never_touches_the_programs_warning_filters(home):
    escapes = (
        r'''x = "\d \8 \777 \N{EM DASH} \u00e9", b"\N{x} \u00e9 \x00", f"\{1}\N{EM DASH}", rf"\N{1}", "\\", "\""'''
    )
    seen = []
    with warnings.catch_warnings(action="error"):
        filters = warnings.filters
        sys.setprofile(lambda *_: seen.append(warnings.filters is filters))
        try:
            found = outline("a.py", f"{escapes}\nimport _helper".encode())
        finally:
            sys.setprofile(None)

    assert (found.error, found.siblings, set(seen)) == (None, ("_helper",), {True})
    assert "unicodeescape" in outline("a.py", rb'x = "C:\Users"').error
