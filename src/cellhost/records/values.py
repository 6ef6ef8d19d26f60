"""Any Python value as JSON, within limits."""

import datetime
import math
import re
from collections import UserString
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from cellhost.records import figures
from cellhost.records.attachments import Attachment, Image
from cellhost.records.foreign import is_a
from cellhost.records.policies import MEGABYTE, Limits
from cellhost.records.sizes import Budget, check_size, guess_size, too_deep
from cellhost.records.tables import converter_for

_LONG_TEXT = 1 << 16
_LARGEST_BATCH = 1024
_PACKED_INFINITY = re.compile(rb"\xcb[\x7f\xff]\xf0\0{6}")
_PACKED_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_SHOWN_ALREADY = "(the same figure as earlier in this result)"


def to_json(value: object) -> bytes:
    """Encode a value of any size. Whatever has no JSON form, NaN too, becomes its `str()`."""
    return bytes(_at_once(value, _PACKED_NON_FINITE) or _Conversion(None).encode(value))


def result_to_json(value: object, limits: Limits) -> bytes:
    """Encode a command's value, in which NaN is a missing value. The work stops where it passes the limits."""
    most = limits.result_mb * MEGABYTE
    try:  # The encoder can't be stopped half way, so it isn't given what seems too large.
        encoded = guess_size(value) <= most and _at_once(value, _PACKED_INFINITY, most)
        encoded = encoded or _Conversion(limits).encode(value)
    except RecursionError:
        raise too_deep("The result", limits.nesting) from None
    except MemoryError:
        raise Budget(limits).out_of_memory() from None
    check_size("The result", len(encoded), limits.result_mb, "result_mb")
    return bytes(encoded)


async def collect(items: AsyncIterator[object], limits: Limits) -> msgspec.Raw:
    """All that an asynchronous generator gives, as an encoded list."""
    writer, batch = _ListWriter(_Conversion(limits)), []
    async for item in items:
        batch.append(item)
        if len(batch) >= writer.batch_size:
            writer.extend(batch)
            batch = []
    writer.extend(batch)
    return writer.finish()


def _substitute(value: Any) -> object:
    """The nearest thing to a value that msgspec has no JSON form for."""
    if isinstance(value, datetime.date):  # pandas's subclasses
        return None if is_a(value, "pandas.NaTType") else value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if is_a(value, "pandas.NAType"):
        return None
    if is_a(value, "numpy.datetime64") or is_a(value, "numpy.timedelta64"):
        return None if str(value) == "NaT" else str(value)
    if not isinstance(value, type):
        if hasattr(value, "model_dump"):  # pydantic
            return value.model_dump(mode="json")
        if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):  # A long double stays one.
            return plain
        if _is_collection(value):  # sqlite3's row has names, though it is no Mapping.
            return dict(value) if hasattr(value, "keys") else iter(value)
    for scalar in (int, float):
        if isinstance(value, scalar):
            return scalar(value)
    return str(value)


def _is_collection(value: object) -> bool:
    """A tuple needs a substitute only as a key, which must be text."""
    return isinstance(value, Collection) and not isinstance(value, str | UserString | tuple | frozenset)


@lru_cache(256)
def _needs_walk(kind: type) -> bool:
    """What may be huge, is slow to draw or can be read only once is left to `_Conversion`, which never starts over."""
    return issubclass(kind, Iterator | Attachment) or bool(converter_for(kind)) or figures.may_be_picture(kind)


def _substitute_harmlessly(value: object) -> object:
    kind: type = type(value)
    if _needs_walk(kind):
        raise TypeError
    return _substitute(value)


# `encode` crashes the process if memory runs out, where `encode_into` raises MemoryError.
_encode_into = msgspec.json.Encoder(enc_hook=_substitute_harmlessly).encode_into
_pack_into = msgspec.msgpack.Encoder(enc_hook=_substitute_harmlessly).encode_into


def _at_once(value: object, misreported: re.Pattern[bytes], most_bytes: float = math.inf) -> bytearray | None:
    """The encoder's own work, or None if it refuses the value or would write `null` for a number that is none."""
    encoded = bytearray()
    try:
        _encode_into(value, encoded)
        # A long text is slow to search for `null`.
        if (len(encoded) < _LONG_TEXT and b"null" not in encoded) or len(encoded) > most_bytes:
            return encoded
        packed = bytearray()
        _pack_into(value, packed)  # MessagePack keeps a float's bits behind a marker byte, so no walk is needed.
    except (TypeError, UnicodeError, OverflowError):
        return None
    return None if b"\xcb" in packed and misreported.search(packed) else encoded


class _Unknown:
    """Carries a value that msgspec doesn't know out of `to_builtins`, untouched."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __str__(self) -> str:
        return str(self.value)


class _Conversion:
    """Walks a value once, and counts what it has made so far. `limits` marks it as a result."""

    def __init__(self, limits: Limits | None) -> None:
        self.budget = Budget(limits)
        self.misreported = _PACKED_INFINITY if limits else _PACKED_NON_FINITE
        self._is_result = limits is not None
        self._figures: list[object] = []
        self.has_drawn = False

    def encode(self, value: object) -> bytearray:
        drawn_before, encoded = len(self._figures), bytearray()
        try:
            _encode_into(self._plain(value), encoded)
        finally:  # Not before, since closing a figure changes which one pyplot stands for.
            while len(self._figures) > drawn_before:
                figures.close(self._figures.pop())
        return encoded

    def _plain(self, value: Any) -> Any:
        if isinstance(value, str):
            self.budget.spend(len(value))
            return value.encode(errors="replace").decode()
        if isinstance(value, float) and not math.isfinite(value):
            return None if self._is_result and math.isnan(value) else str(value)
        if value is None or type(value) in (bool, int, float, msgspec.Raw):
            return value
        if isinstance(value, Mapping):
            self.budget.spend(len(value))
            return {self._key(key): self._plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            self.budget.spend(len(value))
            return [plain for item in value if (plain := self._plain(item)) is not _SHOWN_ALREADY]
        if isinstance(value, bytes):
            self.budget.require(len(value))
        if isinstance(value, _Unknown):
            return self._unknown(value.value)
        try:
            known = msgspec.to_builtins(value, enc_hook=_Unknown, builtin_types=(_Unknown,))
        except TypeError:
            known = str(value)
        return self._plain(known)

    def _key(self, key: object) -> str:
        plain = None if isinstance(key, tuple | frozenset) else self._plain(key)
        return str(plain) if isinstance(plain, str | int | float) else str(self._plain(str(key)))

    def _unknown(self, value: object) -> object:
        if (picture := figures.picture_in(value)) is not None:
            if not is_a(picture, "PIL.Image"):
                if picture in self._figures:  # As in `fig, ax`, or the bars that `plt.bar` gives.
                    return _SHOWN_ALREADY
                self._figures.append(picture)
            value, self.has_drawn = Image(figures.render(picture)), True
        if isinstance(value, Attachment):
            self.budget.spend(len(value.data) * 4 // 3)
            return value.block()
        if convert := converter_for(type(value)):
            return self._plain(convert(value, self.budget))
        if not isinstance(value, Iterator):
            return self._plain(_substitute(value))
        writer = _ListWriter(self)
        while batch := list(islice(value, writer.batch_size)):
            writer.extend(batch)
        return writer.finish()


class _ListWriter:
    """Encodes a list a batch at a time, so that an endless one costs no more memory than the limit."""

    def __init__(self, conversion: _Conversion) -> None:
        self.batch_size = 1
        self._conversion = conversion
        self._encoded = bytearray(b"[")

    def extend(self, batch: list[object]) -> None:
        budget = self._conversion.budget
        left = budget.left
        encoded = _at_once(batch, self._conversion.misreported, left) or self._conversion.encode(batch)
        budget.left = left  # What the walk spent was an estimate.
        budget.spend(len(encoded) - 1)
        if items := memoryview(encoded)[1:-1]:
            self._encoded += b"," if len(self._encoded) > 1 else b""
            self._encoded += items
        fitting = min(2 * len(batch), _LARGEST_BATCH, len(batch) * MEGABYTE // len(encoded))
        self.batch_size = 1 if self._conversion.has_drawn else max(1, fitting)  # A generator may draw on it again.

    def finish(self) -> msgspec.Raw:
        self._encoded += b"]"
        return msgspec.Raw(self._encoded)
