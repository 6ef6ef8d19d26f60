"""The limits on how large and how deep a value may be."""

import gc
import math
from typing import Any

from cellhost.errors import CallError
from cellhost.records.policies import MEGABYTE, Limits

_REMEDY = "Pass large data as a file in the workspace."
_SIZED = frozenset({str, bytes, list, dict})
_GLANCED_KEYS = 32


def check_size(what: str, size: int, megabytes: float, setting: str) -> None:
    if size > megabytes * MEGABYTE:
        raise _too_large(f"{what}: {size / MEGABYTE:.1f} MB", megabytes, setting)


def _too_large(what: str, megabytes: float, setting: str) -> CallError:
    return CallError("too_large", f"{what} is over the limit of {megabytes:g} MB (limits.{setting}). {_REMEDY}")


def guess_size(value: Any, depth: int = 4) -> int:
    """Roughly how many bytes the texts and lists in a value take, from a glance at the start of each container."""
    kind = type(value)
    if kind is dict and depth and len(value) <= _GLANCED_KEYS:
        size = 0
        for item in value.values():
            size += len(item) if type(item) is str else guess_size(item, depth - 1) if type(item) in _SIZED else 1
        return size
    if kind is list and depth and value:
        return len(value) * (1 + guess_size(value[0], depth - 1))
    return len(value) if kind in _SIZED else 1


class Budget:
    """The room that is left in a result, so that its encoding stops as soon as it can't fit."""

    __slots__ = ("left", "megabytes")

    def __init__(self, limits: Limits | None) -> None:
        self.megabytes = limits.result_mb if limits else math.inf
        self.left = self.megabytes * MEGABYTE

    def require(self, size: float, what: str = "The result") -> None:
        """Refuse a part that needs at least this many bytes, unless they are left."""
        if size > self.left:
            raise _too_large(what, self.megabytes, "result_mb")

    def spend(self, size: int) -> None:
        self.require(size)
        self.left -= size

    def out_of_memory(self) -> CallError:
        limit = f"The limit is {self.megabytes:g} MB (limits.result_mb)."
        return CallError(
            "too_large", f"The result is too large to encode in the memory that is left. {limit} {_REMEDY}"
        )


def too_deep(what: str, limit: int) -> CallError:
    return CallError("too_large", f"{what}: nested more than {limit} levels deep (limits.nesting).")


def check_nesting(what: str, value: object, encoded: bytes | memoryview, limit: int) -> None:
    """`value` is decoded JSON, in which an object refers to nothing but its children."""
    if len(encoded) <= 2 * limit:
        return
    level = [value]
    for _ in range(limit):
        if not (level := gc.get_referents(*level)):
            return
    if any(isinstance(item, dict | list) for item in level):
        raise too_deep(what, limit)
