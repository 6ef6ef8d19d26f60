"""A cell that misbehaves on request, and ways to watch its processes from outside."""

import fcntl
import json
import threading
from concurrent.futures import Future
from textwrap import dedent

from support import wait_until

HEADER = """
import ctypes, fcntl, logging, os, pathlib, signal, subprocess, sys, threading, time, uuid

def hold(name):
    '''Lock a file for as long as this process, or a child that is given the descriptor, lives.'''
    fd = os.open(name + ".lock", os.O_CREAT | os.O_RDWR)
    fcntl.flock(fd, fcntl.LOCK_SH)
    return fd

def note(text):
    with open("journal", "a") as journal:
        journal.write(f"{text}\\n")

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.005)

WORKER = uuid.uuid4().hex
"""
BODY = """
def _cmd_who(self):
    return WORKER

def _cmd_echo(self, value):
    return value

def _cmd_gate(self, name: str):
    hold(name)
    note(name)
    wait_for(name)
    return WORKER

def _cmd_run(self, code: str):
    scope = globals() | {"self": self}
    exec(code, scope)
    return scope.get("value")
"""
WIRE = """
frame = sys._getframe()
while not hasattr(frame.f_locals.get("self"), "_channel"):
    frame = frame.f_back
wire, number = frame.f_locals["self"]._channel, frame.f_locals["number"]
"""


class Rig:
    """A home with one backend, whose cells can run any code and wait at a gate until the test opens it."""

    def __init__(self, home, backend):
        self.home = home
        self.backend = backend
        self.workspace = home.path / "workspace"

    def start(self, *names, body="", limits=None, **sandbox):
        self.prepare(*names, body=body, limits=limits, **sandbox)
        self.host = self.home.host()
        assert self.host.errors() == []
        return self.host

    def prepare(self, *names, body="", limits=None, **sandbox):
        self.home.settings(json.dumps({"sandbox": {"backend": self.backend, **sandbox}, "limits": limits or {}}))
        for name in names or ["cell"]:
            self.home.cell(name, BODY + dedent(body), HEADER)

    def call(self, command, tool="cell", **arguments):
        return self.host.call(tool, {"command": command, **arguments})

    def run(self, code):
        return self.call("run", code=code)

    def who(self, tool="cell"):
        return self.call("who", tool)["result"]

    def begin(self, command, tool="cell", options=None, **arguments):
        """Make a call on another thread."""
        future = Future()
        arguments = {"command": command, **arguments}
        work = lambda: future.set_result(self.host.call(tool, arguments, **options or {}))  # noqa: E731
        threading.Thread(target=work, daemon=True).start()
        return future

    def reach(self, gate, tool="cell", **options):
        """Start a call, and wait until it stands at its gate."""
        future = self.begin("gate", tool, options, name=gate)
        wait_until(lambda: gate in self.journal())
        return future

    def open(self, gate):
        (self.workspace / gate).touch()

    def journal(self):
        file = self.workspace / "journal"
        return file.read_text().split() if file.exists() else []

    def is_held(self, name):
        """Whether a process that called `hold(name)` still lives."""
        with open(self.workspace / f"{name}.lock") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def wait_for_end(self, name):
        wait_until(lambda: not self.is_held(name))
