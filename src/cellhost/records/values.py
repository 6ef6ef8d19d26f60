"""Any Python value as JSON, within limits."""

import gc
import math
import re
from collections import UserString
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from cellhost.errors import CallError
from cellhost.records.attachments import Attachment
from cellhost.records.sizes import check_size as check_size


def _substitute(value: object) -> object:
    """The nearest thing to a value that msgspec has no JSON form for."""
    if isinstance(value, Attachment):
        return value.block()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator):
        return list(value)
    if not isinstance(value, type):
        if hasattr(value, "model_dump"):  # pydantic
            return value.model_dump(mode="json")
        if hasattr(value, "tolist"):  # numpy
            return value.tolist()
        # A tuple gets here only as a key, which must be text.
        if isinstance(value, Collection) and not isinstance(value, str | UserString | tuple | frozenset):
            row: Any = value  # sqlite3's has names, though it is no Mapping.
            return dict(row) if hasattr(row, "keys") else list(row)
    for scalar in (int, float):
        if isinstance(value, scalar):
            return scalar(value)
    return str(value)


def _substitute_harmlessly(value: object) -> object:
    """An iterator can be read only once, so it is left to the slow road, which never starts over."""
    if isinstance(value, Iterator):
        raise TypeError
    return _substitute(value)


_encode = msgspec.json.Encoder(enc_hook=_substitute_harmlessly).encode
_pack = msgspec.msgpack.Encoder(enc_hook=_substitute_harmlessly).encode
_LONG_TEXT = 1 << 16
_PACKED_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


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
    if isinstance(value, list | tuple | set | frozenset | Iterator):
        return [_plain(item) for item in value]
    try:
        return _plain(msgspec.to_builtins(value, enc_hook=_substitute))
    except TypeError:
        return _plain(str(value))


def to_json(value: object) -> bytes:
    """Encode a value. Whatever has no JSON form becomes its `str()`."""
    try:
        encoded = _encode(value)
        # JSON writes infinities and NaN as null, which would misreport them. A long text is slow to search for it.
        if (len(encoded) < _LONG_TEXT and b"null" not in encoded) or not _may_have_non_finite(value):
            return encoded
    except (TypeError, UnicodeError, OverflowError):
        pass
    return _encode(_plain(value))


def _may_have_non_finite(value: object) -> bool:
    """MessagePack keeps a float's bits behind a marker byte, so no walk is needed."""
    packed = _pack(value)
    return b"\xcb" in packed and bool(_PACKED_NON_FINITE.search(packed))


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
