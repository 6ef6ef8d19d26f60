"""Times each feature at a usual size and at ten times that: python benchmarks/scale.py [NAME...]

A growth of about 10 is linear, and of about 1 is flat.
"""

import asyncio
import gc
import json
import random
import statistics
import subprocess
import sys
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import accumulate
from pathlib import Path

import httpx2
from instant_model import InstantModel
from measuring import CELLHOST, RawClient, expect, home_with, milliseconds, write_cell

from cellhost import AgentLoop, Host, is_failure

Timings = Iterator[tuple[str, float]]
ECHO = """\
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal
from msgspec import Meta
from cellhost import BaseCell

@dataclass
class Line:
    name: Annotated[str, Meta(max_length=40)]
    kind: Literal["a", "b"]
    point: tuple[float, float]
    day: date | None = None

@dataclass
class Order:
    lines: dict[str, list[Line]]

class Echo(BaseCell):
    def _cmd_text(self, text: str): return len(text)
    def _cmd_typed(self, orders: list[Order]): return len(orders)
"""


def median(work: Callable[[], object], times: int = 9) -> float:
    work()
    return statistics.median(milliseconds(work) for _ in range(times))


def timed_call(host: Host, tool: str, **arguments: object) -> float:
    return median(lambda: expect(is_failure(result := host.call(tool, arguments)) and result, False))


@contextmanager
def host_with(source: str = "", settings: str = "") -> Iterator[Host]:
    with home_with(1) as home:
        (home / "components" / "cell.py").write_text(source)
        (home / "settings.yaml").write_text(settings)
        with Host(home) as host:
            yield host


def commands(count: int) -> Timings:
    methods = "".join(f"    def _cmd_c{n}(self, p{n}: int, note: str = ''):\n        'Do.'\n" for n in range(count))
    source = f"from cellhost import BaseCell\nclass Many(BaseCell):\n{methods}"
    with host_with(source) as host:
        file = host.home / "components" / "cell.py"
        yield "reload", median(lambda: (file.write_text(f"{source}#{time.time()}"), host.reload([file])))
        yield "call", timed_call(host, "many", command="c5", p5=1)
        yield "inferred call", timed_call(host, "many", p5=1)


def typed_records(count: int) -> Timings:
    line = {"name": "ink", "kind": "a", "point": [1.5, 2], "day": "2027-01-02"}
    with host_with(ECHO) as host:
        yield "call", timed_call(host, "echo", command="typed", orders=[{"lines": {"x": [line]}}] * count)
        coercible = [{"lines": {"x": [line | {"point": ["1.5", 2]}]}}] * count
        yield "call that needs coercion", timed_call(host, "echo", command="typed", orders=coercible)


def argument_bytes(size: int) -> Timings:
    arguments, answer = {"command": "text", "text": "x" * size}, {"result": size}
    with host_with(ECHO) as host, asyncio.Runner() as loop:
        cli = [*CELLHOST, "--home", str(host.home)]
        yield "call", median(lambda: expect(host.call("echo", arguments), answer))
        yield "acall", median(lambda: expect(loop.run(host.acall("echo", arguments)), answer))
        options = {"input": json.dumps(arguments).encode(), "capture_output": True, "check": True}
        yield "CLI", median(lambda: subprocess.run([*cli, "call", "echo", "-"], **options), 5)
        with RawClient([*cli, "serve"]) as client:
            yield "MCP on stdio", median(lambda: expect(json.loads(client.call("echo", arguments)), answer))
        with mcp_over_http(cli) as call:
            yield "MCP on HTTP", median(lambda: call("echo", arguments))


@contextmanager
def mcp_over_http(cli: list[str]) -> Iterator[Callable[[str, object], None]]:
    printed = subprocess.run([*cli, "serve", "--http", "--print-config"], capture_output=True, check=True).stdout
    [entry] = json.loads(printed)["mcpServers"].values()
    headers = entry["headers"] | {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2026-07-28"}
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    with subprocess.Popen([*cli, "serve", "--http", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        url = next(word for line in server.stderr for word in line.split() if word.startswith("http://")).rstrip(".,")
        with httpx2.Client(headers=headers, trust_env=False) as client:

            def call(tool: str, arguments: object) -> None:
                parameters = {"name": tool, "arguments": arguments, "_meta": meta}
                body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters}
                reply = client.post(url, json=body, headers={"mcp-method": "tools/call", "mcp-name": tool})
                expect('"structuredContent":{"result"' in reply.text or reply.text, True)

            try:
                yield call
            finally:
                server.terminate()


def callers(count: int) -> Timings:
    arguments = {"a": 1, "b": 2}
    with home_with(4) as home, Host(home) as host, ThreadPoolExecutor(count) as threads, asyncio.Runner() as loop:

        def calls(caller: int) -> None:
            for _ in range(50):
                expect(host.call(f"add{caller % 4}", arguments), {"sum": 3})

        async def acalls(caller: int) -> None:
            for _ in range(50):
                expect(await host.acall(f"add{caller % 4}", arguments), {"sum": 3})

        async def gather() -> None:
            await asyncio.gather(*map(acalls, range(count)))

        yield "a call, from threads", median(lambda: list(threads.map(calls, range(count))), 5) / count / 50
        yield "a call, from tasks", median(lambda: loop.run(gather()), 5) / count / 50


def cells(count: int) -> Timings:
    with home_with(count) as home:
        yield "first start", milliseconds(lambda: Host(home, watch=False).close())
        yield "second start", median(lambda: Host(home, watch=False).close(), 3)
        tracemalloc.start()
        with Host(home, watch=False):
            yield "the host's heap, in MB", tracemalloc.get_traced_memory()[0] / 1e6
        tracemalloc.stop()
        with Host(home) as host:
            changed, offsets = threading.Semaphore(0), iter(range(1, 100))
            host.subscribe(lambda change: changed.release())
            time.sleep(5)
            gc.collect()  # Of the peers and the earlier hosts, which would otherwise count as idle work.
            before = time.process_time()
            time.sleep(20)
            yield "idle CPU in each second", (time.process_time() - before) * 1000 / 20

            def save() -> None:
                write_cell(home, 0, offset := next(offsets))
                changed.acquire()
                expect(host.call("add0", {"a": 0, "b": 0}), {"sum": offset})

            yield "save to first result", statistics.median(time.sleep(0.1) or milliseconds(save) for _ in range(15))
            yield "call", timed_call(host, "add1", a=1, b=2)


def turns(count: int) -> Timings:
    with host_with() as host:
        client = InstantModel(count).client()
        agent, sessions = AgentLoop(host, "m", client=client, max_steps=count), iter(range(100))
        yield "a request", median(lambda: agent.run("Add."), 3) / count
        yield "a request, stored", median(lambda: agent.run("Add.", session_id=str(next(sessions))), 3) / count


def memories(count: int) -> Timings:
    """Notes of 25 words and 10 Chinese characters, whose frequencies fall off as those of real text do."""
    sys.path.append(str(Path(__file__).parents[1]))
    from components.memory.memories import Entry, Memories

    chance, weights = random.Random(0), list(accumulate(1 / rank for rank in range(1, 20_001)))
    with host_with() as host:
        store = Memories(Path(host.cells()["memory"].policy.data_dir, "memory.db"))
        with store.changing():
            for _ in range(count):
                ranks = chance.choices(range(len(weights)), cum_weights=weights, k=35)
                words = [f"w{rank}" for rank in ranks[:25]] + ["".join(chr(0x4E00 + rank) for rank in ranks[25:])]
                fields = {
                    "category": "general",
                    "schema_type": "general",
                    "tags": [],
                    "memory_key": None,
                    "metadata": {},
                }
                store.save(Entry(title=" ".join(words[:3]), content=" ".join(words[3:]), **fields))
        store.close()
        yield (
            "store",
            median(lambda: host.call("memory", {"command": "store", "title": str(time.time()), "content": "x"})),
        )
        yield "search, a rare word", timed_call(host, "memory", command="search", query="w15000")
        yield "search, a question", timed_call(host, "memory", command="search", query="w3 w40 w700 w9000 w12000")
        yield "search, five common words", timed_call(host, "memory", command="search", query="w0 w1 w2 w3 w4")


def tasks(count: int) -> Timings:
    task = {"command": "create_cron", "name": "task", "cron": "0 8 1 1 *", "prompt": "Work."}
    with host_with(settings="cells: {scheduler: {max_tasks: 20000}}") as host:
        for _ in range(count):
            host.call("scheduler", task)
        yield "create", timed_call(host, "scheduler", **task)
        yield "list", timed_call(host, "scheduler", command="list")


def skills(count: int) -> Timings:
    with host_with() as host:
        for index in range(count):
            (folder := host.home / "components" / "skills" / f"skill-{index}").mkdir(parents=True)
            (folder / "SKILL.md").write_text(f"---\nname: skill-{index}\ndescription: Does job {index}.\n---\nSteps.")
        time.sleep(3)
        yield "list", timed_call(host, "skill_manager", command="list")
        yield "search", timed_call(host, "skill_manager", command="search", query="job 7")


def page_bytes(size: int) -> Timings:
    paragraphs = (
        f"<p>Paragraph {n} tells of <a href='/{n}'>one thing</a>.{' More words here.' * 25}</p>"
        for n in range(size // 480)
    )
    page = f"<html><title>Long</title><body><article>{''.join(paragraphs)}</article></body></html>".encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + page)

    with (
        HTTPServer(("127.0.0.1", 0), Handler) as server,
        host_with(settings="cells: {web_fetch: {allow_private: true}}") as host,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield "fetch", timed_call(host, "web_fetch", command="fetch", url=f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


SIZES = {
    commands: (10, 100),
    typed_records: (100, 1000),
    argument_bytes: (1_000_000, 10_000_000),
    callers: (6, 64),
    cells: (1000, 10_000),
    turns: (100, 1000),
    memories: (10_000, 100_000),
    tasks: (1000, 10_000),
    skills: (100, 1000),
    page_bytes: (500_000, 5_000_000),
}


def main(names: list[str]) -> None:
    print("| sizes | work | smaller, ms | larger, ms | growth |\n|---|---|--:|--:|--:|")
    for feature, (small, large) in SIZES.items():
        if names and feature.__name__ not in names:
            continue
        heading = f"{small:,} and {large:,} {feature.__name__.replace('_', ' ')}"
        before = dict(feature(small))
        for work, after in feature(large):
            figures = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (before[work], after))
            print(f"| {heading} | {work} | {' | '.join(figures)} | {after / before[work]:.1f} |", flush=True)
            heading = ""


if __name__ == "__main__":
    main(sys.argv[1:])
