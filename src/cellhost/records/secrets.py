"""Masks known secrets in text and in results, however they have been spelled, encoded or cut."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import msgspec

HIDDEN = "[redacted]"

_Value = TypeVar("_Value")
_Span = tuple[int, int]
_SHORT = 6
_TELLING = 8
"""So many characters don't turn up by chance."""
_LONGEST_FRAGMENT = 64
_EVERYDAY = frozenset({"changeme", "postgres"})
_LABEL = "(?i:key|token|secret|passw(?:or)?d|pwd|pin)"
_ELLIPSIS = re.compile(r"\.\.\.|…")
_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#x27;|&#39;", " ": r"\+"}


class Secrets:
    """A set of secrets that only grows, since a replaced key may still be valid. It is thread-safe."""

    def __init__(self, *secrets: str | None) -> None:
        self._known: set[str] = set()
        self._forms: list[_Form] = []
        self.add(*secrets)

    def add(self, *secrets: str | None) -> None:
        """Hide these too, as when a token has been issued. Empty ones are skipped."""
        for secret in secrets:
            if secret and secret not in self._known:
                self._forms.extend(_forms_of(secret))
                self._known.add(secret)

    def mask(self, value: _Value) -> _Value:
        """Text, or JSON data, without the secrets. What holds none comes back as the same object."""
        if not self._forms:
            return value
        if isinstance(value, str):
            suspects = [form for form in self._forms if form.anchor in value]
        else:
            try:  # One search of the whole is far quicker than a walk.
                encoded = msgspec.json.encode(value)
                suspects = [form for form in self._forms if form.encoded_anchor in encoded]
                if suspects and b'"mimeType"' in encoded:  # Inside a file, a secret has another form than outside.
                    suspects = self._forms
            except (TypeError, ValueError, OverflowError, msgspec.EncodeError):
                suspects = self._forms
        masked: _Value = _masked(value, suspects) if suspects else value
        return masked

    def mask_json(self, text: str) -> str:
        """`mask` for JSON text, which stays JSON even if a secret stood in it as a number."""
        if (masked := self.mask(text)) == text:
            return text
        try:
            return msgspec.json.encode(self.mask(msgspec.json.decode(text))).decode()
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return masked

    def found_in(self, value: object) -> bool:
        """Whether anything that msgspec can encode holds a secret."""
        if not self._forms:
            return False
        text = msgspec.json.encode(value).decode()
        return self.mask(text) != text


def looks_random(value: str, length: int = 8) -> bool:
    """Whether a run of letters and digits, of at least this length, is no word and no number."""
    for run in re.findall(f"[A-Za-z0-9]{{{length},}}", value):
        if not (run.isalpha() or run.isdigit()) or len(re.findall("[a-z][A-Z]", run)) * 6 > len(run):
            return True
    return False


class _Form:
    """A secret as a whole, in any spelling."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.anchor: str = max(re.findall("[A-Za-z0-9]+", text), key=len, default="")
        """A part that every spelling has."""
        self.encoded_anchor = self.anchor.encode()

    def spans(self, text: str, key: str) -> Iterator[_Span]:
        """Where it stands in a text, which is the value of `key` if it is in an object."""
        return (match.span("secret") for match in self._pattern.finditer(text))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(self._in_context(f"(?P<secret>{''.join(map(_spellings, self._text))})"))

    def _in_context(self, secret: str) -> str:
        return secret


class _ShortSecret(_Form):
    """One that turns up by chance within other words."""

    def _in_context(self, secret: str) -> str:
        return f"(?<![A-Za-z0-9]){secret}(?![A-Za-z0-9])"


class _CommonWordSecret(_Form):
    """A word or a small number, which is a secret only where it stands as one."""

    def spans(self, text: str, key: str) -> Iterator[_Span]:
        is_labelled = text == self._text and re.search(f"{_LABEL}$", key)
        return iter([(0, len(text))]) if is_labelled else super().spans(text, key)

    def _in_context(self, secret: str) -> str:
        between = " ?[=:] ?" if self._text.isalpha() else "(?: ?[=:] ?| )"  # "The key name" is prose.
        label, user = f"""{_LABEL}["']?{between}["']?""", r"://[^\s/:@]*:(?=[^\s/@]*@)"
        return f"(?:{label}|{user}){secret}(?![A-Za-z0-9])"


class _SecretPrefix(_Form):
    """What is left of a secret before an ellipsis. Messages, ours and libraries', are cut before they are masked."""

    def __init__(self, secret: str, shortest: str) -> None:
        super().__init__(shortest)
        self._secret = secret

    def spans(self, text: str, key: str) -> Iterator[_Span]:
        for start, _ in super().spans(text, key):
            cut = _ELLIPSIS.search(text, start, start + len(self._secret) + 3)
            if cut and self._secret.startswith(text[start : cut.start()]):
                yield start, cut.start()


class _SecretSuffix(_SecretPrefix):
    """What is left after one."""

    def spans(self, text: str, key: str) -> Iterator[_Span]:
        for _, end in _Form.spans(self, text, key):
            for cut in _ELLIPSIS.finditer(text, max(end - len(self._secret) - 3, 0), end):
                if self._secret.endswith(text[cut.end() : end]):
                    yield cut.end(), end


def _forms_of(secret: str) -> list[_Form]:
    if len(secret) < _SHORT or secret.lower() in _EVERYDAY:
        return [_ShortSecret(secret) if looks_random(secret, 4) else _CommonWordSecret(secret)]
    forms = [_Form(secret), *map(_Form, _in_base64(secret) if len(secret) >= _TELLING else ())]
    # A fragment counts once it reaches past what all keys of a kind share, such as `sk-proj-`.
    sizes = range(_TELLING, min(len(secret), _LONGEST_FRAGMENT))
    if start := next(filter(looks_random, (secret[:size] for size in sizes)), None):
        forms.append(_SecretPrefix(secret, start))
    if end := next(filter(looks_random, (secret[-size:] for size in sizes)), None):
        forms.append(_SecretSuffix(secret, end))
    return forms


def _in_base64(secret: str) -> Iterator[str]:
    """The characters that it alone decides, wherever it starts: in `bytes`, or in a header for Basic authentication."""
    data = secret.encode(errors="surrogatepass")
    for before in range(3):
        yield b64encode(bytes(before) + data).decode()[(0, 2, 3)[before] : (before + len(data)) * 4 // 3]


def _masked(value: Any, forms: list[_Form], key: str = "") -> Any:
    if isinstance(value, str):
        found = (span for form in forms if form.anchor in value for span in form.spans(value, key))
        return _without(value, sorted(found))
    if type(value) is int and value.bit_length() < 256:
        return HIDDEN if _masked(str(value), forms, key) == HIDDEN else value
    if isinstance(value, list | tuple):
        return [_masked(item, forms) for item in value]
    if not isinstance(value, dict):
        return value
    masked: dict[Any, Any] = {}
    for key, item in value.items():
        name = _masked(key, forms)
        while name != key and (name in masked or name in value):  # Two secrets as keys stay two entries.
            name += "'"
        is_base64 = key in ("data", "blob") and "mimeType" in value and _is_base64(item)
        masked[name] = _masked_file(item, forms) if is_base64 else _masked(item, forms, str(key))
    return masked


def _masked_file(content: str, forms: list[_Form]) -> str:
    """Only text is masked, since any other file would be ruined."""
    try:
        text = b64decode(content).decode()
    except ValueError:
        return content
    return content if (masked := _masked(text, forms)) == text else b64encode(masked.encode()).decode()


def _is_base64(item: object) -> bool:
    """Whether it is media's content, in which a short secret can turn up by chance."""
    return isinstance(item, str) and len(item) % 4 == 0 and bool(re.fullmatch("[A-Za-z0-9+/]*+={0,2}", item))


def _without(text: str, spans: Iterable[_Span]) -> str:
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
