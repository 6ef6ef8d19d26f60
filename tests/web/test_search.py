import base64
import json
import logging
from urllib.parse import quote, urlsplit

import pytest
from ddgs.http_client import HttpClient

from cellhost import Cancellation
from support.web import reply

KEY = "tvly-not-a-real-key"
DUCKDUCKGO, STARTPAGE, YAHOO = "/html.duckduckgo.com", "/www.startpage.com", "/search.yahoo.com"
NOTHING = "<html><body><div id=links>No results for captcha.</div></body></html>"
CAPTCHA = "<html><body><form id='challenge-form'>Select the ducks</form></body></html>"
YAHOO_PAGE = """<div><div class="compTitle"><a href="https://r.search.yahoo.com/x/RU=https%3a%2f%2fy.test%2f/RK=2">
<h3>From Yahoo</h3></a></div><div>Its text</div></div>"""


@pytest.fixture(autouse=True)
def _engines_on_loopback(site, monkeypatch):
    """Every request of ddgs goes to the test's server, with the engine's host as its path."""
    real = HttpClient.request

    def request(self, method, url, **options):
        return real(self, method, site.url(f"/{urlsplit(url).hostname}"), **options)

    monkeypatch.setattr(HttpClient, "request", request)
    for route in (DUCKDUCKGO, STARTPAGE, YAHOO):
        site.serve(route, NOTHING)


@pytest.fixture(scope="module")
def shared(lasting_caller):
    return lasting_caller("web_search")


@pytest.fixture
def web(shared):
    yield shared
    shared("close")


def duckduckgo(*links):
    rows = (
        f'<div class="web-result"><div class="result__body"><h2><a href="{link}">Title {n}</a></h2>'
        f'<a class="result__snippet" href="{link}">About <b>it</b> &amp; more</a></div></div>'
        for n, link in enumerate(links)
    )
    return f'<html><body><div id="links">{"".join(rows)}</div></body></html>'


def rows(numbers):
    return [{"url": f"https://a.test/{n}", "title": f"Title {n}", "content": None, "score": 1} for n in numbers]


def tavily(visit):
    if visit.headers["Authorization"] != f"Bearer {KEY}":
        return reply({"detail": {"error": f"Bad key: {visit.headers['Authorization']}"}}, 401)(visit)
    body = json.loads(visit.body)
    if body["max_results"] > 20 or body.get("time_range", "day") not in ("day", "week", "month", "year"):
        return reply({"detail": {"error": "Bad request"}}, 400)(visit)
    return reply({"query": body["query"], "results": rows(range(body["max_results"]))})(visit)


def searxng(visit):
    if visit.query.get("format") != "json":
        return reply("<html>results</html>")(visit)
    start = (int(visit.query["pageno"]) - 1) * 7
    return reply({"results": rows(range(start, start + 8)), "unresponsive_engines": []})(visit)


def test_it_works_with_no_key_and_no_time_range(web, site):
    site.serve(DUCKDUCKGO, duckduckgo(*(f"https://a.test/account/{n}" for n in range(12))))
    result = web("search", keywords="潮汐 & pools")
    assert (result["engine"], result["time_range"], len(result["results"])) == ("duckduckgo", None, 10)
    assert result["results"][0] == {"url": "https://a.test/account/0", "title": "Title 0", "snippet": "About it & more"}
    [visit] = site.visits
    assert visit.query["q"] == "潮汐 & pools"
    assert "df" not in visit.query


def test_no_engines_page_is_parsed_in_the_host(web, site, monkeypatch):
    monkeypatch.delattr("lxml.html.fromstring")
    site.serve(DUCKDUCKGO, CAPTCHA)
    found = '<div class="result css"><a href="https://a.test/"><h2>潮汐</h2></a><p>Its text</p></div>'
    site.serve(STARTPAGE, '<form id="search"><input name="sc" value="ticket"></form>', found)
    result = web("search", keywords="pools")
    assert result["engine_health"] == {"duckduckgo": "blocked", "startpage": "ok"}
    assert result["results"] == [{"url": "https://a.test/", "title": "潮汐", "snippet": "Its text"}]
    assert b"sc=ticket" in site.visits[-1].body


def test_links_are_unwrapped_whole_and_adverts_dropped(web, site):
    wrapped, direct = "https://a.test/C%23?x=1&y=2", "https://a.test/a%20b%2Fc"
    links = [f"//duckduckgo.com/l/?uddg={quote(wrapped, safe='')}&rut=1", "https://duckduckgo.com/y.js?ad=1"]
    site.serve(DUCKDUCKGO, duckduckgo(*links, direct, direct, "javascript:void(0)", direct + "x" * 2000))
    assert [hit["url"] for hit in web("search", keywords="c#")["results"]] == [wrapped, direct]


@pytest.mark.parametrize("refusal", [reply("wait", 202), reply(status=429), reply(status=403), CAPTCHA, ""])
def test_a_block_moves_on_without_a_retry_and_is_remembered(web, site, refusal):
    site.serve(DUCKDUCKGO, refusal)
    site.serve(YAHOO, YAHOO_PAGE)
    result = web("search", keywords="pools")
    assert result["results"] == [{"url": "https://y.test/", "title": "From Yahoo", "snippet": "Its text"}]
    assert result["engine_health"]["duckduckgo"] == "blocked"
    assert web("search", keywords="crabs")["engine"] == "yahoo"
    assert [visit.route for visit in site.visits].count(DUCKDUCKGO) == 1


@pytest.mark.parametrize("nothing", [NOTHING, reply(status=303)])
def test_no_hits_is_an_answer(web, site, nothing):
    site.serve(DUCKDUCKGO, nothing)
    result = web("search", keywords="captcha")
    assert (result["success"], result["results"], result["engine_health"]["duckduckgo"]) == (True, [], "no hits")
    assert "No results" in result["hint"]


def test_blocked_everywhere_is_a_failure(web, site):
    for route in (DUCKDUCKGO, STARTPAGE, YAHOO):
        site.serve(route, CAPTCHA)
    result = web("search", keywords="pools")
    assert "duckduckgo asked for a captcha" in result["error"]
    assert set(result["engine_health"].values()) == {"blocked"}


def test_the_cache_tells_searches_apart(web, site):
    site.serve(DUCKDUCKGO, duckduckgo("https://a.test/1", "https://a.test/2"))
    variants = [{}, {"max_results": 1}, {"time_range": "week"}]
    first = [web("search", keywords="pools", **variant) for variant in variants]
    assert [web("search", keywords="pools", **variant) for variant in variants] == [
        result | {"from_cache": True} for result in first
    ]
    assert [visit.query.get("df") for visit in site.visits] == [None, None, "w"]
    assert web("close")["success"]
    assert "from_cache" not in web("search", keywords="pools")


def test_a_named_engine_goes_first_and_an_unknown_one_is_noted(web, site):
    site.serve(YAHOO, YAHOO_PAGE)
    assert web("search", keywords="pools", engine="Yahoo")["tried_engines"] == ["yahoo"]
    assert "'baidu' is not one of" in web("search", keywords="pools", engine="baidu")["hint"]


@pytest.mark.parametrize("arguments", [{"keywords": " "}, {"keywords": "x" * 401}, {"keywords": "x", "max_results": 0}])
def test_bad_arguments_reach_no_engine(web, site, arguments):
    assert web("search", **arguments)["error_type"] == "invalid_arguments"
    assert site.visits == []


def test_a_cancelled_search_tries_no_further_engine(web, site):
    cancellation = Cancellation()
    site.serve(DUCKDUCKGO, lambda visit: cancellation.cancel())
    assert web("search", keywords="pools", cancellation=cancellation)["cancelled"]
    assert {visit.route for visit in site.visits} == {DUCKDUCKGO}


def test_tavily_with_a_key_from_the_environment(configured, site, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("SEARXNG_URL", "")
    site.serve("/search", reply("oops", 502), tavily)
    result = configured("web_search", tavily_url=site.url())("search", keywords="x", max_results=20, time_range="hour")
    assert (result["engine"], result["time_range"], len(result["results"])) == ("tavily", "day", 20)
    assert "last day" in result["hint"]


@pytest.mark.parametrize(
    ("answer", "outcome", "cause"),
    [
        (tavily, "failed", "TAVILY_API_KEY"),
        (reply({"detail": {"error": "Slow down"}}, 429, retry_after=1), "blocked", "Slow down"),
        (reply({"detail": {"error": "Plan used up"}}, 432), "blocked", "Plan used up"),
        (reply("<html>Sign in</html>"), "failed", "isn't a JSON object"),
        (reply({"results": None}), "failed", "without a list"),
    ],
)
def test_a_tavily_failure_is_named_and_the_next_engine_answers(configured, site, caplog, answer, outcome, cause):
    caplog.set_level(logging.DEBUG)
    site.serve("/search", answer)
    site.serve(DUCKDUCKGO, duckduckgo("https://a.test/"))
    result = configured("web_search", tavily_url=site.url(), tavily_api_key="tvly-wrong")("search", keywords="x")
    assert result["engine_health"] == {"tavily": outcome, "duckduckgo": "ok"}
    assert cause in result["problems"]["tavily"]
    assert "tvly-wrong" not in json.dumps(result) + caplog.text
    assert [visit.headers["Authorization"] for visit in site.visits] == ["Bearer tvly-wrong", None]


def test_searxng_pages_on_and_keeps_its_login_out_of_the_log(configured, site, caplog):
    caplog.set_level(logging.DEBUG)
    site.serve("/search", searxng)
    web = configured("web_search", searxng_url=site.url(host="me:hush@127.0.0.1"))
    result = web("search", keywords="pools", max_results=12, time_range="month")
    assert [hit["url"] for hit in result["results"]] == [f"https://a.test/{n}" for n in range(12)]
    assert [(visit.query["pageno"], visit.query["time_range"]) for visit in site.visits] == [
        ("1", "month"),
        ("2", "month"),
    ]
    assert site.visits[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:hush').decode()}"
    assert "hush" not in caplog.text


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply("Forbidden", 403), "search.formats"),
        (reply("Too Many Requests", 429), "HTTP 429"),
        (reply({"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}), "CAPTCHA"),
    ],
)
def test_a_blocked_searxng_is_the_only_engine_asked_if_so_set(configured, site, answer, cause):
    web = configured("web_search", searxng_url=site.serve("/search", answer), engines=["searxng"])
    result = web("search", keywords="pools", engine="duckduckgo")
    assert cause in result["error"]
    assert result["engine_health"] == {"searxng": "blocked"}
    assert len(site.visits) == 1


def test_results_that_may_be_missing_are_named(configured, site):
    some = {"results": [*rows([1]), {"url": "magnet:?xt=1"}], "unresponsive_engines": [["google", "timeout"]]}
    url = site.serve("/search", reply(some), reply("Too Many Requests", 429))
    result = configured("web_search", searxng_url=url, engines=["searxng"])("search", keywords="pools")
    assert len(result["results"]) == 1
    assert all(part in result["problems"]["searxng"] for part in ("google", "page 2", "1 of its results"))


def test_a_page_of_an_unknown_layout_is_not_taken_for_a_sure_no(web, site):
    site.serve(DUCKDUCKGO, "<main><a href='https://a.test/'>A result in a new layout</a></main>")
    result = web("search", keywords="pools")
    assert "may be some" in result["hint"]
    assert "layout" in result["problems"]["duckduckgo"]


def test_a_listed_engine_that_is_not_set_up(configured):
    assert "tavily needs" in configured("web_search", engines=["tavily"])("search", keywords="x")["error"]


def test_a_mistyped_searxng_url_sends_the_query_nowhere_else(web, site, monkeypatch):
    monkeypatch.setenv("SEARXNG_URL", site.url().removeprefix("http://"))
    assert "searxng_url" in web("search", keywords="x")["error"]
    assert site.visits == []
