import contextlib
import fcntl
import json
import logging
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cellhost import Cancellation, Host

CELL = """
import fcntl, os, socket, time, uuid
from cellhost import BaseCell
from components._helper import WORD

WORKER = uuid.uuid4().hex

def stand_at(gate):
    fcntl.flock(os.open(gate + ".lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_SH)
    open(gate + ".reached", "a").write("once")
    while not os.path.exists(gate):
        time.sleep(0.01)

class Probe(BaseCell):
    {}

    def _cmd_run(self, code: str, session_id=None):
        scope = globals() | dict(self=self, session_id=session_id)
        exec(code, scope)
        return scope.get("value")
"""


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def make_home(home, declarations="", **sandbox):
    (home / "components").mkdir(exist_ok=True)
    (home / "components/probe.py").write_text(CELL.format(declarations))
    (home / "components/_helper.py").write_text("WORD = 'first'")
    (home / "settings.yaml").write_text(json.dumps({"sandbox": {"backend": "ray", **sandbox}}))


@pytest.fixture
def start(cluster, tmp_path):
    with contextlib.ExitStack() as exits:

        def start(declarations="", **sandbox):
            make_home(tmp_path, declarations, **sandbox)
            host = exits.enter_context(Host(tmp_path, watch=False))
            assert host.errors() == []
            return host

        yield start


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def run(host, code, **options):
    return host.call("probe", {"code": code}, **options)


def reach(threads, host, gate, **options):
    call = threads.submit(run, host, f"stand_at({gate!r}); value = WORKER", **options)
    wait_until(lambda: (host.home / f"workspace/{gate}.reached").exists() or call.done())
    assert not call.done(), call.result()
    return call


def has_ended(home, gate):
    with open(home / f"workspace/{gate}.lock") as file, contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def in_use(resource):
    import ray

    return ray.cluster_resources()[resource] - ray.available_resources().get(resource, 0)


def test_results_errors_progress_logs_and_edits_cross_the_cluster(start, caplog):
    caplog.set_level(logging.INFO, "cellhost.cells")
    host, heard = start(), []
    code = "[self.report_progress('step', n) for n in range(50)]; self.logger.warning('hm'); value = [WORD, session_id]"
    assert run(host, code, session_id="s", on_progress=heard.append) == {"result": ["first", "s"]}
    assert [progress.done for progress in heard] == list(range(50))
    assert run(host, "value = 'x' * 5_000_000") == {"result": "x" * 5_000_000}
    assert "in _cmd_run" in run(host, "1 / 0")["traceback"]
    wait_until(lambda: ("cellhost.cells.probe", logging.WARNING, "hm") in caplog.record_tuples)
    assert Path(host.cells()["probe"].policy.log_file).read_text().count("WARNING hm") == 1

    (host.home / "components/_helper.py").write_text("WORD = 'second'")
    host.reload()
    (host.home / "components/_helper.py").unlink()  # The node has only what the host sends it.
    assert run(host, "value = WORD") == {"result": "second"}


@pytest.mark.parametrize("node", ["head", "second"])
def test_a_worker_is_confined_on_each_node(start, tmp_path_factory, node):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "granted").write_text("yes")
    (outside / "secret").write_text("no")
    host = start(f"resources = {{{node!r}: 1}}", grants={"probe": {"read": [str(outside / "granted")]}})
    assert run(host, f"value = open('{outside}/granted').read()") == {"result": "yes"}
    assert run(host, "open('note', 'w').write('a'); value = [n for n in os.environ if 'RAY' in n]") == {"result": []}
    assert (host.home / "workspace/note").read_text() == "a"
    with socket.create_server(("127.0.0.1", 0)) as server:
        for code in [
            f"open('{outside}/secret')",
            f"open('{host.home}/settings.yaml')",
            f"open('{host.home}/components/new.py', 'w')",
            f"socket.create_connection({server.getsockname()})",
        ]:
            assert run(host, code)["error_type"] == "denied"
    assert "cellhost" in run(host, f"open('{outside}/secret')")["error"].partition("can run:")[2]


def test_replicas_reserve_their_resources_on_both_nodes_and_give_them_back(start, threads):
    host = start("concurrency = 2; resources = {'cpus': 1}")
    calls = [reach(threads, host, gate) for gate in "ab"]
    wait_until(lambda: in_use("CPU") == 2)  # Each node has one.
    for gate in "ab":
        (host.home / "workspace" / gate).touch()
    assert len({call.result(60)["result"] for call in calls}) == 2
    host.close()
    assert has_ended(host.home, "a")
    wait_until(lambda: in_use("CPU") == 0)


def test_a_cell_that_asks_for_a_gpu_is_told_which(start):
    assert run(start("resources = {'gpus': 1}"), "value = os.environ['CUDA_VISIBLE_DEVICES']") == {"result": "0"}


def test_resources_that_no_node_has_are_named(start, monkeypatch):
    start("resources = {'gpus': 9}").close()
    monkeypatch.setenv("CELLHOST_RAY_WAIT", "0.5")
    result = run(start("resources = {'gpus': 9}"), "")
    assert result["error_type"] == "crashed"
    assert "room for a worker with {'gpus': 9.0}" in result["error"]


def test_a_crash_a_timeout_and_a_cancellation_each_end_only_their_call(start, threads):
    host, token = start(timeout=4), Cancellation()
    crash = run(host, "print('last words'); os._exit(3)")
    assert (crash["error_type"], crash["stderr"]) == ("crashed", "last words")
    assert run(host, "stand_at('late')")["error_type"] == "timeout"
    call = reach(threads, host, "never", cancellation=token)
    token.cancel()
    assert call.result(60)["cancelled"]
    wait_until(lambda: has_ended(host.home, "late") and has_ended(host.home, "never"))
    assert run(host, "value = 1") == {"result": 1}


def test_a_lost_node_gives_crashed_and_the_next_call_runs_elsewhere(start, cluster, threads):
    doomed = cluster.add_node(num_cpus=0, resources={"spare": 1})
    host = start("resources = {'spare': 1}")
    call = reach(threads, host, "never")
    heir = cluster.add_node(num_cpus=0, resources={"spare": 1})
    cluster.remove_node(doomed, allow_graceful=False)
    assert call.result(90)["error_type"] == "crashed"
    assert run(host, "value = 1") == {"result": 1}
    assert (host.home / "workspace/never.reached").read_text() == "once"
    wait_until(lambda: has_ended(host.home, "never"))
    host.close()
    cluster.remove_node(heir)


def processes_with(marker):
    """Those that inherited this text in their environment."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [folder] * (marker.encode() in (folder / "environ").read_bytes())
    return found


def listening_addresses(processes):
    sockets = set()
    for link in (link for folder in processes for link in folder.glob("fd/*")):
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(link))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_without_an_address_a_private_ray_starts_on_loopback_and_dies_with_the_host(tmp_path):
    make_home(tmp_path)
    marker = f"{tmp_path}/marker"
    environment = {name: text for name, text in os.environ.items() if not name.startswith("RAY_")} | {"MARK": marker}
    command = [sys.executable, "-m", "cellhost", "--home", tmp_path, "call", "probe.run", "code=stand_at('never')"]
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL) as host:
        try:
            wait_until(lambda: (tmp_path / "workspace/never.reached").exists() or host.poll() is not None, 100)
            assert host.poll() is None
            loopback = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}
            assert set() < listening_addresses(processes_with(marker)) <= loopback
        finally:
            host.kill()
    wait_until(lambda: has_ended(tmp_path, "never") and not processes_with(marker))
