"""A server's tools as cells, and its answers as results."""

import re
from collections.abc import Callable
from typing import Any, get_args

from msgspec import Struct

from cellhost.errors import CallError, ErrorType, Result
from cellhost.records.calls import Call
from cellhost.records.media import media_of, split_media
from cellhost.records.specs import CellSpec, CommandSpec, Description, Schema
from cellhost.sandbox.base import Sandbox, Worker
from cellhost.system.files import digest

_MAX_HEADLINE = 200


class RemoteTool(Struct, frozen=True):
    """One entry of a server's list. `fault` says why it can't be used."""

    name: str
    description: str = ""
    schema: Schema = {}
    fault: str | None = None


def local_name(server: str, tool: str) -> str:
    """`<server>_<tool>`. A name that must be altered is marked, so no tool's name depends on which others exist."""
    mark = "" if re.fullmatch(r"[A-Za-z0-9_-]+", tool) else f"_{digest(tool.encode())[:8]}"
    return f"{server}_{tool}{mark}"


class RemoteSandbox(Sandbox, Worker):
    """One tool of a server, which runs wherever the server does."""

    reentrant = True

    def __init__(self, server: str, tool: RemoteTool, send: Callable[[str, Call], Result]) -> None:
        self._server = server
        self._tool = tool
        self._send = send

    def start(self, key: str | None) -> Worker:
        return self

    def describe(self) -> Description:
        tool = self._tool
        # A cell's docstring is cut short in favour of its `help`, and a command's loses its `Args:`, which may be
        # all that a server says of its parameters. So the bulk goes in the summary, which is shown as it is.
        headline, _, rest = tool.description.partition("\n")
        if len(headline) > _MAX_HEADLINE:
            headline, rest = "", tool.description
        command = CommandSpec("call", "", summary=rest or headline, schema=tool.schema)
        return Description(cells=(CellSpec(local_name(self._server, tool.name), tool.name, headline, (command,)),))

    def call(self, key: str, call: Call) -> Result:
        return self._send(self._tool.name, call)

    def kill(self) -> None:
        """The connection belongs to the server, and outlasts any one tool."""


def to_result(content: list[dict[str, Any]], structured: object, is_error: bool) -> Result:
    """Text comes as text. Images, audio and resources stay the blocks that the server sent."""
    parts = [block["text"] if block["type"] == "text" else block for block in content]
    texts = [part for part in parts if isinstance(part, str)]
    if is_error:
        details = structured if isinstance(structured, dict) else {}
        kind: Any = details.get("error_type")
        message = details["error"] if isinstance(details.get("error"), str) else ""
        message = message or "\n".join(texts) or "The tool failed, and didn't say why."
        result = details | CallError(kind if kind in get_args(ErrorType) else "exception", message).result
    elif structured is not None:
        result = structured if isinstance(structured, dict) else {"result": structured}
    else:
        return {"result": "\n".join(texts) if len(texts) == len(parts) else parts}
    return _with_blocks(result, [part for part in parts if not isinstance(part, str)])


def _with_blocks(result: Result, blocks: list[dict[str, Any]]) -> Result:
    """Add those that the result doesn't hold already, under a key that it doesn't use."""
    if not blocks:
        return result
    _, held = split_media(result)
    blocks = [block for block in blocks if media_of(block) not in held]
    key = "content"
    while key in result:
        key += "_"
    return result | {key: blocks} if blocks else result
