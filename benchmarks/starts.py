"""What it costs to start: a worker, the command, and a large home."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil
from measuring import CELLHOST, Row, alternate, expect, home_with, milliseconds, repeat, sdk_server

from cellhost import Host

SUM = {"a": 1, "b": 2}
LIVE = 40


def sdk_start(tools: int, method: str, parameters: dict[str, object]) -> list[float]:
    with ExitStack() as exits:  # Its shutdown isn't counted, though ours is.
        return [milliseconds(lambda: exits.enter_context(sdk_server(tools)).request(method, parameters))]


def cellhost(home: Path, *arguments: str) -> object:
    return json.loads(subprocess.run([*CELLHOST, "--home", home, *arguments], capture_output=True, check=True).stdout)


def children_megabytes() -> float:
    children = psutil.Process(os.getpid()).children(recursive=True)
    return sum(child.memory_full_info().pss for child in children) / 1e6


def rows() -> Iterator[Row]:
    with home_with(LIVE) as home:
        cellhost(home, "list", "--json")
        memory = []

        def first_calls() -> list[float]:
            samples = []
            with Host(home) as host:
                for index in range(LIVE):
                    samples.append(milliseconds(lambda: expect(host.call(f"add{index}", SUM), {"sum": 3})))  # noqa: B023
                    time.sleep(0.02)
                memory.append(children_megabytes() / LIVE)
            return samples[1:]  # The very first also starts the fork server, which the next row counts.

        first, command, peer = alternate(
            first_calls,
            repeat(lambda: expect(cellhost(home, "call", "add0", "a=1", "b=2"), {"sum": 3}), 3),
            lambda: sdk_start(1, "tools/call", {"name": "add0", "arguments": SUM}),
        )
    yield Row("first call to a cell with no worker", first, "starting an SDK server", peer, 75)
    yield Row("`cellhost call`, whole process", command, "starting an SDK server", peer, 2)

    with ExitStack() as exits:
        sizes = []
        for count in range(1, LIVE + 1):
            exits.enter_context(sdk_server()).call("add0", SUM)
            sizes += [children_megabytes() / count] if count in (1, LIVE) else []
    yield Row(f"memory (PSS) a cell, {LIVE} alive", memory, "an SDK server", sizes[:1], 15, "MB")
    yield Row("the same", memory, f"each of {LIVE} SDK servers", sizes[1:], None, "MB")

    with home_with(1000) as home:

        def start() -> None:
            expect(sum(tool["function"]["name"].startswith("add") for tool in cellhost(home, "list", "--json")), 1000)

        def first_start() -> list[float]:
            shutil.rmtree(home / ".cellhost", ignore_errors=True)
            (home / "settings.yaml").unlink(missing_ok=True)
            return [milliseconds(start)]

        first, second, peer = alternate(
            first_start, repeat(start, 2), lambda: sdk_start(1000, "tools/list", {}), rounds=3
        )
    yield Row("`cellhost list --json`, 1,000 cells, second start", second, "SDK with 1,000 tools", peer, 3)
    yield Row("the same, first start", first, "SDK with 1,000 tools", peer, 1 / 3)
