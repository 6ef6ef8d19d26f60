"""Fork servers that use no more of Landlock than an older kernel has, and a cell that runs what it is sent."""

from textwrap import dedent

from cellhost.sandbox.forked import ForkServer

OLDER_ABIS = (1, 3, 6)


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
