"""The addresses that searches and pages gave in a conversation. To open one tells its owner nothing new."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256

from httpx2 import URL

from cellhost import Call, CallError
from cellhost.toolkit.http import web_url
from cellhost.toolkit.paths import Root
from cellhost.toolkit.saved_files import SavedFiles

_PREFIX = "web-addresses-"
_UNSPACED = "\u2e80-\U0010ffff"
"""Chinese and Japanese put no space between an address and the next word."""
_LETTER = rf"[^\W_{_UNSPACED}]"
_PLAIN = r"""[^\s<>"`()\[\]]"""
_REST = rf"(?:{_PLAIN}|\({_PLAIN}*+\)|\[[\w:.]*+\])"
_NAME = rf"(?:{_LETTER}(?:{_LETTER}|-)*+\.)+{_LETTER}++|localhost"
_WHOLE = rf"https?://{_REST}++"
_BARE = rf"(?<!{_LETTER})(?<![_.@/\\-])(?:{_NAME})(?!\.?{_LETTER}|[_@(-])(?::\d++)?(?:/{_REST}*+)?"
_FILE_NAME = re.compile(r"(?!www\.)[^/:]*\.(?:md|py|sh|rs|pl|pm|ps|so|cc|ml|mk|tf|zip|mov|java)", re.IGNORECASE)
"""These endings are top-level domains too, and anyone can register notes.md."""
_SENTENCE_END = ".,;:!?'*~|…’”»"


def urls_in(text: str, *, bare: bool = False) -> Iterator[URL]:
    """With `bare`, such as example.com/page count too. One that may end in two places is given in both ways."""
    for match in re.finditer(f"{_WHOLE}|{_BARE}" if bare else _WHOLE, text, re.IGNORECASE):
        spaced = re.split(f"[{_UNSPACED}]", match[0], maxsplit=1)[0]
        ended = re.split("[、。，；！？）」]", match[0], maxsplit=1)[0]
        for address in {match[0], spaced.rstrip(_SENTENCE_END), ended.rstrip(_SENTENCE_END)}:
            if not _FILE_NAME.fullmatch(address):
                with suppress(CallError):
                    yield web_url(address if re.match("(?i)https?://", address) else f"https://{address}")


class GivenUrls:
    """Their digests lie among the conversation's saved files, so they outlast the process and are deleted with it."""

    def __init__(self, call: Call) -> None:
        self._files = SavedFiles.of(call)

    def __contains__(self, url: URL) -> bool:
        return self.has_mark(_mark(url))

    def add(self, urls: Iterable[str]) -> None:
        parsed: list[URL] = []
        for url in urls:
            with suppress(CallError):
                parsed.append(web_url(url))
        self.add_marks(_mark(form) for url in parsed for form in (url, url.copy_with(fragment=None)))

    def has_mark(self, mark: str) -> bool:
        """Whether `add_marks` was given this. A mark can stand for more than an address, such as a whole host."""
        folder, wanted = Root(self._files.folder), _digest(mark)
        for file in self._files.folder.glob(f"{_PREFIX}*"):
            with folder.open(file.name) as digests:
                if wanted in digests.read():
                    return True
        return False

    def add_marks(self, marks: Iterable[str]) -> None:
        """Each batch is a file of its own, so that calls in several threads or processes need no lock."""
        if digests := b"\n".join(sorted(set(map(_digest, marks)))):
            with suppress(OSError, CallError):  # In a read-only home, the user is asked more often.
                self._files.save(_PREFIX + sha256(digests).hexdigest()[:32], digests)


def _mark(url: URL) -> str:
    """All of an address but its scheme, which a text often leaves out."""
    return repr((url.userinfo, url.netloc, url.raw_path, url.fragment))


def _digest(mark: str) -> bytes:
    return sha256(mark.encode(errors="surrogatepass")).hexdigest()[:32].encode()
