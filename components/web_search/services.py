"""The engines that have an API: SearXNG and Tavily."""

from typing import Any

from cellhost import Call, CallError, shorten
from cellhost.toolkit.http import Http, HttpResponse, web_url
from cellhost.toolkit.redaction import Redactor

from .query import Blocked, Findings, Hit, Options, Query

_SEARXNG_PAGES = 3
_REFUSALS = (403, 429, 432, 433)


def searxng(query: Query, options: Options, call: Call) -> Findings:
    url = f"{options.searxng_url}".removesuffix("/search") + "/search"
    http = Http("SearXNG", redactor=Redactor(web_url(url).password), cancellation=call.cancellation)
    parameters = {"q": query.keywords, "format": "json"} | _time_range(query)

    gaps: dict[str, None] = {}

    def page(number: int) -> list[Hit]:
        response = _ask(http, "GET", url, options, params=parameters | {"pageno": number})
        if response.status == 403:
            raise Blocked("SearXNG answered HTTP 403. Add json to `search.formats` in that instance's settings.")
        hits = _hits(response)
        if silent := response.json().get("unresponsive_engines"):
            gap = f"These engines of SearXNG did not answer: {shorten(http.redactor(str(silent)), 300)}."
            if not hits:
                raise Blocked(gap)
            gaps[gap] = None
        return hits

    hits = {hit.url: hit for hit in page(1)}
    for number in range(2, _SEARXNG_PAGES + 1):
        if not 0 < len(hits) < query.max_results:
            break
        try:
            new = {hit.url: hit for hit in page(number) if hit.url not in hits}
        except CallError as error:  # The pages so far are still an answer.
            gaps[f"Its page {number} of results is missing. {error}"] = None
            break
        if not new:
            break
        hits |= new
    return Findings(list(hits.values()), " ".join(gaps))


def tavily(query: Query, options: Options, call: Call) -> Findings:
    key = options.tavily_api_key
    http = Http("Tavily", redactor=Redactor(key), cancellation=call.cancellation)
    body = {"query": query.keywords, "max_results": query.max_results} | _time_range(query)
    url = f"{options.tavily_url}/search"
    response = _ask(http, "POST", url, options, json=body, headers={"Authorization": f"Bearer {key}"})
    if response.status == 401:
        raise response.error(" (check `cells.web_search.tavily_api_key` or TAVILY_API_KEY)")
    return Findings(_hits(response))


def _ask(http: Http, method: str, url: str, options: Options, **request: Any) -> HttpResponse:
    """A throttled engine isn't asked again: the next one is quicker."""
    return http.request(method, url, repeatable=True, seconds=options.timeout, busy=lambda response: None, **request)


def _time_range(query: Query) -> dict[str, Any]:
    return {"time_range": query.time_range} if query.time_range else {}


def _hits(response: HttpResponse) -> list[Hit]:
    if response.status in _REFUSALS:
        raise Blocked(str(response.error()))
    results = response.raise_for_status().json().get("results")
    if not isinstance(results, list):
        raise response.error(" without a list of results")
    rows = (row for row in results if isinstance(row, dict))
    return [Hit(*(str(row.get(key) or "") for key in ("url", "title", "content"))) for row in rows]
