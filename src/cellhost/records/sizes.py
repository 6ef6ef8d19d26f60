"""The limits on how large and how deep a value may be."""

import gc
import math

from cellhost.errors import CallError
from cellhost.records.policies import MEGABYTE, Limits

_REMEDY = "Pass large data as a file in the workspace."


def check_size(what: str, size: int, megabytes: float, setting: str) -> None:
    if size > megabytes * MEGABYTE:
        raise too_large(what, f"{size / MEGABYTE:.1f} MB", megabytes, setting)


def too_large(what: str, size: str, megabytes: float, setting: str) -> CallError:
    return CallError("too_large", f"{what}: {size} is over the limit of {megabytes:g} MB (limits.{setting}). {_REMEDY}")


class Budget:
    """The room that is left in a result, so that its encoding stops as soon as it can't fit."""

    __slots__ = ("left", "megabytes")

    def __init__(self, limits: Limits | None) -> None:
        self.megabytes = limits.result_mb if limits else math.inf
        self.left = self.megabytes * MEGABYTE

    def require(self, size: float, what: str = "The result") -> None:
        """Refuse a part that needs at least this many bytes, unless they are left."""
        if size > self.left:
            total = self.megabytes + (size - self.left) / MEGABYTE
            raise too_large(what, f"at least {total:.1f} MB", self.megabytes, "result_mb")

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
