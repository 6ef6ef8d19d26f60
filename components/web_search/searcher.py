"""Asks one engine after another, and remembers the answers and the refusals for a while."""

import threading
from typing import Any

from cachetools import TTLCache

from cellhost import Call, CallError, SettingsError, shorten
from cellhost.toolkit.parsing import Parser

from .query import Blocked, Engine, Hit, Options, Query
from .services import searxng, tavily

_MEMORY_SECONDS = 300
_MAX_URL = 2000
_MAX_TITLE = 300
_MAX_SNIPPET = 500


class Searcher:
    def __init__(self, options: Options, parser: Parser) -> None:
        self._options = options
        self._engines = _choose_engines(options, parser)
        self._lock = threading.Lock()
        self._answers: TTLCache[tuple[Query, str], dict[str, Any]] = TTLCache(256, _MEMORY_SECONDS)
        self._blocking: TTLCache[str, bool] = TTLCache(len(self._engines), _MEMORY_SECONDS)

    def search(self, query: Query, first: str, notes: list[str], call: Call) -> dict[str, Any]:
        if first != "auto" and first not in self._engines:
            notes = [*notes, f"{first[:50]!r} is not one of the engines here: {', '.join(self._engines)}."]
        with self._lock:
            known = self._answers.get((query, first))
            order = sorted(self._engines, key=lambda name: (name != first, name in self._blocking))
        answer = known | {"from_cache": True} if known else self._ask_in_turn(order, query, call)
        if not answer["results"]:
            unheard = " There may be some all the same: see `problems`." if answer.get("problems") else ""
            notes = [
                *notes,
                f"No results.{unheard} Try other keywords{' or no time_range' if query.time_range else ''}.",
            ]
        elif not known:
            with self._lock:
                self._answers[query, first] = answer
        return answer | {"hint": " ".join(notes)} if notes else answer

    def _ask_in_turn(self, order: list[str], query: Query, call: Call) -> dict[str, Any]:
        outcomes: dict[str, str] = {}
        problems: dict[str, str] = {}
        results: list[dict[str, str]] = []
        for name in order:
            try:
                hits, gap = self._engines[name](query, self._options, call)
                usable = [
                    hit for hit in hits if hit.url.startswith(("http://", "https://")) and len(hit.url) <= _MAX_URL
                ]
                if len(usable) < len(hits):
                    gap += (
                        f" {len(hits) - len(usable)} of its results are left out, as their addresses can't be fetched."
                    )
                if gap:
                    problems[name] = gap.strip()
                results = _tidy(usable)[: query.max_results]
                outcomes[name] = "ok" if results else "no hits"
            except CallError as error:
                outcomes[name] = "blocked" if isinstance(error, Blocked) else "failed"
                problems[name] = str(error)
            call.cancellation.raise_if_cancelled()
            if outcomes[name] == "blocked":
                with self._lock:
                    self._blocking[name] = True
            if results:
                break
        report: dict[str, Any] = {"tried_engines": list(outcomes), "engine_health": outcomes}
        if set(outcomes.values()) <= {"blocked", "failed"}:
            message = "No engine could search, so this doesn't mean that there are no results."
            cure = "Try again later, or set up SearXNG or Tavily under `cells.web_search`."
            raise CallError("exception", " ".join([message, *problems.values(), cure]), **report)
        answer = {"success": True, "results": results, "engine": name if results else None}
        return answer | {"time_range": query.time_range} | report | ({"problems": problems} if problems else {})


def _choose_engines(options: Options, parser: Parser) -> dict[str, Engine]:
    engines: dict[str, Engine] = {}
    if options.searxng_url:
        engines["searxng"] = searxng
    if options.tavily_api_key:
        engines["tavily"] = tavily
    if not options.engines or set(options.engines) - set(engines):
        from .keyless import keyless_engines

        engines |= keyless_engines(parser)
    if unknown := [name for name in options.engines if name not in engines]:
        raise SettingsError(
            f"cells.web_search.engines in settings.yaml names {unknown[0]!r}, but the engines are: "
            f"{', '.join(engines)}. searxng needs `searxng_url`, and tavily needs `tavily_api_key`."
        )
    return {name: engines[name] for name in options.engines or engines}


def _tidy(hits: list[Hit]) -> list[dict[str, str]]:
    """Each URL once, with texts of modest length."""
    results: dict[str, dict[str, str]] = {}
    for url, title, snippet in hits:
        title, snippet = shorten(" ".join(title.split()), _MAX_TITLE), shorten(" ".join(snippet.split()), _MAX_SNIPPET)
        results.setdefault(url, {"url": url, "title": title, "snippet": snippet})
    return list(results.values())
