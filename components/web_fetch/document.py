"""A long text that is read a page at a time."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from cellhost import CallError, shorten

_MAX_MATCHES = 20
_MAX_KEYWORD = 500
_MAX_TITLE = 300
_MAX_URL = 2000
_PREVIEW_MARGIN = 50
_MARKUP = re.compile(r"\]\([^\s)]{0,2000}+\)|[*`~\[]")


class Document:
    """`notes` say what the text lacks, and go with every page and every search."""

    def __init__(self, url: str, title: str, text: str, page_chars: int, notes: Iterable[str] = ()) -> None:
        self._notes = [shorten(note, _MAX_URL) for note in notes]
        self.label = label(url, title)
        self.text = text
        self._starts = [0]
        while len(text) - self._starts[-1] > page_chars:
            self._starts.append(_break_before(text, self._starts[-1], page_chars))

    @property
    def total_pages(self) -> int:
        return len(self._starts)

    def page_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset)

    def end_of(self, page: int) -> int:
        return self._starts[page] if page < self.total_pages else len(self.text)

    def page(self, number: int, how_to_go_on: str) -> dict[str, Any]:
        """One page as a result. Pages count from 1, and together they are exactly the text."""
        if not 1 <= number <= self.total_pages:
            raise CallError("invalid_arguments", f"There is no page {number}: the pages are 1 to {self.total_pages}.")
        result: dict[str, Any] = {
            "success": True,
            **self.label,
            "text": self.text[self._starts[number - 1] : self.end_of(number)],
            "current_page": number,
            "total_pages": self.total_pages,
        }
        if number < self.total_pages:
            result["hint"] = f"For more, {how_to_go_on}."
        return self._with_notes(result)

    def search(self, keyword: str | None) -> dict[str, Any]:
        """Count the matches, and show the first on each page. A phrase may run over a line's or a page's end."""
        if not keyword or keyword.isspace() or len(keyword) > _MAX_KEYWORD:
            raise CallError("invalid_arguments", f"Give a `keyword` of 1 to {_MAX_KEYWORD} characters.")
        places = self._find(keyword)
        count = len(places)
        previews: dict[int, str] = {}
        for start, end in sorted(places.items()):
            if (page := self.page_at(start)) not in previews:
                around = self.text[max(start - _PREVIEW_MARGIN, 0) : end + _PREVIEW_MARGIN]
                previews[page] = " ".join(around.split())
        matches = [{"page": page, "preview": preview} for page, preview in previews.items()][:_MAX_MATCHES]
        result = {"success": True, **self.label, "found": count > 0, "keyword": keyword, "match_count": count}
        if len(previews) > len(matches):
            result["hint"] = f"These are the first {len(matches)} of {len(previews)} pages with a match."
        return self._with_notes(result | {"matches": matches})

    def _find(self, keyword: str) -> dict[int, int]:
        """The end of each match, by its start. A link or an emphasis in the middle of a phrase doesn't hide it."""
        words = ("\0*+".join(map(re.escape, word)) for word in keyword.split())
        phrase = re.compile(r"\0*+\s[\s\0]*+".join(words), re.IGNORECASE)
        unmarked = _MARKUP.sub(lambda markup: "\0" * len(markup[0]), self.text)
        return dict(match.span() for text in (unmarked, self.text) for match in phrase.finditer(text))

    def _with_notes(self, result: dict[str, Any]) -> dict[str, Any]:
        return result | {"note": " ".join(self._notes)} if self._notes else result


def label(url: str, title: str) -> dict[str, Any]:
    """What names a page in a result. The page chose both, so they are cut short."""
    return {"url": shorten(url, _MAX_URL), "title": shorten(" ".join(title.split()), _MAX_TITLE)}


def with_scheme(url: str) -> str:
    """Read example.com/page as people mean it."""
    url = url.strip()
    return f"https://{url}" if re.match(r"[\w.-]+(:\d+)?([/?#]|$)", url) else url


def _break_before(text: str, start: int, size: int) -> int:
    """Where a page should end: at the best kind of gap in its last third."""
    for gap in ("\n\n", "\n", "。", " "):
        if (found := text.rfind(gap, start + size * 2 // 3, start + size)) >= 0:
            return found + len(gap)
    return start + size
