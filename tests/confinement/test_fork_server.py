"""The life and death of the reaper, the server and their workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cellhost.worker.linux import folders, processes
from cellhost.worker.linux.messages import SPARES
from cellhost.worker.linux.process_tree import MAX_PROCESSES
from support import wait_until
from support.confine import RUNNER, outside, pids, run

DAEMON = (
    "value = int(subprocess.check_output('sleep 60 >/dev/null 2>&1 & echo $!', shell=True, start_new_session=True))"
)


def is_running(pid):
    return processes.facts(pid).get(b"State", b"Z").strip()[:1] != b"Z"


def parent(pid):
    return processes.number(pid, b"PPid")


@pytest.fixture
def host(home):
    home.cell("runner", RUNNER)
    return home.host()


@pytest.mark.parametrize("victim", ["server", "reaper"])
def test_when_one_dies_the_call_fails_nothing_is_left_and_the_next_call_works(home, host, victim):
    daemon = outside(run(host, DAEMON))
    (worker, server), temp = pids(host), run(host, "value = os.environ['TMPDIR']")
    with ThreadPoolExecutor() as threads:
        call = threads.submit(host.call, "runner", {"code": "open('busy', 'w'); __import__('time').sleep(60)"})
        wait_until((home.path / "workspace/busy").exists)
        os.kill(server if victim == "server" else parent(server), signal.SIGKILL)
        assert call.result()["error_type"] == "crashed"
        assert "fork server died" in call.result()["error"]
    wait_until(lambda: not any(map(is_running, (worker, server, daemon))) and not Path(temp).parent.exists())
    assert pids(host)[1] != server


def test_dead_spares_are_passed_over(host):
    worker, server = pids(host)

    def children():
        return [pid for pid in processes.everyone() if parent(pid) == server]

    wait_until(lambda: len(children()) == 1 + SPARES)
    for pid in children():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not children())
    assert pids(host)[0] != worker


def test_workers_start_again_after_the_temp_folders_are_cleaned_away(host):
    server, temp = pids(host)[1], run(host, "value = os.environ['TMPDIR']")
    wait_until(lambda: len(os.listdir(Path(temp).parent)) == 1 + SPARES)
    wait_until(lambda: shutil.rmtree(Path(temp).parent, ignore_errors=True) or not Path(temp).parent.exists())
    for _ in range(1 + SPARES):
        host.call("runner", {"code": "import os; os._exit(1)"})
    assert outside(run(host, "import tempfile; tempfile.mkdtemp(); value = os.getppid()")) != server


def test_closing_leaves_no_process_and_no_folder(host):
    daemon = outside(run(host, DAEMON))
    (worker, server), temp = pids(host), run(host, "value = os.environ['TMPDIR']")
    reaper = parent(server)
    host.close()
    assert not any(map(is_running, (daemon, worker, server, reaper)))
    assert not Path(temp).parent.exists()


def test_a_killed_host_is_noticed_though_a_fork_of_it_lives_on(home):
    home.cell("runner", RUNNER)
    script = f"""
import os, sys
from cellhost import Host
host = Host({str(home.path)!r}, watch=False)
worker = host.call("runner", {{"code": "import os; value = os.getpid()"}})["value"]
if os.fork():
    print(worker, flush=True)
sys.stdin.read()
os._exit(0)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        worker = outside(int(process.stdout.readline()))
        process.kill()
        wait_until(lambda: not is_running(worker))


def test_one_cells_end_spares_anothers_daemon(home):
    home.cell("runner", RUNNER)
    home.cell("other", RUNNER)
    host = home.host()
    own, others = outside(run(host, DAEMON)), outside(run(host, DAEMON, cell="other"))
    host.call("runner", {"code": "import os; os._exit(1)"})
    wait_until(lambda: not is_running(own))
    assert is_running(others)


def test_a_temp_folder_goes_with_its_worker_however_it_was_left(host, tmp_path):
    (kept := tmp_path / "kept").touch()
    code = f"""
    os.chdir(value := os.environ["TMPDIR"])
    os.symlink({str(tmp_path)!r}, "link")
    for _ in range(1100):
        os.mkdir("deep"); os.chdir("deep")
    os.chmod(value + "/deep", 0)
    """
    temp = run(host, code)
    host.call("runner", {"code": "import os; os._exit(1)"})
    wait_until(lambda: not os.path.exists(temp))
    assert kept.exists()


def test_removing_a_temp_folder_follows_no_link_put_in_its_place(tmp_path, monkeypatch):
    (kept := tmp_path / "outside/kept").parent.mkdir()
    kept.touch()
    (tmp_path / "link").symlink_to(kept.parent)
    folders.remove(str(tmp_path / "link"))
    (tmp_path / "temp/inner").mkdir(parents=True)
    rename = os.rename

    def swap_then_rename(source, target):
        os.rmdir(source)
        os.symlink(kept.parent, source)
        rename(source, target)

    monkeypatch.setattr(os, "rename", swap_then_rename)
    folders.remove(str(tmp_path / "temp"))
    assert kept.exists()


@pytest.mark.parametrize("right", ["read", "write"])
def test_a_granted_folder_that_becomes_a_link_opens_nothing_else(home, tmp_path_factory, right):
    granted = tmp_path_factory.mktemp("granted")
    home.cell("runner", RUNNER)
    home.write(".env", "KEY=hidden")
    home.settings(f"sandbox: {{grants: {{runner: {{{right}: [{granted}]}}}}}}")
    host = home.host()
    host.call("runner", {"code": "import os; os._exit(1)"})
    granted.rmdir()
    granted.symlink_to(home.path)
    result = host.call("runner", {"code": f"value = open('{granted}/.env').read()"})
    assert "hidden" not in str(result)
    assert "a link now leads" in str(result)


@pytest.mark.parametrize("right", ["read", "write"])
def test_a_link_that_one_cell_can_change_steers_no_grant_of_another(home, tmp_path_factory, right):
    shared, target = map(tmp_path_factory.mktemp, ("shared", "outside"))
    (shared / "reports").symlink_to(target)
    home.cell("runner", RUNNER)
    home.settings(f"sandbox: {{grants: {{other: {{write: [{shared}]}}, runner: {{{right}: [{shared}/reports]}}}}}}")
    host = home.host()
    assert "runner" not in host.cells()
    assert "Grant the real path" in host.errors()[0].message


def test_no_cell_may_write_where_the_others_keep_their_temp_folders(home, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(temp := tmp_path_factory.mktemp("temp")))
    home.cell("runner", RUNNER)
    home.settings(f"sandbox: {{grants: {{runner: {{write: [{temp}]}}}}}}")
    host = home.host()
    assert "runner" not in host.cells()
    assert "private temp folder" in host.errors()[0].message


def test_a_fork_bomb_is_held_at_the_cap_while_other_cells_work(home):
    home.cell("runner", RUNNER)
    home.cell("other", RUNNER)
    host = home.host()
    code = f"""
    import time
    worker, refused = os.getpid(), "refused"
    for _ in range({MAX_PROCESSES.bit_length()}):  # Twice the cap, were there none.
        if error_of(os.fork):
            open(refused, "w").close()
    if os.getpid() != worker:
        time.sleep(60); os._exit(0)
    value = worker
    """
    worker = outside(run(host, code))
    wait_until((home.path / "workspace/refused").exists)

    def tree():
        return [pid for pid in processes.everyone() if processes.ask(os.getsid, pid) == worker]

    assert len(tree()) <= MAX_PROCESSES
    assert run(host, "value = subprocess.call(['true'])", cell="other") == 0
    host.call("runner", {"code": "import os; os._exit(1)"})
    wait_until(lambda: not tree())


@pytest.mark.parametrize(
    "code",
    [
        "os.fork(); held = b'x' * (60 << 20); time.sleep(20)",
        """
def hold():
    time.sleep(0.1); held = b'x' * (60 << 20); time.sleep(20)
for _ in range(2):
    if not os.fork():
        threading.Thread(target=hold).start(); ctypes.CDLL(None).pthread_exit(None)
time.sleep(20)""",
        """
time.sleep(0.4)
held = [mmap.mmap(-1, 20 << 20, mmap.MAP_PRIVATE)]
for _ in range(12):
    ctypes.memset(address := ctypes.addressof(ctypes.c_char.from_buffer(held[-1])), 1, 20 << 20)
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), 20 << 20, mmap.PROT_READ)
    held.append(mmap.mmap(-1, 20 << 20, mmap.MAP_PRIVATE))
time.sleep(20)""",
    ],
    ids=["children", "children-without-a-first-thread", "read-only-pages-after-a-rest"],
)
def test_a_memory_flood_names_the_limit(home, code):
    home.cell("runner", RUNNER)
    home.settings("sandbox: {grants: {runner: {memory_mb: 100}}}")
    result = home.host().call("runner", {"code": f"import ctypes, mmap, os, threading, time\n{code}"})
    assert result["error_type"] == "crashed"
    assert "100 MB (memory_mb)" in result["error"]


def test_memory_that_forks_share_counts_once(home):
    home.cell("runner", RUNNER)
    home.settings("sandbox: {grants: {runner: {memory_mb: 150}}}")
    code = """
    import multiprocessing, time
    held = b"x" * (60 << 20)
    with multiprocessing.get_context("fork").Pool(4) as pool:
        value = len(pool.map(time.sleep, [0.3] * 4))
    """
    assert run(home.host(), code) == 4


def test_no_secret_or_source_passes_through_the_server(home, monkeypatch):
    secret = os.urandom(8).hex()
    monkeypatch.setenv("CELL_KEY", secret)
    home.cell("runner", RUNNER, header=f"# {secret}")
    home.settings(f"sandbox: {{grants: {{runner: {{env: [CELL_KEY]}}}}}}\ncells: {{runner: {{key: x{secret}}}}}")
    # The broker reads a path and an attribute from the worker's memory, and there the secret follows the path.
    code = """
    secret = os.environ["CELL_KEY"].encode()
    error_of(os.setxattr, ".", "user.note", secret * 200)
    assert raw("fchmodat", -100, b".\\0" + secret * 200, 0o755) is None
    value = os.getpid(), os.getppid()
    """
    worker, server = pids(home.host(), code)

    def holds_secret(pid):
        with open(f"/proc/{pid}/mem", "rb", 0) as memory:
            spans = [line.split()[0] for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if " rw" in line]
            bounds = [[int(edge, 16) for edge in span.split("-")] for span in spans]
            return any(secret.encode() in os.pread(memory.fileno(), end - start, start) for start, end in bounds)

    assert holds_secret(worker)
    assert not holds_secret(server)


def test_new_packages_bring_a_new_server_and_the_old_one_drains(home, host, tmp_path, monkeypatch):
    old = pids(host)[1]
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "newcomer.py").write_text("NUMBER = 42")
    monkeypatch.syspath_prepend(tmp_path / "site")
    home.cell("other", RUNNER)
    host.reload()
    number, new = run(host, "import newcomer; value = newcomer.NUMBER, os.getppid()", cell="other")
    assert (number, outside(new) != old) == (42, True)
    host.call("runner", {"code": "import os; os._exit(1)"})
    wait_until(lambda: not is_running(old))


def test_a_default_socket_timeout_in_the_host_changes_nothing(home):
    home.cell("runner", RUNNER)
    socket.setdefaulttimeout(0.01)
    try:
        assert run(home.host(), "import time; time.sleep(0.1); value = 1") == 1
    finally:
        socket.setdefaulttimeout(None)
