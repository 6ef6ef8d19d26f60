"""Masks known secrets in text and in results, however a URL, JSON or Python has spelled them."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar

import msgspec

HIDDEN = "[redacted]"

_Value = TypeVar("_Value")
_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#x27;|&#39;", " ": r"\+"}


class Secrets:
    """A set of secrets that only grows, since a replaced key may still be valid. It is thread-safe."""

    def __init__(self, *secrets: str | None) -> None:
        self._known: dict[str, _Secret] = {}
        self.add(*secrets)

    def add(self, *secrets: str | None) -> None:
        """Hide these too, as when a token has been issued. Empty ones are skipped."""
        for secret in secrets:
            if secret and secret not in self._known:
                self._known[secret] = _Secret(secret)

    def mask(self, value: _Value) -> _Value:
        """Text, or JSON data, without the secrets. What holds none comes back as the same object."""
        if not self._known:
            return value
        known = [*self._known.values()]
        if isinstance(value, str):
            suspects = [secret for secret in known if secret.anchor in value]
        else:
            try:  # One search of the whole is far quicker than a walk.
                encoded = msgspec.json.encode(value)
                suspects = [secret for secret in known if secret.encoded_anchor in encoded]
            except (TypeError, ValueError, OverflowError, msgspec.EncodeError):
                suspects = known
        masked: _Value = _masked(value, suspects) if suspects else value
        return masked

    def found_in(self, value: object) -> bool:
        """Whether anything that msgspec can encode holds a secret."""
        if not self._known:
            return False
        text = msgspec.json.encode(value).decode()
        return self.mask(text) != text


class _Secret:
    def __init__(self, text: str) -> None:
        self._text = text
        self.anchor: str = max(re.findall("[A-Za-z0-9]+", text), key=len, default="")
        """A part that every spelling has."""
        self.encoded_anchor = self.anchor.encode()

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile("".join(map(_spellings, self._text)))


def _masked(value: Any, secrets: list[_Secret]) -> Any:
    if isinstance(value, str):
        found = (match for secret in secrets if secret.anchor in value for match in secret.pattern.finditer(value))
        return _without(value, sorted(match.span() for match in found))
    if isinstance(value, list | tuple):
        return [_masked(item, secrets) for item in value]
    if not isinstance(value, dict):
        return value
    masked: dict[Any, Any] = {}
    for key, item in value.items():
        name = _masked(key, secrets)
        while name != key and (name in masked or name in value):  # Two secrets as keys stay two entries.
            name += "'"
        is_base64 = key in ("data", "blob") and "mimeType" in value and _is_base64(item)
        masked[name] = item if is_base64 else _masked(item, secrets)
    return masked


def _is_base64(item: object) -> bool:
    """Whether it is media's content, in which a short secret can turn up by chance."""
    return isinstance(item, str) and len(item) % 4 == 0 and bool(re.fullmatch("[A-Za-z0-9+/]*+={0,2}", item))


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Secrets may overlap, or hold one another."""
    pieces, position = [], 0
    for start, end in spans:
        if start >= position:
            pieces += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def _spellings(character: str) -> str:
    """As it is, percent-encoded or backslash-escaped (each up to twice), or as HTML and forms write it."""
    if character.isascii() and character.isalnum():
        return character
    utf8, utf16 = (character.encode(codec, "surrogatepass") for codec in ("utf-8", "utf-16-be"))
    coded = [
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        "".join(rf"\\{{1,2}}x{byte:02x}" for byte in utf8),
        "".join(rf"\\{{1,2}}u{unit}" for unit in utf16.hex(" ", 2).split()),
    ]
    coded += [rf"\\{{1,2}}{_ESCAPES[character]}"] if character in _ESCAPES else []
    coded += [_ENTITIES[character]] if character in _ENTITIES else []
    escapable = r"\\{0,3}" if character in "\"'/\\" else ""
    return f"(?:(?i:{'|'.join(coded)})|{escapable}{re.escape(character)})"
