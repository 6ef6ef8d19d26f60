"""Searches the web, with no key or with SearXNG or Tavily. Try it: cellhost call web_search.search keywords=landlock"""

import os
import threading
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from cellhost import BaseCell, Call, CallError
from cellhost.toolkit.config import read_config
from cellhost.toolkit.parsing import Parser

if TYPE_CHECKING:
    from .searcher import Searcher


class WebSearch(BaseCell):
    """Searches the web for titles, URLs and snippets. Read a result with web_fetch."""

    cell_name = "web_search"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._searcher: Searcher | None = None
        self._parser = Parser()

    def on_unload(self) -> None:
        self._parser.close()

    def _cmd_search(
        self,
        keywords: Annotated[str, Meta(max_length=400)],
        max_results: Annotated[int, Meta(ge=1, le=20)] = 10,
        wait_time: float = 1,
        time_range: Literal["hour", "day", "week", "month", "year"] | None = None,
        engine: str = "auto",
    ) -> dict[str, Any]:
        """Search, trying one engine after another until one has results.

        Args:
            keywords: What to search for.
            max_results: The most results to give.
            wait_time: Has no effect.
            time_range: Only pages this recent. Leave it out for any age.
            engine: The engine to try first, such as duckduckgo.
        """
        from .query import Query

        if not keywords.strip():
            raise CallError("invalid_arguments", "`keywords` is empty. Say what to search for.")
        query = Query(" ".join(keywords.split()), max_results, "day" if time_range == "hour" else time_range)
        notes = ["No engine can search the last hour, so this is the last day."] if time_range == "hour" else []
        call = self.current_call()
        answer = self._ready().search(query, engine.strip().lower(), notes, call)
        if call.parent:
            _offer_addresses(call, answer["results"], keywords)
        return answer

    def _cmd_close(self) -> dict[str, Any]:
        """Forget the results of recent searches."""
        self._searcher = None
        return {"success": True, "message": "Recent results are forgotten."}

    def _ready(self) -> "Searcher":
        from .query import Options
        from .searcher import Searcher

        fallbacks = {key: os.environ.get(key.upper()) for key in ("searxng_url", "tavily_api_key")}
        with self._lock:
            searcher = self._searcher or Searcher(read_config(self, Options, **fallbacks), self._parser)
            self._searcher = searcher
        return searcher


def _offer_addresses(call: Call, results: list[dict[str, str]], keywords: str) -> None:
    """Let the model open the results. A snippet may echo the keywords, so the model's own hosts don't count there."""
    from .._given_urls import GivenUrls, urls_in

    own = {url.host for url in urls_in(keywords, bare=True)}
    quoted = (str(url) for result in results for url in urls_in(result["snippet"]) if url.host not in own)
    GivenUrls(call).add([*(result["url"] for result in results), *quoted])
