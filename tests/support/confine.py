"""Older kernels, missing system calls and an ordinary user to test with, and a cell that runs what it is sent."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from cellhost.sandbox.forked import ForkServer
from cellhost.worker.linux import processes
from support import ROOT

OLDER_ABIS = (1, 3, 6)
REFUSED = ("EACCES", "ENOENT", "EROFS")
"""What a file outside the policy gives. The last two are for the host's files under /tmp, where a cell has its own."""
WITHOUT_NAMESPACES = ["unshare", "setns", "mount"]
UNSHARE = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--net", "true"]


def _older(abi):
    return type(f"Abi{abi}", (ForkServer,), {"__init__": lambda self: ForkServer.__init__(self, abi)})


Abi1, Abi3, Abi6 = map(_older, OLDER_ABIS)

RUNNER = """
def _cmd_run(self, code: str):
    scope = {}
    exec(code, scope)
    return {"value": scope.get("value")}
"""
PRELUDE = """
import ctypes, errno, os, signal, subprocess, sys

def error_of(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]

def raw(name, *arguments):
    from cellhost.worker.linux.kernel import syscall
    return error_of(syscall, name, *arguments)
"""


def run(host, code, cell="runner"):
    """The `value` that the code leaves."""
    result = host.call(cell, {"code": PRELUDE + dedent(code)})
    assert "value" in result, result
    return result["value"]


def outside(pid):
    """The id here of the newest process of ours that a cell knows as `pid`. An ordinary user's cells have other ids."""
    known = [
        other for other in processes.everyone() if processes.facts(other).get(b"NSpid", b"0").split()[-1] == b"%d" % pid
    ]
    return max(filter(processes.is_descendant, known), key=_start)


def _start(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])


def pids(host, code="value = os.getpid(), os.getppid()", cell="runner"):
    return [outside(pid) for pid in run(host, code, cell)]


def filtered(refused):
    """Python's first arguments, to run with some system calls missing, as in a container or on an older kernel."""
    code = f"""
import errno, os, sys
from cellhost.worker.linux import kernel, seccomp
kernel.prctl(kernel.SET_NO_NEW_PRIVS, 1)
seccomp.install(seccomp.assemble({{name: [((), seccomp.fail(errno.ENOSYS))] for name in {refused!r}}}))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
    return ["-c", code]


def under_filter(refused, *arguments):
    return subprocess.run([sys.executable, *filtered(refused), *arguments], capture_output=True, text=True, input="")


def _within_anyones_reach(paths):
    """A command prefix under which these paths show, though they lie in a folder that only its owner may enter.

    Such a folder is replaced by an empty one in a private mount namespace, so nothing else of it shows.
    """
    shut, shown = set(), []
    for path in sorted({Path(path).resolve() for path in paths if os.path.exists(path)}):
        if closed := [folder for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH]:
            shut.add(closed[-1])
            shown += ["--dir", path, "--ro-bind", path, path]
    if not shut:
        return []
    covers = [word for folder in shut for word in ("--tmpfs", folder)]
    prefix = ["bwrap", "--dev-bind", "/", "/", *covers, *shown, "--cap-add", "ALL"]
    if not shutil.which("bwrap") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("an ordinary user can't reach this Python, and bwrap isn't there to show it")
    return prefix


def as_ordinary_user(*arguments):
    """For root: run Python as the user 54321."""
    prefix = _within_anyones_reach([ROOT, sys.prefix, sys.base_prefix, *filter(None, sys.path)])
    become = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", "--inh-caps=-all"]
    command, env = [*prefix, *become, sys.executable, *arguments], {"PATH": os.defpath, "HOME": "/nonexistent"}
    return subprocess.run(command, env=env, cwd="/", capture_output=True, text=True)
