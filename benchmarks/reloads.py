"""From saving a file to the first result of its new code."""

import asyncio
import itertools
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.server.providers import FileSystemProvider
from measuring import PEERS, Row, alternate, expect, home_with, milliseconds, write_cell
from uv import find_uv_bin

from cellhost import Host

ZEROS = {"a": 0, "b": 0}
FASTMCP_TOOL = '''\
from fastmcp.tools import tool

@tool
def add{index}(a: int, b: int) -> dict:
    """Add two numbers."""
    return {{"sum": a + b + {offset}}}
'''
Contender = Callable[[], list[float]]


def saves(save_and_call: Callable[[int], None]) -> Contender:
    offsets = itertools.count(1)

    def measure() -> list[float]:
        return [time.sleep(0.1) or milliseconds(lambda: save_and_call(next(offsets))) for _ in range(8)]

    return measure


@contextmanager
def ours(cells: int) -> Iterator[Contender]:
    with home_with(cells) as home, Host(home) as host:
        changed = threading.Semaphore(0)
        host.reload()
        host.subscribe(lambda change: changed.release())

        def save_and_call(offset: int) -> None:
            write_cell(home, offset, offset)
            changed.acquire()
            expect(host.call(f"add{offset}", ZEROS), {"sum": offset})

        yield saves(save_and_call)


@contextmanager
def fastmcp(tools: int) -> Iterator[Contender]:
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as loop:
        for index in range(tools):
            Path(folder, f"add{index}.py").write_text(FASTMCP_TOOL.format(index=index, offset=0))
        server = FastMCP("peer", providers=[FileSystemProvider(folder, reload=True)])

        def save_and_call(offset: int) -> None:
            Path(folder, f"add{offset}.py").write_text(FASTMCP_TOOL.format(index=offset, offset=offset))
            expect(loop.run(server.call_tool(f"add{offset}", ZEROS)).structured_content, {"sum": offset})

        yield saves(save_and_call)


def strands() -> list[float]:
    """In an environment of its own, since it pins an older SDK."""
    command = [find_uv_bin(), "run", "--quiet", "--isolated", "--no-project", "--python", sys.executable]
    command += ["--with", "strands-agents[openai]", str(PEERS / "strands_reload.py")]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout)


def rows() -> Iterator[Row]:
    with ours(100) as hundred, ours(1000) as thousand, fastmcp(100) as peer:
        small, large, theirs = alternate(hundred, thousand, peer)
    yield Row("save to first result, 100 cells", small, "FastMCP, 100 tools", theirs, 10)
    yield Row("the same, 1,000 cells", large, "FastMCP, 100 tools", theirs, 10)
    yield Row("the same, 100 cells", small, "strands, in its own process", strands(), None)
