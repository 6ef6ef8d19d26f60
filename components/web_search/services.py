"""The engines that have an API: SearXNG and Tavily."""

from typing import Any

from cellhost import CallError, Cancellation
from cellhost.toolkit.http import Http, HttpResponse, web_url
from cellhost.toolkit.redaction import Redactor

from .query import Blocked, Hit, Options, Query

_SEARXNG_PAGES = 3
_REFUSALS = (403, 429, 432, 433)


def searxng(query: Query, options: Options, cancellation: Cancellation) -> list[Hit]:
    url = f"{options.searxng_url}".removesuffix("/search") + "/search"
    http = Http("SearXNG", redactor=Redactor(web_url(url).password), cancellation=cancellation)
    parameters = {"q": query.keywords, "format": "json"} | _time_range(query)

    def page(number: int) -> list[Hit]:
        reply = _ask(http, "GET", url, options, params=parameters | {"pageno": number})
        if reply.status == 403:
            raise Blocked("SearXNG answered HTTP 403. Add json to `search.formats` in that instance's settings.")
        hits = _hits(reply)
        if not hits and (silent := reply.json().get("unresponsive_engines")):
            raise Blocked(f"SearXNG's own engines did not answer: {http.redactor(str(silent))[:300]}.")
        return hits

    hits = {hit.url: hit for hit in page(1)}
    for number in range(2, _SEARXNG_PAGES + 1):
        if not 0 < len(hits) < query.max_results:
            break
        try:
            new = {hit.url: hit for hit in page(number) if hit.url not in hits}
        except CallError:
            break  # The pages so far are still an answer.
        if not new:
            break
        hits |= new
    return list(hits.values())


def tavily(query: Query, options: Options, cancellation: Cancellation) -> list[Hit]:
    key = options.tavily_api_key
    http = Http("Tavily", redactor=Redactor(key), cancellation=cancellation)
    body = {"query": query.keywords, "max_results": query.max_results} | _time_range(query)
    url = f"{options.tavily_url}/search"
    reply = _ask(http, "POST", url, options, json=body, headers={"Authorization": f"Bearer {key}"})
    if reply.status == 401:
        raise reply.error(" (check `cells.web_search.tavily_api_key` or TAVILY_API_KEY)")
    return _hits(reply)


def _ask(http: Http, method: str, url: str, options: Options, **request: Any) -> HttpResponse:
    """A throttled engine isn't asked again: the next one is quicker."""
    return http.request(method, url, repeatable=True, seconds=options.timeout, busy=lambda reply: None, **request)


def _time_range(query: Query) -> dict[str, Any]:
    return {"time_range": query.time_range} if query.time_range else {}


def _hits(reply: HttpResponse) -> list[Hit]:
    if reply.status in _REFUSALS:
        raise Blocked(str(reply.error()))
    results = reply.raise_for_status().json().get("results")
    if not isinstance(results, list):
        raise reply.error(" without a list of results")
    rows = (row for row in results if isinstance(row, dict))
    return [Hit(*(str(row.get(key) or "") for key in ("url", "title", "content"))) for row in rows]
