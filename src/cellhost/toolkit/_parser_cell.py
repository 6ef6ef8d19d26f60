"""The cell that runs a parser in a confined worker, for `Parser`."""

from base64 import b64decode
from importlib import import_module
from typing import Any

from cellhost.cell import BaseCell


class ParserCell(BaseCell):
    def _cmd_run(self, module: str, function: str, data: str, options: dict[str, Any]) -> dict[str, Any]:
        """Call a function with the bytes that `data` holds as Base64."""
        return {"value": getattr(import_module(module), function)(b64decode(data), **options)}
