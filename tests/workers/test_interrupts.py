"""Ctrl-C at any line of a call leaves the cell usable, from every thread."""

import asyncio
import contextlib
import itertools
import sys
import threading

import pytest

from cellhost.system.environment import PACKAGE_DIR
from support import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def interrupted(action, line):
    """Raise at the given line of cellhost's that the action reaches. False if it has fewer."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE_DIR):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return next(lines) > line


def at_every_line(rig, action, prepare=lambda: None):
    for line in itertools.count():
        prepare()
        if not interrupted(action, line):
            break
        assert rig.begin("echo", value=line).result(20) == {"result": line}, line
    assert line > 50


def test_a_warm_call(forked):
    forked.start(max_workers=1).call("cell", {"command": "echo", "value": 1})
    at_every_line(forked, lambda: forked.call("echo", value="interrupted"))


def test_a_call_that_finds_its_worker_dead_and_waits_for_another(forked):
    forked.start(max_workers=1)

    def end_worker():
        (forked.workspace / "die").unlink(missing_ok=True)
        forked.run("hold('worker'); threading.Thread(target=lambda: (wait_for('die'), os._exit(1))).start()")
        forked.open("die")
        forked.wait_for_end("worker")

    at_every_line(forked, lambda: forked.call("echo", value="interrupted"), end_worker)


def test_a_call_that_hands_its_worker_to_the_next(forked):
    host, waiting = forked.start(), []

    def queue_another(_):
        joining = threading.Event()
        waiting.append(forked.begin("echo", options={"on_start": joining.set}, value="next"))
        joining.wait(20)

    arguments = {"command": "run", "code": "self.report_progress('now')"}
    at_every_line(forked, lambda: host.call("cell", arguments, on_progress=queue_another))
    assert {call.result(20)["result"] for call in waiting} == {"next"}


@pytest.mark.parametrize("code", ["", "time.sleep(0.003)"])
def test_an_acall(forked, code):
    host = forked.start()
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        at_every_line(forked, lambda: loop.run_until_complete(host.acall("cell", {"command": "run", "code": code})))


def test_a_cell_in_the_host_still_answers_and_unloads(forked, capsys):
    body = "async def _cmd_echo(self, value): return value\ndef on_unload(self): print('unloaded')"
    host = forked.start(body=body, whitelist=["cell"])
    at_every_line(forked, lambda: host.call("cell", {"command": "echo", "value": 1}, allowed_tools=["cell"]))
    assert "error" not in host.call("memory", {"command": "help"})
    (forked.home.path / "components" / "cell.py").unlink()
    host.reload()
    wait_until(lambda: "unloaded" in capsys.readouterr().out)
