"""examples/journal_sandbox.py, which has its own workers and so runs programs through them."""

import json
import os
from contextlib import closing

import pytest
from msgspec.structs import replace

from cellhost import CommandSandbox, Source, hookimpl
from cellhost.testing.conformance import CHECKS, Bench
from support import ROOT, wait_until

# Each worker has a fork server of its own, so the checks that start many are left to the default sandbox.
QUICK_CHECKS = [check for check in CHECKS if check.name not in ("crash", "stopping", "death_of_the_host", "memory")]


@pytest.fixture(scope="module")
def bench():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        with Bench("journal", plugin="journal_sandbox") as bench:
            yield bench


def shell(bench, cmd, **arguments):
    return bench.host.call("shell", {"command": "run", "cmd": cmd, **arguments})


@pytest.mark.parametrize("check", QUICK_CHECKS, ids=str)
def test_it_conforms(bench, check):
    check(bench)


def test_cells_and_shell_both_run_through_it(bench):
    (journal := bench.home / "journal.jsonl").write_text("")
    bench.do("plain", "environment")
    result = shell(bench, ["cat", "../journal.jsonl"])
    assert (result["exit_code"], result["output"], result["stderr"].split(": ")[1]) == (1, "", "../journal.jsonl")
    assert list(map(json.loads, journal.read_text().splitlines())) == [
        {"source": "plain", "tool": "plain", "command": "attempt"},
        {"source": "shell", "program": ["cat", "../journal.jsonl"]},
    ]


def test_a_command_is_stopped_and_keeps_what_it_printed(bench):
    task = {"task_id": shell(bench, "echo $$; exec sleep 100", background=True)["task_id"]}
    pid = wait_until(lambda: bench.host.call("shell", {"command": "output", **task})["output"])
    bench.host.call("shell", {"command": "kill", **task})
    result = bench.host.call("shell", {"command": "output", **task})
    assert (result["killed"], result["output"]) == (True, pid)
    wait_until(lambda: not os.path.exists(f"/proc/{int(pid)}"))


def test_more_bytes_than_a_pipe_holds_pass_through_whole(bench):
    data = os.urandom(1 << 20)
    sandbox = bench.host.open_sandbox(Source(name="copier", origin="copier"))
    with closing(sandbox), sandbox.start_program(["sh", "-c", "cat > bytes; cat bytes"]) as program:
        with open(program.stdin.fileno(), "wb", closefd=False) as stdin:
            stdin.write(data)
        program.let_go()
        assert program.stdout.readall() == data
        assert program.wait(20) == 0


def test_a_program_gets_what_a_command_sandbox_does_in_start(home):
    class Marking(CommandSandbox):
        confines = True

        def start(self, key):
            return CommandSandbox(self.source, replace(self.policy, env=self.policy.env | {"MARK": "set"})).start(key)

    class Plugin:
        @hookimpl
        def cellhost_open_sandbox(self, source, policy):
            return Marking(source, policy)

    assert home.host(plugins=[Plugin]).call("shell", {"command": "run", "cmd": "echo $MARK"})["output"] == "set\n"
