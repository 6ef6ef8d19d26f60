"""Loads and calls a cell of our own, so that what Python sets up on first use is ready for the real one."""

import msgspec

from cellhost.cell import Running
from cellhost.worker.importer import PACKAGE
from cellhost.worker.protocol import Boot, Request
from cellhost.worker.runtime import Runtime
from cellhost.worker.values import to_json

_CELL = b'''
from pathlib import Path
from typing import Literal

from cellhost import BaseCell


class Understudy(BaseCell):
    """Stands in."""

    cell_name = "understudy"

    def _cmd_act(self, text: str, count: int = 1, path: Path | None = None, mode: Literal["a", "b"] = "a") -> dict:
        """Act.

        Args:
            text: The lines.
        """
        return {"text": text * count}
'''
_BOOT = msgspec.json.encode(
    Boot(
        module=f"{PACKAGE}.understudy",
        class_name=None,
        root="/rehearsal",
        files={"understudy.py": _CELL},
        config={},
        data_dir="/",
        workspace="/",
    )
)


def rehearse() -> None:
    runtime = Runtime(msgspec.json.decode(_BOOT, type=Boot), PACKAGE, lambda awaitable: None)
    to_json(runtime.load())
    runtime.run(Request("Understudy", "act", {"text": "", "path": "."}, None, None), Running(lambda *_: None))
    runtime.unload()
