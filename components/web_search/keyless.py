"""The engines that need no key, through ddgs.

`DDGS.text`, its public way, parses pages in the calling process, reports a block as "No results", unquotes addresses
and asks every engine if the named one is gone. So its engine classes are run here, with a confined parser.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote

from ddgs.engines import ENGINES
from ddgs.results import TextResult

from cellhost import Call, CallError
from cellhost.toolkit.parsing import Parser

from .query import Blocked, Engine, Findings, Hit, Options, Query
from .result_pages import select, select_rows

_TITLE_LOOKUPS = ("wikipedia", "grokipedia")
_NO_RESULTS = 303
_CHALLENGE = (
    "(//form[contains(@id, 'challenge') or contains(@action, 'captcha') or contains(@action, '/sorry/')"
    " or contains(@action, 'consent') or contains(@class, 'consent')]"
    " | //*[contains(@id, 'captcha') or contains(@class, 'captcha') or contains(@id, 'anubis')])/@*"
)


class _Result(TextResult):
    """Keeps the URL as it is. ddgs would unquote it, and so turn /wiki/C%23 into another page's."""

    def __setattr__(self, name: str, value: str) -> None:
        if name == "href":
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)


def keyless_engines(parser: Parser) -> dict[str, Engine]:
    """The web engines that the installed ddgs has switched on, DuckDuckGo first."""
    names = sorted(ENGINES["text"].keys() - _TITLE_LOOKUPS, key=lambda name: (name != "duckduckgo", name))
    return {name: partial(_search, name, parser) for name in names}


def _search(name: str, parser: Parser, query: Query, options: Options, call: Call) -> Findings:
    pages = []

    def request(engine: Any, *arguments: Any, **keywords: Any) -> str | None:
        reply = engine.http_client.request(*arguments, **keywords)
        if reply.status_code == _NO_RESULTS:
            return None
        if reply.status_code >= 500:
            raise CallError("exception", f"{name} answered HTTP {reply.status_code}.")
        if reply.status_code != 200 or not reply.text.strip():
            raise Blocked(f"{name} refused the search (HTTP {reply.status_code}).")
        pages.append(reply.text)
        return str(reply.text)

    def texts_at(page: str, xpath: str) -> list[str]:
        return parser.run(call, select, page.encode(), xpath=xpath)

    def extract_tree(engine: Any, page: str) -> SimpleNamespace:
        return SimpleNamespace(xpath=partial(texts_at, page))

    def extract_results(engine: Any, page: str) -> list[_Result]:
        paths = {"xpath": engine.items_xpath, "fields": engine.elements_xpath}
        return [
            _Result(**row) for row in parser.run(call, select_rows, engine.pre_process_html(page).encode(), **paths)
        ]

    overrides = {"request": request, "extract_tree": extract_tree, "extract_results": extract_results}
    watched = type(name, (ENGINES["text"][name],), overrides)
    try:
        timelimit = query.time_range and query.time_range[0]
        results = watched(timeout=options.timeout).search(query.keywords, region=options.region, timelimit=timelimit)
        hits = [Hit(_unwrapped(item.href), item.title, item.body) for item in results or () if item.href and item.title]
        if not hits and any(texts_at(page, _CHALLENGE) for page in pages):
            raise Blocked(f"{name} asked for a captcha or for consent.")
    except CallError:
        raise
    except Exception as error:  # A scraper can fail in any way when its site changes, and the next may work.
        raise CallError("exception", f"{name} failed: {str(error)[:200] or type(error).__name__}") from None
    doubt = f"{name} gave a page with no results to be read, which can also mean that its layout has changed."
    return Findings(hits, doubt if pages and not hits else "")


def _unwrapped(url: str) -> str:
    """A target that was cut out of an engine's redirect link is still quoted as a whole."""
    return url if "://" in url else unquote(url)
