"""Gets pages over plain HTTP, and remembers where each conversation is in its last one."""

import re
import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache
from httpx2 import URL

from cellhost import Call, CallError, Image, __version__
from cellhost.toolkit.http import Http, HttpError, HttpResponse, web_url
from cellhost.toolkit.parsing import Parser

from .._pdf import is_pdf, read_pdf
from .consent import PageConsent
from .document import Document, with_scheme
from .extraction import Extract, extract
from .options import Options

_HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; cellhost/{__version__})",
    "Accept": "text/html, application/xhtml+xml, text/*;q=0.9, */*;q=0.8",
}
_PDF_PAGE = re.compile(r"page=([1-9][0-9]{0,8})")
_PARSING_SECONDS = 60
_KEPT_CHARACTERS = 50_000_000
_KEPT_READERS = 500


@dataclass
class Reader:
    """A fetched document, and the place reached in it."""

    document: Document
    asked_url: str
    whole_page: bool
    image: Image | None
    position: int = 1

    def shows(self, url: str, whole_page: bool) -> bool:
        return url in (self.asked_url, self.document.label["url"]) and (self.whole_page or not whole_page)

    def go_to(self, page: int | None = None, step: int = 0) -> dict[str, Any]:
        number = page or self.position + step
        result = self.document.page(number, 'call fetch with action="next"') | {"mode": "http"}
        self.position = number
        return result | {"image": self.image} if self.image else result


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
        self._parser = Parser(_PARSING_SECONDS)

    def open(self, url: str, whole_page: bool, conversation: Hashable, call: Call) -> Reader:
        self.readers.forget(conversation)  # After a failure, `next` mustn't go on with some other page.
        PageConsent(call, self._options).to_open(url)
        reader = self._fetch(url, whole_page, call)
        self.readers.keep(conversation, reader)
        return reader

    def first_pages(self, urls: list[str], workers: int, call: Call) -> Iterator[dict[str, Any]]:
        """A result for each URL, in their order. One that fails doesn't stop the rest."""
        consent = PageConsent(call, self._options)
        refusals: dict[str, CallError] = {}
        for url in dict.fromkeys(urls):  # A person answers one question at a time.
            call.cancellation.raise_if_cancelled()
            try:
                consent.to_open(url)
            except CallError as error:
                refusals[url] = error

        def first_page(url: str) -> dict[str, Any]:
            try:
                if url in refusals:
                    raise refusals[url]
                result = self._fetch(url, False, call).go_to()
            except CallError as error:
                if call.cancellation.cancelled:
                    raise
                return {"url": url, **error.result}
            if result.pop("image", None):  # Twenty of them could outgrow a result.
                return result | {"note": "It is an image. To see it, call fetch with this url."}
            return result | {"hint": "For more, call fetch with this url and page=2."} if "hint" in result else result

        with ThreadPoolExecutor(workers, "web_fetch") as pool:
            yield from pool.map(first_page, urls)

    def close(self) -> None:
        self._parser.close()

    def _fetch(self, url: str, whole_page: bool, call: Call) -> Reader:
        address = url
        for _ in range(Http.MAX_REDIRECTS + 1):
            target = web_url(with_scheme(address))
            # The model's fragment mustn't come back in the result, as if the site had given it.
            response = self._get(target.copy_with(fragment=None), call)
            image = _image_in(response.content)
            found = Extract() if image else self._read(response, target.fragment, whole_page, call)
            if not found.forwards_to:
                document = Document(response.url, found.title, found.text, self._options.page_chars, found.notes)
                return Reader(document, url, whole_page, image)
            address = found.forwards_to
        raise HttpError(f"{response.service} sent its reader on more than {Http.MAX_REDIRECTS} times.")

    def _get(self, url: URL, call: Call) -> HttpResponse:
        http = replace(self._http, service=url.raw_host.decode(), cancellation=call.cancellation)
        max_bytes = int(self._options.max_mb * 2**20)
        try:
            response = http.request(
                "GET", str(url), headers=_HEADERS, seconds=self._options.timeout, max_bytes=max_bytes
            )
        except HttpError as error:
            if error.error_type != "too_large":
                raise
            raise HttpError(f"{error} The user can raise `cells.web_fetch.max_mb`.", "too_large") from None
        return response.raise_for_status()

    def _read(self, response: HttpResponse, fragment: str, whole_page: bool, call: Call) -> Extract:
        """A file's first bytes count for more than its stated type, which servers often get wrong."""
        if is_pdf(response.content):
            return self._read_pdf(response, fragment, call)
        headers = {name.replace("-", "_"): response.headers.get(name, "") for name in ("content-type", "refresh")}
        return self._parser.run(call, extract, response.content, url=response.url, whole_page=whole_page, **headers)

    def _read_pdf(self, response: HttpResponse, fragment: str, call: Call) -> Extract:
        first = int(asked[1]) if (asked := _PDF_PAGE.match(fragment)) else 1
        pdf = self._parser.run(call, read_pdf, response.content, first_page=first)
        last = (pdf.next_page or pdf.page_count + 1) - 1
        part = f"This is pages {first} to {last} of the PDF's {pdf.page_count}. For others, end the url with #page=N."
        return Extract(pdf.title, pdf.text, ([part] if first > 1 or pdf.next_page else []) + pdf.notes)


def _weight(reader: Reader) -> int:
    size = len(reader.image.data if reader.image else reader.document.text)
    return min(max(size, _KEPT_CHARACTERS // _KEPT_READERS), _KEPT_CHARACTERS)


def _image_in(content: bytes) -> Image | None:
    """An SVG is read as the text that it is."""
    try:
        image = Image(content)
    except ValueError:
        return None
    return None if image.mime_type == "image/svg+xml" else image
