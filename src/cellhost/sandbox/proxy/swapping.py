"""Puts keys in place of their placeholders in a request, and the placeholders back in the response."""

import binascii
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from urllib.parse import quote

from cellhost.records.policies import HiddenKey

_FIELD = rb"(?i:[\w-]{0,40}(?:key|token|secret|password))"
_MAX_FORMS = 256


def _in_url(value: str) -> bytes:
    return quote(value, safe="", errors="surrogateescape").encode()


def _in_path(value: str) -> bytes:
    return quote(value, safe=":@", errors="surrogateescape").encode()


def _in_json(value: str) -> bytes:
    return json.dumps(value)[1:-1].encode()


def _plain(value: str) -> bytes:
    return value.encode(errors="surrogateescape")


class Swapper:
    """For one connection."""

    def __init__(self, keys: Sequence[HiddenKey]) -> None:
        self._keys = [(key.placeholder.encode(), key.value) for key in keys]
        self._forms: dict[bytes, bytes] = {}
        for placeholder, value in self._keys:
            escaped = _in_json(value)
            for form in (_plain(value), _in_url(value), _in_path(value), escaped, escaped.replace(b"/", b"\\/")):
                self._forms[form] = placeholder
        self._held = b""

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
        self._forms[encoded := b64encode(revealed)] = value[6:]
        if len(self._forms) > _MAX_FORMS:
            raise ValueError("too many logins on one connection")
        return value[:6] + encoded

    def body(self, body: bytes, is_json: bool) -> bytes:
        """Only in a field such as `api_key`. In a prompt or a post, the server would publish the key or repeat it."""
        for placeholder, value in self._keys:
            if placeholder in body:
                field = rb'([{,]\s*"%b"\s*:\s*")%b(?=")' if is_json else rb"((?:^|&)%b=)%b(?=&|$)"
                encoded = (_in_json if is_json else _in_url)(value).replace(b"\\", rb"\\")
                body = re.sub(field % (_FIELD, placeholder), rb"\g<1>" + encoded, body)
        return body

    def mask(self, data: bytes) -> bytes:
        for form, placeholder in self._forms.items():
            data = data.replace(form, placeholder)
        return data

    def mask_part(self, data: bytes) -> bytes:
        """`mask` for a stream. What may be the start of a key waits for the next part, or for `rest`."""
        data = self.mask(self._held + data)
        cut = min(_start_of_partial(data, form) for form in self._forms)
        self._held = data[cut:]
        return data[:cut]

    def rest(self) -> bytes:
        rest, self._held = self._held, b""
        return rest

    def _reveal(self, data: bytes, encode: Callable[[str], bytes]) -> bytes:
        for placeholder, value in self._keys:
            if placeholder in data:
                data = data.replace(placeholder, encode(value))
        return data


def _start_of_partial(data: bytes, form: bytes) -> int:
    """Where `data` ends in the beginning of `form`, or else its length."""
    at = max(len(data) - len(form), -1)
    while (at := data.find(form[:1], at + 1)) >= 0:
        if form.startswith(data[at:]):
            return at
    return len(data)
