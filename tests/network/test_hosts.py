"""`hosts` and `sockets`, from real workers to servers on loopback."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import pytest

from cellhost import CellhostError, CommandSandbox, Grant, Source, hookimpl
from cellhost.settings.reading import parse
from cellhost.settings.widening import widening_keys
from support.confine import RUNNER, WITHOUT_NAMESPACES, Abi3, run, under_filter
from support.network import Echo, TcpServer, flags_in, serving

ECHO = """
import socket
def echo(address, data=b"hi", timeout=20):
    if isinstance(address, str):
        (client := socket.socket(socket.AF_UNIX)).connect(address)
    else:
        client = socket.create_connection(address, timeout)
    with client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read().decode()
"""


@pytest.fixture
def port():
    with serving(TcpServer(("127.0.0.1", 0), Echo)) as server:
        yield server.server_address[1]


@pytest.fixture
def path():
    """Not under pytest's folder, whose path may be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder, serving(socketserver.ThreadingUnixStreamServer(f"{folder}/s", Echo)):
        yield os.path.realpath(f"{folder}/s")


def host_with(home, plugins=(), **grant):
    home.cell("runner", RUNNER)
    host = home.host(plugins=list(plugins))
    host.grant("runner", Grant(**grant))
    return host


@pytest.mark.parametrize("plugins", [[], [Abi3]], ids=["newest", "older"])
def test_a_granted_host_is_an_ordinary_connection(home, port, plugins):
    host = host_with(home, plugins=[plugin() for plugin in plugins], hosts=[f"*.db.internal:{port}"])
    code = f"""
import asyncio
address = ("A.db.internal", {port})
async def many():
    async def one(number):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"%d" % number)
        writer.write_eof()
        return int(await reader.read())
    return await asyncio.gather(*map(one, range(40)))
with socket.create_connection(address) as client:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    facts = [client.getpeername()[1], client.getsockname()[0], error_of(client.connect, address)]
value = [echo(address, timeout=None), len(echo(address, b"x" * 5_000_000)), asyncio.run(many()), *facts]
"""
    assert run(host, ECHO + code) == ["hi", 5_000_000, list(range(40)), port, "127.0.0.1", "EISCONN"]


@pytest.mark.parametrize("timeout", [None, 20])
def test_a_granted_port_that_is_shut_refuses_as_usual(home, timeout):
    with socket.socket() as shut:
        shut.bind(("127.0.0.1", 0))
        address = shut.getsockname()
        host = host_with(home, hosts=[f"localhost:{address[1]}"])
        result = host.call("runner", {"code": f"{ECHO}\necho({address}, timeout={timeout})"})
    assert (result["error_type"], result["error"].partition(":")[0]) == ("exception", "ConnectionRefusedError")


def test_no_name_is_looked_up_until_a_granted_one_is_connected_to(home, port, looked_up):
    host = host_with(home, hosts=[f"db.internal:{port}", f"*.db.internal:{port}"])
    others = ["secret.example.test", "xdb.internal", "db.internal.example.test"]
    code = f"value = [error_of(echo, (name, {port})) for name in {others}], error_of(echo, ('db.internal', 1))"
    assert run(host, ECHO + code) == [["EACCES"] * 3, "EACCES"]
    assert looked_up == []


def test_names_resolve_over_tcp_too(home, monkeypatch):
    monkeypatch.setenv("RES_OPTIONS", "use-vc")
    code = "import socket; value = socket.getaddrinfo('a.test', 80)[0][4]"
    assert run(host_with(home, env=["RES_OPTIONS"]), code) == ["198.18.0.1", 80]


def test_a_public_name_leads_to_no_private_address_that_is_not_granted_itself(home, port):
    host, code = host_with(home), {"code": f"{ECHO}\nvalue = echo(('api.example.test', {port}))"}
    for wanted in (f"api.example.test:{port}", f"127.0.0.1:{port}"):
        assert flags_in(host.call("runner", code)) == ["--host", wanted]
        host.grant("runner", Grant(hosts=[wanted]))
    assert host.call("runner", code) == {"value": "hi"}


def test_the_toolkits_guard_leaves_a_stand_in_address_to_the_proxy(home):
    code = "from cellhost.toolkit.addresses import Guard\nvalue = Guard().resolve('api.example.test')"
    assert run(host_with(home), code) == ["198.19.0.1"]


def test_a_connected_socket_leads_nowhere_else(home, port):
    host = host_with(home, hosts=[f"localhost:{port}"])
    with socket.create_server(("127.0.0.1", 0)) as other:
        code = f"""
client = socket.create_connection(("localhost", {port}))
raw("connect", client.fileno(), bytes(16), 16)  # For TCP, this disconnects.
value = [
    error_of(client.connect, {other.getsockname()}),
    error_of(client.sendto, b"x", socket.MSG_FASTOPEN, {other.getsockname()}),
    error_of(socket.socket().sendto, b"x", socket.MSG_FASTOPEN, {other.getsockname()}),
    error_of(client.listen),
]
"""
        assert all(run(host, ECHO + code))
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_fork_holds_no_connection_and_a_close_leaves_nothing(home, port):
    def sockets():
        links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return {link.rpartition("/")[2] for link in links if "socket:" in link}

    def connections():
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return sockets() & {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}")}

    before = sockets()
    host = host_with(home, hosts=[f"localhost:{port}"])
    run(host, f"import socket; sys.kept = socket.create_connection(('localhost', {port}))")
    assert len(connections()) == 1
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if not (child := os.fork()):
            os._exit(len(connections()))
    assert os.waitpid(child, 0)[1] == 0
    host.close()
    assert not connections()
    assert len(sockets() - before) <= 1  # The server's end, until it has seen the other close.
    assert "cellhost-proxy" not in [thread.name for thread in threading.enumerate()]


def test_the_approver_is_asked_for_the_host_alone(home, port):
    home.cell("runner", RUNNER)
    asked = []
    host = home.host(approve=lambda approval: asked.append(approval.question) or "always")
    assert host.call("runner", {"code": f"{ECHO}\nvalue = echo(('db.internal', {port}))"}) == {"value": "hi"}
    assert [f"connecting to db.internal:{port}." in question for question in asked] == [True]
    assert host.settings.sandbox.grants["runner"] == Grant(hosts=[f"db.internal:{port}"])


def test_a_refusal_that_was_caught_is_not_blamed_for_another_fault(home, port):
    host, caught = host_with(home), f"{ECHO}\ntry: echo(('db.internal', {port}))\nexcept OSError: pass\n"
    assert host.call("runner", {"code": caught + "int('x')"})["error_type"] == "exception"
    assert host.call("runner", {"code": caught}) == {"value": None}
    assert host.call("runner", {"code": "raise ConnectionError"})["error_type"] == "exception"


@pytest.mark.parametrize("plugins", [[], [Abi3]], ids=["newest", "older"])
def test_a_sockets_remedy_works_when_pasted(home, path, plugins):
    host, code = host_with(home, [plugin() for plugin in plugins]), {"code": f"{ECHO}\nvalue = echo({path!r})"}
    assert flags_in(host.call("runner", code)) == ["--socket", path]
    assert home.cli("grant", "runner", "--socket", path).returncode == 0
    host.reload()
    assert host.call("runner", code) == {"value": "hi"}


@pytest.mark.parametrize("grant", ["hosts: [a.test]", "sockets: [/run/none]", "secrets: {KEY: [a.test]}"])
def test_these_grants_wait_for_a_homes_trust(home, grant):
    home.settings(f"sandbox: {{grants: {{runner: {{{grant}}}}}}}")
    assert widening_keys(parse((home.path / "settings.yaml").read_text(), home.path)) == ["sandbox.grants"]


def test_a_folder_is_no_socket(home, tmp_path):
    with pytest.raises(CellhostError, match="isn't a socket"):
        host_with(home, sockets=[tmp_path])


@pytest.mark.parametrize(
    "text", ["", "*", "https://a.test", "a.test/x", "a.test:0", "a.test:65536", "*.0.0.1", "127.1", "::1", "a.test:53"]
)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(ValueError, match=r"isn't a host|no effect"):
        Grant(hosts=[text])


def test_a_program_is_held_to_the_same_rules(home, port):
    host, code = home.host(), f"{ECHO}\nprint(echo(('db.internal', {port})))"
    sandbox = host.open_sandbox(Source(name="shell", origin="program"))
    with sandbox.start_program([sys.executable, "-c", code]) as program:
        assert program.wait(60) == 1
    host.grant("shell", program.wanted)
    assert program.wanted == Grant(hosts=[f"db.internal:{port}"])
    assert host.call("shell", {"command": "run", "cmd": [sys.executable, "-c", code]})["output"].strip() == "hi"


def test_shell_asks_for_the_host_and_runs_the_command_again(home, port):
    asked, code = [], f"{ECHO}\nprint(echo(('db.internal', {port})))"
    host = home.host(approve=lambda approval: asked.append(approval.remedy) or True)
    assert host.call("shell", {"command": "run", "cmd": [sys.executable, "-c", code]})["output"].strip() == "hi"
    assert [f"cellhost grant shell --host db.internal:{port} " in remedy for remedy in asked] == [True]


def test_all_this_holds_where_containers_forbid_namespaces_and_taking_descriptors(tmp_path):
    chosen = "newest or shut or looked_up or over_tcp or nowhere_else or shell_asks"
    tests = [__file__, "-q", "-k", chosen, "-p", "no:cacheprovider", "--basetemp", tmp_path]
    finished = under_filter([*WITHOUT_NAMESPACES, "pidfd_getfd"], "-m", "pytest", *tests)
    assert finished.returncode == 0, finished.stdout


def test_a_backend_that_cannot_enforce_them_fails_closed(home):
    class Jail(CommandSandbox):
        confines = True

    class Plugin:
        @hookimpl
        def cellhost_open_sandbox(self, source, policy):
            return Jail(source, policy)

    home.settings("sandbox: {backend: jail, grants: {runner: {hosts: [a.test]}}}")
    home.cell("runner", RUNNER)
    host = home.host(plugins=[Plugin()])
    assert "runner" not in host.cells()
    assert "can't enforce" in host.errors()[0].message


@pytest.fixture
def postgres():
    """The folder of a real server's socket, and its port."""
    if not (initdb := max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        pytest.skip("Postgres isn't installed")
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        subprocess.run([initdb, "-N", "-A", "trust", "-U", "me", "data"], **options)
        control = [initdb.with_name("pg_ctl"), "-D", "data"]
        subprocess.run([*control, "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "-l", "log", "start"], **options)
        try:
            yield os.path.realpath(folder), port
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], **options)


LIBPQ = """
import ctypes
pq = ctypes.CDLL("libpq.so.5")
pq.PQconnectdb.restype = pq.PQexec.restype = ctypes.c_void_p
pq.PQerrorMessage.restype = pq.PQgetvalue.restype = ctypes.c_char_p
connection = ctypes.c_void_p(pq.PQconnectdb(b"host={} port={} user=me dbname=postgres"))
if pq.PQstatus(connection):
    raise RuntimeError(pq.PQerrorMessage(connection).decode())
value = int(pq.PQgetvalue(ctypes.c_void_p(pq.PQexec(connection, b"select 6 * 7")), 0, 0))
"""


def test_postgres_own_library_gets_remedies_that_work(home, postgres):
    (folder, port), host = postgres, host_with(home)
    for place, flag, wanted in [
        ("db.internal", "host", f"db.internal:{port}"),
        ("localhost", "host", f"localhost:{port}"),
        (folder, "socket", f"{folder}/.s.PGSQL.{port}"),
    ]:
        code = {"code": LIBPQ.format(place, port)}
        assert flags_in(host.call("runner", code)) == [f"--{flag}", wanted]
        host.grant("runner", Grant(**{f"{flag}s": wanted}))
        assert host.call("runner", code) == {"value": 42}
