import fcntl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cellhost import Cancellation
from support import wait_until

HOLDER = "import fcntl, time; f = open('held', 'w'); fcntl.flock(f, fcntl.LOCK_EX); open('up', 'w'); time.sleep(100)"
CHILD = f'{sys.executable} -c "{HOLDER}" &'
"""Starts a child that holds a lock for as long as it lives."""


def run(host, cmd, options=None, **arguments):
    return host.call("shell", {"command": "run", "cmd": cmd, **arguments}, **options or {})


def await_child(home):
    wait_until((home.path / "workspace/up").exists)


def child_is_gone(home):
    with open(home.path / "workspace/held") as file:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
        except BlockingIOError:
            return False


def test_a_command_runs_in_the_workspace_with_no_approval(home):
    host = home.host()
    heard = []
    result = run(host, "cat; pwd; printf '天气\\377' >&2", {"on_progress": heard.append})
    assert (result["exit_code"], result["output"], result["stderr"]) == (0, f"{home.path}/workspace\n", "天气\ufffd")
    assert "workspace" in "".join(progress.message for progress in heard)
    assert run(host, ["echo", "$HOME; a"])["output"] == "$HOME; a\n"
    failed = run(host, "echo partly; exit 3")
    assert (failed["success"], failed["exit_code"], failed["output"]) == (False, 3, "partly\n")
    assert "a shell line is a string" in run(host, ["ls -l"])["error"]
    assert run(host, [])["error_type"] == "invalid_arguments"
    assert host.call("shell", {"command": "list"})["count"] == 0


def test_a_command_has_real_pipes_and_its_own_ending(home):
    host = home.host()
    assert run(host, "echo a > /dev/stdout; echo b > >(sleep 0.02; cat); yes | head -1 >&2")["output"] == "a\nb\n"
    assert run(host, "exec >&- 2>&-; sleep 0.1; exit 4")["exit_code"] == 4
    assert [run(host, f"kill -{number} $$")["exit_code"] for number in (2, 9, 13)] == [-2, -9, -13]
    assert run(host, ["setsid", "sh", "-c", "sleep 0.3; echo waited"])["output"] == "waited\n"
    assert "null byte" in run(host, "echo \0")["stderr"]


def test_a_command_that_takes_too_much_memory_is_told_so(home):
    home.settings("sandbox: {grants: {shell: {memory_mb: 100}}}")
    hog = f"{sys.executable} -c 'import time; held = b\"x\" * (60 << 20); time.sleep(100)'"
    result = run(home.host(), f"{hog} & {hog} & wait")
    assert (result["error_type"], "100 MB (memory_mb)" in result["error"]) == ("crashed", True)


def test_a_command_is_confined_and_takes_its_grants(home, tmp_path, monkeypatch):
    monkeypatch.setenv("SHELL_TEST_KEY", "value")
    (tmp_path / "extra").mkdir()
    home.settings("# private")
    home.write("components/_a.py", "")
    host = home.host()
    host.call("memory", {"command": "store", "title": "a", "content": "b"})
    for line in ("cat ../settings.yaml", "touch ../components/b.py", "ls ../.cellhost/data/builtin/memory"):
        assert not run(host, line)["success"], line
    line = f"printenv SHELL_TEST_KEY; touch {tmp_path}/extra/a"
    assert run(host, line)["output"] == ""
    assert not (tmp_path / "extra/a").exists()
    home.settings(f"sandbox: {{grants: {{shell: {{env: [SHELL_TEST_KEY], write: [{tmp_path}/extra], timeout: 2}}}}}}")
    host.reload()
    assert run(host, line, timeout=60)["output"] == "value\n"
    assert (tmp_path / "extra/a").exists()
    assert run(host, "sleep 100")["error_type"] == "timeout"


def test_without_confinement_each_command_needs_a_person(home):
    home.settings("sandbox: {backend: process}")
    host = home.host()
    assert run(host, "touch a")["error_type"] == "denied"
    assert not (home.path / "workspace/a").exists()
    assert run(host, "echo hi", {"approve": lambda asked: "echo hi" in asked.question})["output"] == "hi\n"


def test_a_flood_keeps_its_start_and_end(home):
    result = run(home.host(), "echo first; yes x | tr '\\n' x | head -c 30000000; echo last")
    assert result["truncated"]
    assert result["output"] == f"first\n{'x' * 3994}\n[{30_000_011 - 12_000} characters left out]\n{'x' * 7995}last\n"


def test_a_background_job_belongs_to_its_session(home):
    host = home.host()

    def ask(command, session_id="a", **arguments):
        return host.call("shell", {"command": command, **arguments}, session_id=session_id)

    task_id = ask("run", cmd="echo one; until [ -e go ]; do sleep 0.02; done; echo two", background=True)["task_id"]
    assert wait_until(lambda: ask("output", task_id=task_id)["output"]) == "one\n"
    assert [task["running"] for task in ask("list")["tasks"]] == [True]
    assert ask("list", "b")["tasks"] == []
    assert ask("kill", "b", task_id=task_id)["error_type"] == "invalid_arguments"
    ask("run", "b", cmd="touch go")
    done = ask("output", task_id=task_id, wait=60)
    assert (done["running"], done["exit_code"], done["output"]) == (False, 0, "one\ntwo\n")
    assert ask("kill", task_id=task_id)["message"] == "It had already ended."
    assert ask("output", task_id=task_id)["success"]


@pytest.mark.parametrize("ending", ["kill", "cancel", "close"])
def test_a_long_command_blocks_nothing_and_ends_with_its_children(home, ending):
    host, cancellation = home.host(), Cancellation()
    with ThreadPoolExecutor() as pool:
        long = pool.submit(run, host, f"{CHILD} wait", {"cancellation": cancellation})
        await_child(home)
        assert run(host, "echo quick")["output"] == "quick\n"
        assert not child_is_gone(home)
        [task] = host.call("shell", {"command": "list"})["tasks"]
        kill = {"command": "kill", "task_id": task["task_id"]}
        {"kill": lambda: host.call("shell", kill), "cancel": cancellation.cancel, "close": host.close}[ending]()
        assert long.result(30)["success"] is False
    wait_until(lambda: child_is_gone(home))


def test_a_child_left_behind_neither_holds_the_call_nor_outlives_it(home):
    assert run(home.host(), f"{CHILD} until [ -e up ]; do sleep 0.02; done; echo done")["output"] == "done\n"
    wait_until(lambda: child_is_gone(home))


def test_background_jobs_are_limited_and_end_with_the_host(home):
    home.settings("sandbox: {max_workers: 1}")
    host = home.host()
    run(host, f"{CHILD} wait", background=True)
    await_child(home)
    assert "sandbox.max_workers" in run(host, "true")["error"]
    host.close()
    wait_until(lambda: child_is_gone(home))


@pytest.mark.parametrize("has_started", [False, True])
def test_an_interrupt_as_its_thread_starts_leaves_no_command_behind(home, monkeypatch, has_started):
    home.settings("sandbox: {max_workers: 1}")
    host, start = home.host(), threading.Thread.start

    def interrupted(thread):
        is_the_one = thread.name == "cellhost-shell" and threading.current_thread() is threading.main_thread()
        if has_started or not is_the_one:
            start(thread)
        if is_the_one:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(host, "sleep 100")
    assert host.call("shell", {"command": "list"})["tasks"] == []
    assert run(host, "echo next")["output"] == "next\n"


def test_users_without_a_session_dont_share_their_jobs(home):
    host = home.host()
    task_id = run(host, "echo private", {"platform_context": {"user_id": 1}}, background=True)["task_id"]
    output = {"command": "output", "task_id": task_id, "wait": 60}
    assert host.call("shell", output, platform_context={"user_id": 2})["error_type"] == "invalid_arguments"
    assert host.call("shell", output, platform_context={"user_id": 1})["output"] == "private\n"


def test_more_commands_than_workers_wait_their_turn(home):
    home.settings("sandbox: {max_workers: 2}")
    host = home.host()
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda number: run(host, f"echo {number}"), range(12)))
    assert [result.get("output") for result in results] == [f"{number}\n" for number in range(12)]


def test_a_queued_job_starts_later_and_a_killed_one_never_does(home):
    home.settings("sandbox: {max_workers: 1}")
    host = home.host()
    first, killed, last = (run(host, cmd, background=True) for cmd in ("sleep 100", "touch ran", "echo last"))
    assert [job.get("queued") for job in (first, killed, last)] == [None, True, True]
    for job in (killed, first):
        host.call("shell", {"command": "kill", "task_id": job["task_id"]})
    assert host.call("shell", {"command": "output", "task_id": last["task_id"], "wait": 60})["output"] == "last\n"
    assert not (home.path / "workspace/ran").exists()


@pytest.mark.parametrize("settings", ["sandbox: {timeout: 1}", "sandbox: {grants: {shell: {timeout: 1}}}"])
def test_the_users_time_limit_holds(home, settings):
    host = home.host()
    home.settings(settings)
    host.reload()
    task_id = run(host, "sleep 100", background=True)["task_id"]
    assert "after 1 s. That is the user's limit" in run(host, "sleep 100", timeout=9999)["error"]
    assert host.call("shell", {"command": "output", "task_id": task_id, "wait": 60})["timed_out"]


def test_the_whole_of_a_long_output_is_kept_for_its_conversation(home):
    host = home.host()
    result = run(host, "seq 5000; echo ERROR here; seq 5000", {"session_id": "a"})
    search = {"command": "insight", "query": "error", "path": result["output_file"]}
    assert "ERROR" not in result["output"]
    assert [hit["line"] for hit in host.call("file", search, session_id="a")["hits"]] == [5001]
    assert host.call("file", search, session_id="b")["error_type"] == "denied"
    assert not run(host, ["cat", result["output_file"]], {"session_id": "a"})["success"]
    assert "output_file" not in run(host, "seq 100")
    assert list((home.path / "workspace").iterdir()) == []


def test_output_past_the_limit_keeps_its_end_and_says_so(home):
    home.settings("limits: {result_mb: 0.1}")
    result = run(home.host(), "seq 1000000")
    whole = "".join(f"{number}\n" for number in range(1, 1_000_001))
    assert result["output"] == f"{whole[:4000]}\n[{len(whole) - 12_000} characters left out]\n{whole[-8000:]}"
    assert "limits.result_mb" in result["note"]
    assert whole.startswith(Path(result["output_file"]).read_text())


def test_redraws_leave_their_last_frame(home):
    host = home.host()
    result = run(host, r"for n in $(seq 2000); do printf '\r\033[2K\033[32m%s%%\033[0m' $n; done; echo")
    assert result["output"] == "2000%\n"
    assert Path(result["output_file"]).read_bytes().count(b"\r") == 2000
    for printed, shown in {
        r"a 1\nb 1\n\033[2A\033[Ka 2\n\033[Kb 2\nend": "a 2\nb 2\nend",
        r"keep\nx\ny\033[1F\033[Jz\n": "keep\nz\n",
        r"old\033[H\033[2Jnew": "new",
        r"ab\bc\033]8;;http://x\033\\link\033(B\033[?25l": "aclink",
        r"one\r\ntwo\r\n": "one\r\ntwo\r\n",
    }.items():
        assert run(host, ["printf", printed])["output"] == shown
    assert run(host, r"printf 'a\033['; sleep 0.2; printf '31mb\r'; sleep 0.2; printf '\nc'")["output"] == "ab\r\nc"


def test_keys_from_an_env_file_are_masked_in_all_output(home):
    home.write("workspace/api/.env", "DEBUG=true\nexport API_KEY='k3y-0f-the-user'\nDB=postgres://me:pa55word@db/x\n")
    home.settings("sandbox: {grants: {shell: {read: [workspace/api/.env]}}}")
    heard = []
    line = "cat api/.env; printf k3y-0f-; sleep 0.2; echo the-user; seq 9000"
    result = run(home.host(), line, {"on_progress": heard.append})
    for text in (result["output"], Path(result["output_file"]).read_text(), "".join(item.message for item in heard)):
        assert text.startswith(
            "DEBUG=true\nexport API_KEY='[redacted]'\nDB=postgres://me:[redacted]@db/x\n[redacted]\n"
        )
