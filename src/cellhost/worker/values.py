"""Any Python value as JSON, within limits."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from cellhost.errors import CallError
from cellhost.worker.protocol import MEGABYTE


def _substitute(value: object) -> object:
    """The nearest thing to a value that msgspec has no JSON form for."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator):
        return list(value)
    if not isinstance(value, type):
        if hasattr(value, "model_dump"):  # pydantic
            return value.model_dump(mode="json")
        if hasattr(value, "tolist"):  # numpy
            return value.tolist()
    for scalar in (int, float):
        if isinstance(value, scalar):
            return scalar(value)
    return str(value)


_encode = msgspec.json.Encoder(enc_hook=_substitute).encode


def _plain(value: Any) -> Any:
    """The slow road, for what the encoder refuses or would turn into null."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Mapping):
        return {_plain(key if isinstance(key, str) else str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    try:
        return _plain(msgspec.to_builtins(value, enc_hook=_substitute))
    except TypeError:
        return _plain(str(value))


def to_json(value: object) -> bytes:
    """Encode a value. Whatever has no JSON form becomes its `str()`."""
    try:
        encoded = _encode(value)
    except (TypeError, UnicodeError):
        return _encode(_plain(value))
    # Infinities and NaN were written as null, which would misreport them.
    if b"null" in encoded and _has_non_finite(value):
        return _encode(_plain(value))
    return encoded


def _has_non_finite(value: object) -> bool:
    return any(isinstance(item, float) and not math.isfinite(item) for level in _levels(value) for item in level)


def _levels(value: object) -> Iterator[list[Any]]:
    """A value, then its children, then theirs."""
    level = [value]
    while level:
        yield level
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list | tuple):
                below += item
        level = below


def check_size(what: str, size: int, megabytes: float, setting: str) -> None:
    if size > megabytes * MEGABYTE:
        raise CallError(
            "too_large",
            f"{what}: {size / MEGABYTE:.1f} MB is over the limit of {megabytes:g} MB (limits.{setting}). "
            "Pass large data as a file in the workspace.",
        )


def too_deep(what: str, limit: int) -> CallError:
    return CallError("too_large", f"{what}: nested more than {limit} levels deep (limits.nesting).")


def check_nesting(what: str, value: object, encoded: bytes, limit: int) -> None:
    if len(encoded) <= 2 * limit:
        return
    for depth, level in enumerate(_levels(value)):
        if depth == limit and any(isinstance(item, dict | list | tuple) for item in level):
            raise too_deep(what, limit)
