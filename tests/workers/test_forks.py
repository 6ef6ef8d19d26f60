"""After a fork each process has a host of its own, and leaves the other's workers alone."""

import json
import os
import subprocess
import sys
from textwrap import dedent

from support import ROOT, mcp_upstream

PRELUDE = """
import json, os, pathlib, sys, threading, time, traceback, warnings
from cellhost import Grant, Host, hookimpl
from support import wait_until

warnings.simplefilter("ignore", DeprecationWarning)

def call(command, tool="cell", **arguments):
    return host.call(tool, {"command": command, **arguments})

def who():
    return call("who")["result"]

def fork(work):
    '''Gives a function that waits for what `work` returned in the child.'''
    readable, writable = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.write(writable, json.dumps(work()).encode() + b"\\n")
        except BaseException:
            os.write(writable, json.dumps(traceback.format_exc()).encode() + b"\\n")
        os._exit(0)
    os.close(writable)
    return lambda: (json.loads(open(readable).readline()), os.waitpid(pid, 0))[0]
"""


def command(rig, code):
    return [sys.executable, "-c", PRELUDE + dedent(code), rig.home.path]


def run(rig, code):
    """What the program prints, as JSON. It is a process of its own, so that pytest isn't forked."""
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(command(rig, code), capture_output=True, text=True, timeout=100, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_forks_amid_calls_each_get_their_own_results(rig):
    rig.prepare(body="concurrency = 2")
    code = """
    host, stop, wrong = Host(sys.argv[1]), threading.Event(), []

    def echoes(mark, count):
        return [got for n in range(count) if (got := call("echo", value=[mark, n])) != {"result": [mark, n]}]

    def keep_calling():
        while not stop.is_set():
            wrong.extend(echoes(threading.get_ident(), 10))
            host.reload([])

    def in_child():
        from concurrent.futures import ThreadPoolExecutor
        with host, ThreadPoolExecutor(3) as threads:
            return sum(threads.map(echoes, [os.getpid()] * 3, [30] * 3), [])

    threads = [threading.Thread(target=keep_calling) for _ in range(3)]
    for thread in threads: thread.start()
    in_children = [wait() for wait in [fork(in_child) for _ in range(3)]]
    stop.set()
    for thread in threads: thread.join()
    print(json.dumps([wrong, in_children]))
    """
    assert run(rig, code) == [[], [[], [], []]]


def test_a_child_that_closes_or_exits_leaves_the_parent_as_it_was(rig):
    rig.prepare(body="def on_unload(self): note('unloaded')")
    code = """
    class Closes:
        @hookimpl
        def cellhost_close(self):
            closes.append(os.getpid())

    closes, host = [], Host(sys.argv[1], plugins=[Closes()])
    worker = who()
    unused = fork(lambda: [host.close(), closes, threading.active_count(), call("who")["error"]])()
    used = fork(lambda: [who() != worker, host.close(), closes == [os.getpid()]])()
    if (pid := os.fork()) == 0:
        sys.exit()
    os.waitpid(pid, 0)
    print(json.dumps([unused, used, who() == worker, closes]))
    sys.stdout.flush()
    os._exit(0)
    """
    assert run(rig, code) == [[None, [], 1, "The host is closed."], [True, None, True], True, []]


def test_a_child_has_timeouts_watching_subscriptions_grants_and_the_last_good_version(forked, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    forked.prepare("cell", "other")
    code = """
    host, changes = Host(sys.argv[1]), []
    host.grant("cell", Grant(env=("COLOUR",), timeout=2))
    (host.home / "components" / "other.py").write_text("def broken(")
    host.reload()
    host.subscribe(changes.append)
    version = host.version

    def in_child():
        same_version = host.version == version
        (host.home / "components" / "new.py").write_text((host.home / "components" / "cell.py").read_text().replace("'cell'", "'new'"))
        wait_until(lambda: any("new" in change.added for change in changes))
        colour = call("run", code="value = os.environ['COLOUR']")
        return [same_version, colour, call("echo", "other", value=1)["result"], call("gate", name="x")["error_type"]]

    print(json.dumps(fork(in_child)()))
    """  # noqa: E501
    assert run(forked, code) == [True, {"result": "red"}, 1, "timeout"]


def test_cells_in_the_host_are_fresh_in_a_child_and_background_work_stays_behind(forked):
    body = """
    def on_load(self):
        self.lock, self.working = threading.Lock(), False
    def on_unload(self):
        print("unloaded", os.getpid(), file=sys.stderr)
    def run_in_background(self):
        with self.lock:
            self.working = True
            self.current_call().cancellation.wait()
    async def _cmd_state(self):
        return [self.lock.locked(), self.working]
    """
    forked.prepare(body=body, whitelist=["cell"])
    code = """
    host = Host(sys.argv[1])
    host.start_background()
    wait_until(lambda: call("state")["result"][1])
    def in_child():
        fresh = call("state")["result"]
        host.start_background()
        return [fresh, wait_until(lambda: call("state")["result"][1])]
    print(json.dumps(fork(in_child)()))
    """
    assert run(forked, code) == [[False, False], True]


def test_a_child_keeps_none_of_the_parents_processes_alive(rig):
    rig.prepare()
    settings = json.loads((rig.home.path / "settings.yaml").read_text())
    rig.workspace.mkdir()
    locked = ["-s", str(rig.workspace / "server.lock"), sys.executable, "-S", mcp_upstream.__file__, "tools.json"]
    mcp_upstream.configure(rig.home, server={"command": "flock", "args": locked}, **settings)
    code = """
    host = Host(sys.argv[1])
    call("run", code="hold('worker'); threading.Thread(target=time.sleep, args=[300]).start()")
    assert "error" not in host.call("up_echo", {})
    if os.fork() == 0:
        sys.stdin.read()
    os._exit(0)
    """
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    with subprocess.Popen(command(rig, code), stdin=subprocess.PIPE, env=env) as parent:
        assert parent.wait(100) == 0
        rig.wait_for_end("worker")
        rig.wait_for_end("server")


def test_a_child_that_returns_into_a_call_spares_its_worker(rig):
    rig.prepare()
    code = """
    host, children = Host(sys.argv[1]), []
    def on_progress(_):
        if children.append(os.fork()) or children[0]:
            os.waitpid(children[0], 0)
    arguments = {"command": "run", "code": "self.report_progress('now'); value = WORKER"}
    result = host.call("cell", arguments, on_progress=on_progress)
    if not children[0]:
        os._exit(0)
    print(json.dumps(result == {"result": who()}))
    """
    assert run(rig, code) is True


def test_a_fork_waits_for_an_import_that_the_host_has_begun(forked):
    forked.prepare(body="def _cmd_load(self): import slow; return slow.DONE", whitelist=["cell"])
    forked.home.write("lib/slow.py", "import sys, time\nsys.importing = True\ntime.sleep(0.2)\nDONE = True")
    code = """
    sys.path.append(os.path.join(sys.argv[1], "lib"))
    host = Host(sys.argv[1])
    threading.Thread(target=call, args=["load"]).start()
    wait_until(lambda: hasattr(sys, "importing"))
    print(json.dumps(fork(lambda: call("load"))()))
    """
    assert run(forked, code) == {"result": True}


def test_a_child_keeps_the_last_good_version_of_a_file_that_broke_before_its_first_use(forked):
    forked.prepare()
    code = """
    host = Host(sys.argv[1], watch=False)
    (host.home / "components" / "cell.py").write_text("def broken(")
    print(json.dumps(fork(lambda: call("echo", value=1))()))
    """
    result = run(forked, code)
    assert result["result"] == 1
    assert "SyntaxError" in result["load_error"]


def test_a_child_gives_no_new_rights_to_a_models_last_good_version(forked):
    forked.prepare()
    code = """
    host = Host(sys.argv[1], watch=False)
    text = (host.home / "components" / "cell.py").read_text()
    for content in (text + "# The model's.", text + "import absent"):
        call("write", "file", path="components/cell.py", content=content)
    before = fork(lambda: call("echo", value=1))()
    (host.home / "settings.yaml").write_text("sandbox: {grants: {cell: {network: true}}}")
    print(json.dumps([before.get("result"), fork(lambda: call("echo", value=1))().get("error_type")]))
    """
    assert run(forked, code) == [1, "unknown_tool"]


def test_a_child_keeps_the_names_that_its_parent_has_yet_to_store(forked):
    forked.prepare()
    code = """
    file = pathlib.Path(sys.argv[1], "components", "z.py")
    file.with_stem("cell").rename(file)
    host = Host(sys.argv[1], watch=False)
    file.with_stem("a").write_text(file.read_text())

    def owner():
        (host.home / ".cellhost" / "names.json").unlink(missing_ok=True)
        return host.cells()["cell"].source.name

    print(json.dumps(fork(owner)()))
    """
    assert run(forked, code) == "z"
