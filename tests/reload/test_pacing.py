"""Loads share the cores, and a timeout that the machine caused isn't held against a cell."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cellhost import hookimpl
from cellhost.pool import pacing
from cellhost.registry import entry
from support import own_tools, wait_until
from support.built_ins import only_built_ins

_built_ins = only_built_ins()
GO = "def _cmd_go(self): return 1"


def computing(seconds, condition="False"):
    return (
        f"import os, time\nend = time.process_time() + {seconds}\nwhile time.process_time() < end or {condition}: pass"
    )


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(pacing, "usable_cores", lambda: 2)


@pytest.fixture
def busy_core():
    """Keeps the test, and the workers that it starts, to one core, which other programs fill."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    others = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(2)]

    def stop():
        for other in others:
            other.kill()
            other.wait()
        os.sched_setaffinity(0, cores)

    yield stop
    stop()


@pytest.mark.parametrize("when", ["at the start", "for calls"])
def test_imports_that_compute_take_turns(home, two_cores, when):
    for index in range(8):
        header = f"import time\nbegan = time.time()\n{computing(0.15)}\nended = time.time()"
        home.cell(f"cell{index}", "def _cmd_go(self): return began, ended", header)
    if when == "for calls":  # With its descriptions cached, a host starts no worker until it is called.
        home.host().close()
    host = home.host()

    with ThreadPoolExecutor(8) as callers:
        spans = [result["result"] for result in callers.map(host.call, own_tools(host))]
    assert (len(spans), host.errors()) == (8, [])
    assert max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans) <= 4


def test_cells_that_hang_leave_their_cores_to_others(home, two_cores):
    home.settings("sandbox: {load_timeout: 1000, timeout: 1000}")
    host = home.host(watch=True)
    for name in "ab":
        home.cell(name, GO, f"import time\nopen('{name}', 'w')\ntime.sleep(1000)")
        wait_until((home.path / "workspace" / name).exists)
    host.reload([home.cell("quick", GO)])

    assert host.call("quick") == {"result": 1}


def test_a_timeout_on_a_busy_machine_is_tried_again_and_never_kept(home, busy_core, monkeypatch):
    monkeypatch.setattr(entry, "_FIRST_RETRY_SECONDS", 0.1)
    home.settings("sandbox: {load_timeout: 1}")
    home.cell("heavy", GO, computing(0, "os.path.exists('busy')"))
    busy, starts = home.write("workspace/busy", ""), []

    class Counter:
        @hookimpl
        def cellhost_open_sandbox(self, source):
            starts.append(source.name)

    with home.host(plugins=[Counter()]) as first:
        assert "The machine was busy" in first.errors()[0].message
        assert starts.count("heavy") >= 2
    running = home.host()
    busy_core()
    busy.unlink()

    assert home.host().errors() == []
    wait_until(lambda: "heavy" in running.cells())


def test_a_call_waits_for_a_cell_that_hung_only_last_time(home):
    home.settings("sandbox: {load_timeout: 1.5}")
    home.cell("cell", GO, "import os, time\ntime.sleep(0.2 if os.path.exists('ready') else 100)")
    home.host().close()
    home.write("workspace/ready", "")

    with home.host() as host:
        assert host.call("cell") == {"result": 1}
    assert home.host().errors() == []
