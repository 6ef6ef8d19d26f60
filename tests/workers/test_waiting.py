"""A waiting call costs no thread, no outside code runs under a lock, and deadlines and `close` hold."""

import asyncio
import math
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from cellhost import CallError, Cancellation, CellSpec, CommandSpec, Description, Grant, Sandbox, Worker, hookimpl
from cellhost.system import deadlines
from support import wait_until


@pytest.mark.parametrize(("tool", "max_workers"), [("cell", 8), ("other", 1)])
def test_calls_that_wait_for_a_cell_or_for_room_take_no_threads(forked, tool, max_workers):
    host = forked.start("cell", "other", max_workers=max_workers)
    forked.reach("first")

    async def main():
        before, started = threading.active_count(), []
        calls = [
            asyncio.ensure_future(host.acall(tool, {"command": "echo", "value": n}, on_start=lambda: started.append(1)))
            for n in range(1300)
        ]
        while len(started) < len(calls):
            await asyncio.sleep(0)
        assert threading.active_count() <= before + 2
        if max_workers > 1:
            assert await host.acall("other", {"command": "echo", "value": 1}) == {"result": 1}
        forked.open("first")
        return await asyncio.gather(*calls)

    assert asyncio.run(main()) == [{"result": n} for n in range(1300)]


def test_when_no_thread_can_start_calls_wait_for_one(forked, monkeypatch):
    host = forked.start()
    forked.who()

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    async def main():
        codes = (f"time.sleep(0.002); note({n}); value = {n}" for n in range(50))
        return await asyncio.gather(*(host.acall("cell", {"command": "run", "code": code}) for code in codes))

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert asyncio.run(main()) == [{"result": n} for n in range(50)]
    assert forked.journal() == [str(n) for n in range(50)]


def test_a_call_that_is_reported_as_not_run_never_runs(forked):
    host = forked.start(body="concurrency = 2")

    async def one(number):
        token = Cancellation()
        asyncio.get_running_loop().call_later(number * 0.0005, token.cancel)
        return await host.acall(
            "cell", {"command": "run", "code": f"note({number}); time.sleep(9)"}, cancellation=token
        )

    async def main():
        return await asyncio.gather(*map(one, range(200)))

    results = asyncio.run(main())
    host.close()
    not_run = {str(n) for n, result in enumerate(results) if "didn't run" in result.get("error", "")}
    assert not_run
    assert not not_run & {*forked.journal()}


def test_an_event_loop_that_is_blocked_or_gone_holds_up_no_other_caller(forked):
    host = forked.start()
    forked.reach("first")

    async def main():
        waiting = asyncio.ensure_future(host.acall("cell", {"command": "echo", "value": 1}))
        for _ in range(3):
            await asyncio.sleep(0)
        forked.open("first")
        return forked.begin("echo", value=2).result(20), await waiting

    assert asyncio.run(main()) == ({"result": 2}, {"result": 1})


def test_a_cell_in_the_host_takes_a_bounded_number_of_threads(forked):
    body = "release = threading.Event()\ndef _cmd_wait(self): return self.release.wait(60)"
    host = forked.start(body=body, whitelist=["cell"])

    async def main():
        before, token = threading.active_count(), Cancellation()
        calls = [asyncio.ensure_future(host.acall("cell", {"command": "wait"})) for _ in range(600)]
        last = asyncio.ensure_future(host.acall("cell", {"command": "wait"}, cancellation=token))
        await asyncio.to_thread(wait_until, lambda: threading.active_count() > 256)
        token.cancel()
        assert "didn't run" in (await last)["error"]
        assert threading.active_count() < before + 400
        forked.run("self.release.set()")
        return await asyncio.gather(*calls)

    assert asyncio.run(main()) == [{"result": True}] * 600


class Reentering(Sandbox, Worker):
    """At each step it waits for another thread's call to the host."""

    def __init__(self, rig):
        self.rig, self.steps, self.killed = rig, {}, SimpleQueue()

    @hookimpl
    def cellhost_open_sandbox(self, source):
        return self if source.name == "other" else None

    def step(self, name):
        if hasattr(self.rig, "host"):
            self.steps[name] = self.rig.begin("echo", value=name).result(20)["result"]

    def start(self, class_name):
        self.step("start")
        return self

    def describe(self):
        self.step("describe")
        return Description(cells=(CellSpec("other", "Other", "", (CommandSpec("hang"),)),))

    def call(self, class_name, call):
        self.killed.get()
        raise CallError("crashed", "Killed.")

    def interrupt(self):
        return self.step("interrupt")

    def kill(self):
        self.step("kill")
        self.killed.put(None)

    def stop(self):
        self.step("stop")

    def close(self):
        self.step("close")


def test_a_sandbox_plugin_may_use_the_host_at_every_step(forked):
    forked.prepare(grants={"other": {"timeout": 0.05}})
    plugin = Reentering(forked)
    forked.host = forked.home.host(plugins=[plugin])
    file = forked.home.cell("other", "def _cmd_hang(self): ...")
    forked.host.reload()
    assert forked.host.call("other")["error_type"] == "timeout"
    file.unlink()
    forked.host.reload()
    wait_until(lambda: "close" in plugin.steps)
    assert plugin.steps == {name: name for name in ("start", "describe", "interrupt", "kill", "stop", "close")}


def test_a_listener_may_call_the_cell_whose_new_worker_it_hears_of(forked):
    flag = forked.workspace / "more"
    forked.start(body=f"if os.path.exists({str(flag)!r}):\n    def _cmd_more(self): return 1")
    forked.host.close()
    forked.host, heard = forked.home.host(), []
    flag.touch()
    forked.host.subscribe(lambda change: heard.append(forked.begin("more").result(20)))
    assert forked.begin("echo", value=1).result(20) == {"result": 1}
    assert wait_until(lambda: heard) == [{"result": 1}]


def test_deadlines_survive_any_value_and_any_callback(caplog):
    fired = []
    distant = [deadlines.after(seconds, lambda: fired.append("never")) for seconds in (1e300, math.inf, 10**400)]
    deadlines.after(0.02, lambda: fired.append("cancelled")).cancel()
    deadlines.after(0, sys.exit)
    deadlines.after(0.03, lambda: fired.append("last"))
    for seconds in (math.nan, -math.inf):
        deadlines.after(seconds, lambda: fired.append("at once"))
    wait_until(lambda: "last" in fired)
    assert sorted(fired) == ["at once", "at once", "last"]
    assert "SystemExit" in caplog.text
    for deadline in distant:
        deadline.cancel()


def test_one_cells_longest_timeout_leaves_the_others_theirs(forked):
    host = forked.start("cell", "other", grants={"cell": {"timeout": 1.5}})
    host.grant("other", Grant(timeout=1e8))
    forked.reach("long", "other")
    assert forked.call("gate", name="never")["error_type"] == "timeout"


def test_threads_that_close_at_once_all_wait_and_the_hook_fires_once(forked):
    closes = []

    class Closes:
        @hookimpl
        def cellhost_close(self, host):
            host.close()
            closes.append(1)

    forked.prepare(body="def on_unload(self): time.sleep(0.1)")
    host, barrier = forked.home.host(plugins=[Closes()]), threading.Barrier(4)
    with ThreadPoolExecutor(4) as threads:
        seen = threads.map(lambda _: (barrier.wait(), host.close(), len(closes))[-1], range(4))
        assert list(seen) == [1] * 4


def test_a_closed_host_leaves_no_thread(forked):
    forked.prepare()
    code = """if True:
    import cellhost, sys, threading, time
    with cellhost.Host(sys.argv[1]) as host:
        host.call("cell", {"command": "who"}), host.call("memory", {"command": "list"})
    while threading.active_count() > 1:
        time.sleep(0.01)
    """
    subprocess.run([sys.executable, "-c", code, forked.home.path], timeout=25, check=True)
