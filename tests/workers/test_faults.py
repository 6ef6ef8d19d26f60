"""Whatever a cell does, its caller gets a prompt answer of the right kind, and the next call works."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from cellhost import Cancellation
from support import wait_until
from support.workers import WIRE

SLEEPER = "subprocess.Popen(['sleep', '300'], pass_fds=[hold('child')])\n"


def test_printing_and_reading_never_touch_the_wire(rig):
    body = """
    print("at import", flush=True)
    def _cmd_noisy(self):
        print("in a call")
        os.write(1, b"\\x05 raw")
        return [subprocess.run(["cat"], stdout=subprocess.PIPE).stdout.decode(), sys.stdin.read()]
    """
    rig.start(body=body)
    assert [rig.call("noisy") for _ in range(2)] == [{"result": ["", ""]}] * 2


def test_five_megabytes_on_one_line_cross_both_ways(rig):
    rig.start()
    text = "é0123456" * 600_000
    assert rig.call("echo", value=text) == {"result": text}


@pytest.mark.parametrize(
    ("code", "cause", "has_place"),
    [
        ("sys.exit(3)", "exited with status 3", True),
        ("os._exit(3)", "exited with status 3", False),
        ("raise KeyboardInterrupt", "exited with status 1", True),
        ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL", False),
        ("ctypes.string_at(0)", "SIGSEGV", True),
        ("os.abort()", "SIGABRT", True),
    ],
)
def test_a_death_names_its_cause_and_the_call_is_not_repeated(rig, code, cause, has_place):
    rig.start()
    result = rig.run(f"note('ran'); print('last words', file=sys.stderr); {code}")
    assert result["error_type"] == "crashed"
    assert cause in result["error"]
    assert result["stderr"].startswith("last words")
    assert "File" not in result["stderr"]
    assert "Extension modules" not in result["stderr"]
    if has_place:
        assert result["traceback"].count("File") == 1
        assert result["traceback"].endswith("in _cmd_run\n    exec(code, scope)\n")
    assert rig.call("echo", value=1) == {"result": 1}
    assert rig.journal() == ["ran"]


def test_a_crash_at_import_names_its_line(rig):
    rig.prepare()
    rig.home.write(
        "components/bad.py",
        "import ctypes\nfrom cellhost import BaseCell\nctypes.string_at(0)\nclass Bad(BaseCell): ...",
    )
    [error] = rig.home.host().errors()
    assert "bad.py, line 3" in error.message
    assert "SIGSEGV" in error.message


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.CDLL(None).fork"])
def test_a_child_that_holds_the_wire_does_not_delay_the_error(rig, fork):
    rig.start()
    result = rig.begin("run", code=f"hold('child')\nif {fork}() == 0: time.sleep(300)\nos._exit(4)").result(20)
    assert "status 4" in result["error"]
    rig.wait_for_end("child")


def test_a_forked_child_that_returns_from_the_command_gives_no_second_answer(rig):
    rig.start()
    worker = rig.who()
    assert rig.run("value = 'parent' if (pid := os.fork()) else 'child'\nif pid: os.waitpid(pid, 0)") == {
        "result": "parent"
    }
    assert rig.who() == worker


def test_a_worker_that_died_while_idle_is_logged_and_replaced(rig, caplog):
    rig.start()
    rig.run("hold('worker'); threading.Thread(target=lambda: (wait_for('die'), os._exit(1))).start()")
    rig.open("die")
    rig.wait_for_end("worker")
    assert rig.run("note('ran'); value = 1") == {"result": 1}
    assert rig.journal() == ["ran"]
    assert "cell gets a new worker" in caplog.text


@pytest.mark.parametrize(
    "stall",
    [
        "time.sleep(300)",
        "import re; re.match('(a+)+$', 'a' * 99 + '!')",
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); time.sleep(300)",
        "while True: self.report_progress('busy'); print('x' * 999, 'so far')",
    ],
)
def test_a_timeout_stops_the_code_and_the_next_call_gets_its_own_answer(rig, stall):
    rig.start(timeout=1.5)
    result = rig.run(f"hold('worker'); {SLEEPER}print('so far')\n{stall}")
    assert result["error_type"] == "timeout"
    assert "over 1.5 s" in result["error"]
    assert "so far" in result["stderr"]
    assert len(result["stderr"]) <= 2000
    assert rig.call("echo", value="second") == {"result": "second"}
    rig.wait_for_end("worker")
    rig.wait_for_end("child")


def test_a_timeout_says_where_the_cell_was(rig):
    rig.start(timeout=1.5)
    assert "in wait_for\n" in rig.call("gate", name="never")["traceback"]


@pytest.mark.parametrize(
    "garbage",
    [
        "os.write(wire.write_fd, b'\\xff' * 64)",
        "wire.send(5, number + 1, b'{}')",
        "wire.send(5, number, b'[1]')",
        'wire.send(5, number, b\'{"a": "\\xff"}\')',
        'wire.send(6, number, b\'{"error_type": "other", "message": ""}\')',
        "wire.send(2, 0, b'{}')",
    ],
)
def test_garbage_on_the_wire_ends_the_worker(forked, garbage):
    forked.start()
    result = forked.run(f"hold('worker')\n{WIRE}{garbage}; time.sleep(300)")
    assert result["error_type"] == "crashed"
    assert "isn't an answer" in result["error"]
    forked.wait_for_end("worker")
    assert forked.call("echo", value=1) == {"result": 1}


def test_a_spare_answer_never_reaches_the_next_caller(rig):
    rig.start()
    assert rig.run(f"{WIRE}wire.send(5, number, b'{{}}'); value = 'secret'") == {}
    assert rig.call("echo", value=1)["error_type"] == "crashed"
    assert rig.call("echo", value=2) == {"result": 2}


def test_half_an_answer_times_out_without_blocking_the_event_loop(rig):
    host = rig.start(timeout=1.5)
    code = f"{WIRE}os.write(wire.write_fd, bytes([5])); time.sleep(300)"

    async def main():
        task = asyncio.create_task(host.acall("cell", {"command": "run", "code": code}))
        await asyncio.sleep(0.05)
        assert not task.done()
        return await task

    assert asyncio.run(main())["error_type"] == "timeout"


def test_a_memory_flood_is_an_error(rig):
    rig.start(grants={"cell": {"memory_mb": 200}})
    result = rig.run("value = len([bytearray(50 << 20) for _ in range(10)])")
    assert result["success"] is False
    assert "memory" in result["error"].lower()
    assert rig.call("echo", value=1) == {"result": 1}


def test_cancelling_acall_stops_the_command(rig):
    host = rig.start()

    async def main():
        task = asyncio.create_task(host.acall("cell", {"command": "gate", "name": "never"}))
        await asyncio.to_thread(wait_until, rig.journal)
        task.cancel()
        await asyncio.wait([task])
        return await host.acall("cell", {"command": "echo", "value": 1})

    assert asyncio.run(main()) == {"result": 1}
    rig.wait_for_end("never")


def test_a_call_cancelled_beforehand_leaves_the_worker_alone(forked):
    host, token = forked.start(), Cancellation()
    worker = forked.who()
    token.cancel()
    assert host.call("cell", {"command": "gate", "name": "never"}, cancellation=token)["cancelled"]
    assert forked.who() == worker


def test_ctrl_c_stops_the_command(rig):
    rig.start()
    caller = threading.get_ident()
    threading.Thread(target=lambda: (wait_until(rig.journal), signal.pthread_kill(caller, signal.SIGUSR1))).start()
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            rig.call("gate", name="never")
    finally:
        signal.signal(signal.SIGUSR1, before)
    rig.wait_for_end("never")
    assert rig.call("echo", value=1) == {"result": 1}


def test_closing_the_host_ends_running_and_queued_calls(rig):
    host = rig.start()
    running, queued = rig.reach("never"), rig.begin("who")
    host.close()
    assert "host closed" in running.result(20)["error"]
    assert "closed" in queued.result(20)["error"]
    assert not rig.is_held("never")


def test_nothing_outlives_a_killed_host(rig):
    rig.prepare()
    code = f"hold('worker'); {SLEEPER}note(os.environ['TMPDIR']); import re; re.match('(a+)+$', 'a' * 99 + '!')"
    program = "import cellhost, sys; cellhost.Host(sys.argv[1]).call('cell', {'command': 'run', 'code': sys.argv[2]})"
    with subprocess.Popen([sys.executable, "-c", program, rig.home.path, code]) as host:
        try:
            [temp] = wait_until(rig.journal, 60)
            assert rig.is_held("child")
        finally:
            host.kill()
    rig.wait_for_end("worker")
    rig.wait_for_end("child")
    wait_until(lambda: not os.path.exists(temp))


def test_a_worker_inherits_no_lock_of_the_host(rig):
    held, done = threading.Event(), threading.Event()

    def hold():
        with tempfile._once_lock:
            held.set()
            done.wait(60)

    rig.start()
    rig.run("os._exit(0)")
    threading.Thread(target=hold).start()
    held.wait()
    try:
        code = "import tempfile; value = [tempfile._once_lock.locked(), 'pytest' in sys.modules]"
        assert rig.begin("run", code=code).result(20) == {"result": [False, False]}
    finally:
        done.set()


def test_each_worker_has_a_private_temp_folder_that_goes_with_it(rig, monkeypatch):
    monkeypatch.setenv("SOME_SECRET", "1")
    host = rig.start("cell", "other")
    code = "import tempfile; value = [tempfile.mkstemp()[1], 'SOME_SECRET' in os.environ]"
    answers = [rig.call("run", tool, code=code)["result"] for tool in ("cell", "other")]
    folders = {Path(file).parent for file, _ in answers}
    assert len(folders) == 2
    assert not any(sees_secret for _, sees_secret in answers)
    assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o700}
    host.close()
    assert not any(folder.exists() for folder in folders)


def test_faults_leak_no_descriptors_or_threads(rig):
    def usage():
        workers = [
            thread for thread in threading.enumerate() if thread.name.startswith(("cellhost-log", "cellhost-reap"))
        ]
        return len(os.listdir("/dev/fd")), len(workers)

    rig.start()
    rig.who()
    before = usage()
    for _ in range(5):
        assert rig.run("os._exit(1)")["error_type"] == "crashed"
    rig.who()
    wait_until(lambda: all(now <= then for now, then in zip(usage(), before, strict=True)))
