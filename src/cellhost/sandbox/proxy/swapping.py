"""Puts keys in place of their placeholders in a request, and the placeholders back in the response."""

import binascii
import html
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from urllib.parse import quote

import msgspec

from cellhost.records.policies import HiddenKey

_FIELD = rb"(?i:[\w-]{0,40}(?:key|token|secret|password))"
_MAX_FORMS = 64
_IN_A_WORD = bytes(byte for byte in range(ord("!"), ord("~") + 1) if byte not in b'"{}[]<>,')
_MAX_ESCAPE = 10
"""The most that one byte of a key grows to."""
_HOLD_STEP = 1 << 10
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _in_url(value: str) -> bytes:
    return quote(value, safe="", errors="surrogateescape").encode()


def _in_path(value: str) -> bytes:
    return quote(value, safe=":@", errors="surrogateescape").encode()


def _plain(value: str) -> bytes:
    return value.encode(errors="surrogateescape")


def _spellings(character: str) -> bytes:
    """A pattern for it as URLs, JSON and HTML have it. No two encoders escape the same characters, and they nest."""
    if character.isascii() and character.isalnum():
        return character.encode()
    units = re.findall("....", character.encode("utf-16-be", "surrogatepass").hex())
    escapes = [
        b"".join(b"%%(?:25){0,2}%02x" % byte for byte in _plain(character)),
        b"".join(rb"\\{1,4}u%b" % unit.encode() for unit in units),
        b"&#(?:x0{0,2}%x|0{0,2}%d);" % (ord(character), ord(character)),
        rb"\\{1,7}" + re.escape(_plain(character)),
    ]
    # No spelling may be listed twice, or a near miss would be tried in every combination of them.
    others = {html.escape(character), json.dumps(character)[1:-1], character.replace(" ", "+")}
    others -= {character, f"\\{character}"}
    escapes += [re.escape(_plain(other)) for other in sorted(others) if not other.startswith(("\\u", "&#"))]
    return b"(?:(?i:%b)|%b)" % (b"|".join(escapes), re.escape(_plain(character)))


class Swapper:
    """For one connection."""

    def __init__(self, keys: Sequence[HiddenKey]) -> None:
        self._keys = [(key.placeholder.encode(), key.value) for key in keys]
        self._in_a_word = _IN_A_WORD + b"".join(_plain(key.value) for key in keys)
        self._forms: dict[bytes, bytes] = {}
        self._held, self._most_held = b"", 0
        for key in sorted(keys, key=lambda key: -len(key.value)):  # One may begin with another.
            pattern = b"".join(map(_spellings, key.value))
            self._add_form(pattern, key.placeholder.encode(), len(_plain(key.value)) * _MAX_ESCAPE)

    def target(self, target: bytes) -> bytes:
        path, mark, query = target.partition(b"?")
        return self._reveal(path, _in_path) + mark + self._reveal(query, _in_url)

    def header(self, value: bytes) -> bytes:
        if value[:6].lower() != b"basic ":
            return self._reveal(value, _plain)
        try:
            sent = b64decode(value[6:], validate=True)
        except binascii.Error:
            return self._reveal(value, _plain)
        if (revealed := self._reveal(sent, _plain)) == sent:
            return value
        encoded = b64encode(revealed)
        if (pattern := re.escape(encoded)) not in self._forms:
            if len(self._forms) > _MAX_FORMS or len(encoded) > _HOLD_STEP * 8:
                raise ValueError("too many logins on one connection, or too long a one")
            self._add_form(pattern, value[6:], len(encoded))
        return value[:6] + encoded

    def json_body(self, body: bytes) -> bytes:
        """Only in the outermost object, in a field such as `api_key`.

        Deeper lies content, such as a tool's input in a prompt, which the server would publish or a model spell out.
        """
        if not any(placeholder in body for placeholder, _ in self._keys):
            return body
        try:
            fields = _decode_object(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return body
        keys = {b'"%b"' % placeholder: msgspec.Raw(json.dumps(value)) for placeholder, value in self._keys}
        named = {name: bytes(value) for name, value in fields.items() if re.fullmatch(_FIELD, name.encode())}
        swapped = {name: keys[value] for name, value in named.items() if value in keys}
        return msgspec.json.encode(fields | swapped) if swapped else body

    def form_body(self, body: bytes) -> bytes:
        for placeholder, value in self._keys:
            if placeholder in body:
                body = re.sub(rb"((?:^|&)%b=)%b(?=&|$)" % (_FIELD, placeholder), rb"\g<1>" + _in_url(value), body)
        return body

    def mask(self, data: bytes) -> bytes:
        return self._pattern.sub(self._placeholder, data)

    def mask_part(self, data: bytes) -> bytes:
        """`mask` for a stream. The last word, which may be the start of a key, waits for the next part or for `rest`.

        It waits whatever it is. If only a key's true beginning did, a worker could have the server repeat its guesses,
        and learn the key byte by byte from where the parts end.
        """
        data = self._held + data
        tail = data[-self._most_held :]
        cut = len(data) - len(tail) + len(tail.rstrip(self._in_a_word))
        cut = max([cut, *(found.end() for found in self._pattern.finditer(data) if found.start() < cut)])
        self._held = data[cut:]
        return self.mask(data[:cut])

    def rest(self) -> bytes:
        rest, self._held = self._held, b""
        return self.mask(rest)

    def _add_form(self, pattern: bytes, placeholder: bytes, longest: int) -> None:
        self._forms[pattern] = placeholder
        self._pattern = re.compile(b"|".join(b"(%b)" % form for form in self._forms))
        self._most_held = max(self._most_held, (longest // _HOLD_STEP + 1) * _HOLD_STEP)

    def _placeholder(self, found: re.Match[bytes]) -> bytes:
        return list(self._forms.values())[(found.lastindex or 1) - 1]

    def _reveal(self, data: bytes, encode: Callable[[str], bytes]) -> bytes:
        for placeholder, value in self._keys:
            if placeholder in data:
                data = data.replace(placeholder, encode(value))
        return data
