"""Gets pages over plain HTTP, and remembers where each conversation is in its last one."""

import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache
from w3lib.encoding import html_to_unicode

from cellhost import CallError, Cancellation, __version__
from cellhost.toolkit.http import Http, HttpResponse, web_url

from .document import Document, with_scheme
from .options import Options

_HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; cellhost/{__version__})",
    "Accept": "text/html, application/xhtml+xml, text/*;q=0.9, */*;q=0.8",
}
_HTML_TYPES = ("text/html", "application/xhtml+xml", "")
_BINARY_TYPES = ("application/pdf", "image/", "audio/", "video/", "font/")
_KEPT_CHARACTERS = 50_000_000
_KEPT_READERS = 500


@dataclass
class Reader:
    """A fetched document, and the place reached in it."""

    document: Document
    asked_url: str
    whole_page: bool
    note: str
    position: int = 1

    def shows(self, url: str, whole_page: bool) -> bool:
        return url in (self.asked_url, self.document.label["url"]) and (self.whole_page or not whole_page)

    def turn(self, page: int | None = None, step: int = 0) -> dict[str, Any]:
        number = page or self.position + step
        result = self.document.page(number, 'call fetch with action="next"') | {"mode": "http"}
        self.position = number
        return result | {"note": self.note} if self.note else result


class Readers:
    """Each conversation's reader. The least recently used make way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers: LRUCache[Hashable, Reader] = LRUCache(_KEPT_CHARACTERS, _weight)

    def get(self, conversation: Hashable) -> Reader | None:
        with self._lock:
            return self._readers.get(conversation)

    def keep(self, conversation: Hashable, reader: Reader) -> None:
        with self._lock:
            self._readers[conversation] = reader

    def forget(self, conversation: Hashable) -> None:
        with self._lock:
            self._readers.pop(conversation, None)


class Fetcher:
    def __init__(self, options: Options) -> None:
        self.readers = Readers()
        self._options = options
        self._http = Http("", guard=options.guard(), longest_wait=5)
        self._extracting = threading.Lock()

    def open(self, url: str, whole_page: bool, conversation: Hashable, cancellation: Cancellation) -> Reader:
        self.readers.forget(conversation)  # After a failure, `next` mustn't go on with some other page.
        reader = self._fetch(url, whole_page, cancellation)
        self.readers.keep(conversation, reader)
        return reader

    def first_pages(self, urls: list[str], workers: int, cancellation: Cancellation) -> Iterator[dict[str, Any]]:
        """A result for each URL, in their order. One that fails doesn't stop the rest."""

        def first_page(url: str) -> dict[str, Any]:
            try:
                result = self._fetch(url, False, cancellation).turn()
            except CallError as error:
                if cancellation.cancelled:
                    raise
                return {"url": url, **error.result}
            return result | {"hint": "For more, call fetch with this url and page=2."} if "hint" in result else result

        with ThreadPoolExecutor(workers, "web_fetch") as pool:
            yield from pool.map(first_page, urls)

    def _fetch(self, url: str, whole_page: bool, cancellation: Cancellation) -> Reader:
        from .extraction import Extract, extract

        target = web_url(with_scheme(url))
        http = replace(self._http, service=target.raw_host.decode(), cancellation=cancellation)
        max_bytes = int(self._options.max_mb * 2**20)
        reply = http.request("GET", str(target), headers=_HEADERS, seconds=self._options.timeout, max_bytes=max_bytes)
        kind, text = _decode(reply.raise_for_status())
        found = Extract("", text)
        if kind in _HTML_TYPES:
            with self._extracting:  # Side by side they would be no faster, and each would hold its tree.
                found = extract(text, reply.url, whole_page)
        note = found.note if found.text else "The page has no text. If it needs JavaScript, try `read`."
        return Reader(Document(reply.url, found.title, found.text, self._options.page_chars), url, whole_page, note)


def _decode(reply: HttpResponse) -> tuple[str, str]:
    """The media type and the text, by the charset of the BOM, the header or <meta>."""
    content_type = reply.headers.get("content-type", "")
    kind = content_type.partition(";")[0].strip().lower()
    _, text = html_to_unicode(content_type, reply.content)
    if kind.startswith(_BINARY_TYPES) or (kind != "text/html" and "\0" in text[:1024]):
        message = f"{reply.service} sent a file ({kind[:100] or 'no stated type'}, {reply.size:,} bytes), not text."
        raise CallError("invalid_arguments", f"{message} Only HTML and other text can be read.")
    return kind, text


def _weight(reader: Reader) -> int:
    return min(max(len(reader.document.text), _KEPT_CHARACTERS // _KEPT_READERS), _KEPT_CHARACTERS)
