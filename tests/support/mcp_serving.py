"""Starts the real `cellhost serve`."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from cellhost.mcp.access import http_entry
from support import Home, wait_until

LEGACY, MODERN = "2025-11-25", "2026-07-28"
MODES = {LEGACY: "legacy", MODERN: "auto"}


def has_ended(pid):
    """An orphan stays a zombie where nothing reaps it, as in a container."""
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def memory_of(pid, measure="VmRSS"):
    return int(re.search(rf"{measure}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def serve_command(home, *options):
    return [sys.executable, "-m", "cellhost", "--home", str(home.path), "serve", *options]


@contextmanager
def _running(home, options, **streams):
    with open(home.path / "serve.log", "w") as log:
        process = subprocess.Popen(serve_command(home, *options), stderr=log, **streams)
    with process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


@contextmanager
def serving_http(home, port=0):
    """Gives the address and the headers."""
    with _running(home, ["--http", "--port", str(port)], stdin=subprocess.DEVNULL) as process:
        home.server_pid = process.pid
        url = wait_until(lambda: re.search(r"http://\S+ ", (home.path / "serve.log").read_text()), 60)[0].strip()
        yield url, http_entry(home.path, port)["headers"]


def furnish(home):
    home.settings("sandbox: {whitelist: [asker]}")
    home.cell("adder", "def _cmd_add(self, a: int, b: int):\n    'Adds.'\n    return {'sum': a + b, 'none': None}")
    home.cell("large", "def _cmd_make(self):\n    return 'x' * (6 << 20)")
    home.cell(
        "slow",
        """
        def _cmd_steps(self):
            self.report_progress("starting")
            for done in (1, 1, 2):
                self.report_progress("working", done=done, total=2)
            return "finished"
        def _cmd_hang(self):
            self.report_progress(str(os.getpid()))
            time.sleep(100)
        """,
        "import os, time",
    )
    home.cell(
        "asker",
        """
        def _cmd_ask(self, times: int = 1):
            with open(self.workspace / "runs", "a") as runs:
                runs.write("x")
            approval = Approval(kind="recipient", question="Send it?", can_remember=True)
            return [self.current_call().require_approval(approval) for _ in range(times)]
        """,
        "from cellhost import Approval",
    )
    (home.path / "workspace").mkdir()
    return home


@contextmanager
def furnished_on_http(tmp_path_factory):
    """One server for a whole module, which starts before any test is kept from the user's settings."""
    home = furnish(Home(tmp_path_factory.mktemp("served"), None))
    with ExitStack() as exits:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
            patch.setenv("OTEL_SDK_DISABLED", "true")
            home.url, home.headers = exits.enter_context(serving_http(home))
        yield home


@contextmanager
def serving_stdio(home, *options, env=None):
    with _running(home, options, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env or os.environ) as process:
        yield RawClient(process)


class RawClient:
    """JSON-RPC by hand, to see exactly what is on the wire."""

    def __init__(self, process):
        self.process = process
        self.notifications = []
        self._meta = {}
        self._last_id = 0

    def start(self, version, capabilities=None):
        if version >= "2026":
            prefix = "io.modelcontextprotocol/"
            envelope = {f"{prefix}protocolVersion": version, f"{prefix}clientCapabilities": capabilities or {}}
            self._meta = {"_meta": envelope}
            return self.request("server/discover")
        about = {"name": "raw", "version": "1"}
        reply = self.request("initialize", protocolVersion=version, capabilities=capabilities or {}, clientInfo=about)
        self.write(method="notifications/initialized")
        return reply

    def write(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, method, **params):
        self._last_id += 1
        self.write(id=self._last_id, method=method, params=self._meta | params)
        return self._last_id

    def request(self, method, **params):
        sent = self.send(method, **params)
        while (message := self.read()).get("id") != sent:
            self.notifications.append(message)
        return message

    def call(self, name, arguments=None, **params):
        return self.request("tools/call", name=name, arguments=arguments or {}, **params)
