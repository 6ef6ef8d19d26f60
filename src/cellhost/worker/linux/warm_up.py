"""Loads and calls a cell of our own, so that what Python sets up on first use is ready for the real one."""

import sys

import msgspec

from cellhost.cell import Running
from cellhost.records.values import to_json
from cellhost.worker.importer import PACKAGE
from cellhost.worker.protocol import Boot, Request
from cellhost.worker.runtime import Runtime

PLAIN = "count: int = 1"
"""The parameters of a typical cell."""
VARIED = "count: int | None = 1, path: Path | None = None, mode: Literal['a', 'b'] = 'a', sizes: list[float] = []"

_CELL = """
from pathlib import Path
from typing import Literal

from cellhost import BaseCell


class Sample(BaseCell):
    'A typical cell.'

    def _cmd_repeat(self, text: str, %s) -> dict:
        'Repeat a text.'
        return {"text": text * count}
"""


def warm_up(parameters: str) -> None:
    files = {"sample.py": (_CELL % parameters).encode()}
    boot = Boot(
        module=f"{PACKAGE}.sample",
        key=None,
        root="/warm-up",
        files=files,
        config={},
        data_dir="",
        workspace="",
    )
    # An audit hook can't be removed. It would slow every worker, and show them what the broker did for others.
    add_hook, sys.addaudithook = sys.addaudithook, lambda hook: None
    try:
        runtime = Runtime(msgspec.json.decode(to_json(boot), type=Boot), PACKAGE, lambda awaitable: None)
    finally:
        sys.addaudithook = add_hook
    to_json(runtime.load())
    runtime.run(Request("Sample", "repeat", {"text": "", "count": 2}, None, None), Running(lambda *_: None))
    runtime.unload()
