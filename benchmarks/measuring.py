"""Timing two things side by side, and the homes and servers to time."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

PEERS = Path(__file__).with_name("peers")
CELLHOST = [str(Path(sys.executable).with_name("cellhost"))]
CELL = '''\
from cellhost import BaseCell


class Cell(BaseCell):
    """Adds numbers."""

    cell_name = "{name}"

    def _cmd_add(self, a: int, b: int) -> dict:
        """Add two numbers.

        Args:
            a: The first.
            b: The second.
        """
        return {{"sum": a + b + {offset}}}
'''
TEXT_CELL = """\
from cellhost import BaseCell


class Text(BaseCell):
    def _cmd_make(self, size: int) -> dict:
        return {"text": "x" * size}
"""


class Row(NamedTuple):
    work: str
    ours: list[float]
    peer: str
    theirs: list[float]
    target: float | None
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        return statistics.median(self.theirs) / statistics.median(self.ours)


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def repeat(work: Callable[[], object], times: int) -> Callable[[], list[float]]:
    return lambda: [milliseconds(work) for _ in range(times)]


def alternate(*contenders: Callable[[], list[float]], rounds: int = 5) -> list[list[float]]:
    """Take turns, so that a slow spell of the machine falls on all alike. The first round only warms up."""
    samples: list[list[float]] = [[] for _ in contenders]
    for number in range(rounds + 1):
        for contender, collected in zip(contenders, samples, strict=True):
            measured = contender()
            collected += measured if number else []
    return samples


def expect(actual: object, expected: object) -> None:
    """A wrong answer mustn't pass for a fast one."""
    if actual != expected:
        raise AssertionError(f"expected {expected!r}, got {str(actual)[:500]}")


def write_cell(home: Path, index: int, offset: int = 0) -> None:
    (home / "components" / f"add{index}.py").write_text(CELL.format(name=f"add{index}", offset=offset))


@contextmanager
def home_with(cells: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        (home := Path(folder)).joinpath("components").mkdir()
        for index in range(cells):
            write_cell(home, index)
        yield home


class RawClient:
    """The least that a client of an MCP stdio server can do."""

    def __init__(self, command: list[str]) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, **pipes)
        self._number = 0
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}}
        self.request("initialize", hello)
        self._send({"method": "notifications/initialized"})

    def request(self, method: str, parameters: dict[str, Any]) -> Any:
        self._number += 1
        self._send({"id": self._number, "method": method, "params": parameters})
        while (reply := json.loads(self.process.stdout.readline())).get("id") != self._number:
            pass
        return reply["result"]

    def call(self, tool: str, arguments: dict[str, Any]) -> str:
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        expect(result.get("isError", False), False)
        return result["content"][0]["text"]

    def _send(self, message: dict[str, Any]) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def __enter__(self) -> "RawClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()


def sdk_server(tools: int = 1) -> RawClient:
    return RawClient([sys.executable, str(PEERS / "sdk_server.py"), str(tools)])
