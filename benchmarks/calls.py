"""Calls to a cell whose worker is running."""

import asyncio
import json
import time
from collections.abc import Iterator

from measuring import CELLHOST, TEXT_CELL, RawClient, Row, alternate, expect, home_with, repeat, sdk_server

from cellhost import Host

SUM = {"a": 1, "b": 2}
MEBIBYTE = {"size": 1 << 20}


def rows() -> Iterator[Row]:
    with home_with(1) as home, sdk_server() as sdk:
        (home / "components" / "text.py").write_text(TEXT_CELL)
        with (
            Host(home) as host,
            asyncio.Runner() as loop,
            RawClient([*CELLHOST, "--home", str(home), "serve"]) as served,
        ):

            async def acalls() -> list[float]:
                samples = []
                for _ in range(2000):
                    started = time.perf_counter()
                    expect(await host.acall("add0", SUM), {"sum": 3})
                    samples.append((time.perf_counter() - started) * 1000)
                return samples

            call, acall, serve, peer = alternate(
                repeat(lambda: expect(host.call("add0", SUM), {"sum": 3}), 2000),
                lambda: loop.run(acalls()),
                repeat(lambda: expect(json.loads(served.call("add0", SUM)), {"sum": 3}), 500),
                repeat(lambda: expect(json.loads(sdk.call("add0", SUM)), {"sum": 3}), 500),
            )
            yield Row("warm `host.call`", call, "SDK", peer, 10)
            yield Row("warm `host.acall`", acall, "SDK", peer, 5)
            yield Row("a call through `cellhost serve`", serve, "SDK", peer, 1)

            ours, peer = alternate(
                repeat(lambda: expect(len(host.call("text", MEBIBYTE)["text"]), 1 << 20), 40),
                repeat(lambda: expect(len(sdk.call("text", MEBIBYTE)), 1 << 20), 40),
            )
            yield Row("1 MiB result", ours, "SDK", peer, 2)
