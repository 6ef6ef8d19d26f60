"""The messages between the host and a worker. The host decodes each by its type and trusts none."""

from enum import IntEnum
from typing import Any, Literal

from msgspec import Struct

from cellhost.records.policies import Grant, Limits


class Kind(IntEnum):
    """What a frame holds. Either end may send a `REQUEST`, and the other answers with a `RESULT` or a `FAILURE`.

    The host's is a `Request`, and a worker's is a `HostRequest`, which it sends during a call. Each end numbers its
    own requests, and progress and answers have the number of the request that they are for.
    """

    BOOT = 1
    DESCRIPTION = 2
    REQUEST = 3
    PROGRESS = 4
    RESULT = 5
    FAILURE = 6


class Boot(Struct, frozen=True, kw_only=True):
    """All that a worker needs to load a source. `files` maps a path under `root` to its bytes."""

    module: str
    key: str | None
    root: str
    files: dict[str, bytes]
    config: dict[str, Any]
    data_dir: str
    workspace: str
    search_path: tuple[str, ...] = ()
    load_timeout: float = 0
    limits: Limits = Limits()
    variables: dict[str, str] = {}
    """For a cell in the host, what stands behind the process's own environment."""


class Request(Struct, array_like=True):
    key: str
    command: str
    arguments: dict[str, Any]
    session_id: str | None
    platform_context: dict[str, Any] | None


class Failure(Struct, frozen=True, omit_defaults=True):
    """A command that raised, or a request that the host refused. `wanted` is a grant that would have let it go on."""

    error_type: Literal["unknown_command", "invalid_arguments", "exception", "denied", "timeout", "too_large"]
    message: str
    traceback: str = ""
    wanted: Grant | None = None
    details: dict[str, Any] = {}
