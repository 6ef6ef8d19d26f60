"""Starts the real `cellhost serve`."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

from support import wait_until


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
def serving_http(home, *options, port=0, env=None):
    """Gives the address and the headers, and the process."""
    with _running(home, ["--http", "--port", str(port), *options], stdin=subprocess.DEVNULL, env=env) as process:
        printed = home.cli("serve", "--http", "--print-config", env=env).stdout
        headers = json.loads(printed)["mcpServers"]["cellhost"]["headers"]
        url = wait_until(lambda: re.search(r"http://\S+", (home.path / "serve.log").read_text()), 60)[0]
        yield url, headers, process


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
