import gzip
import json
import subprocess
import sys
import threading

import pytest
from openai import OpenAI

from cellhost import AgentLoop, Cancellation
from support import wait_until
from support.web import reply

PROSE = "Tide pools hold a great many small animals, and each has its own way to last until the water returns. "
ARTICLE = f"""<!doctype html><html><head><title>Tide
pools &amp; more</title><style>p {{ color: red }}</style><script>var tracker = 1</script></head><body>
<nav><a href="/">Home</a> <a href="/shop">Shop</a></nav>
<article><h1>Tide pools</h1><p>{PROSE * 3} See <a href="crabs">the crabs</a>, which are <b>quick</b>.</p>
<h2>Kit</h2><ul><li>Boots</li><li>A bucket</li></ul><pre><code>if low:\n    go()</code></pre>
<table><tr><th>Day</th><th>Low</th></tr><tr><td>Mon</td><td>06:10</td></tr></table></article>
<footer>All rights reserved</footer></body></html>"""
LINES = "".join(f"This is line {number}.\n" for number in range(100))


@pytest.fixture(scope="module")
def web(lasting_caller):
    return lasting_caller("web_fetch", allow_private=["127.0.0.1"])


@pytest.fixture(scope="module")
def paged(lasting_caller):
    return lasting_caller("web_fetch", allow_private=["127.0.0.1"], allowed_hosts=["127.0.0.1"], page_chars=500)


def plain(text):
    return reply(text, content_type="text/plain")


def test_the_main_text_comes_as_markdown(web, site):
    url = site.serve("/sea/pools", ARTICLE)
    result = web("fetch", url=site.serve("/old", reply(status=301, location=url)))
    assert (result["url"], result["title"], result["total_pages"]) == (url, "Tide pools & more", 1)
    link = f"[the crabs]({site.url('/sea/crabs')})"
    for part in ("# Tide pools", "## Kit", "- Boots", "**quick**", link, "| Mon | 06:10 |", "if low:\n    go()"):
        assert part in result["text"]
    for clutter in ("Shop", "rights", "tracker", "color", "<"):
        assert clutter not in result["text"]


def test_the_whole_page_on_request(web, site):
    text = web("fetch", url=site.serve("/", ARTICLE), whole_page=True)["text"]
    assert text.startswith(f"[Home]({site.url()}) [Shop]({site.url('/shop')})\n# Tide pools\n")
    assert "- Boots\n- A bucket\n```\nif low:\n    go()\n```\n" in text
    assert text.endswith("| Day | Low |\n| --- | --- |\n| Mon | 06:10 |\n\nAll rights reserved")


def test_a_plain_manual_keeps_its_headings(web, site):
    parts = "".join(f"<h2>Part {n}</h2><p>{n}: {PROSE * 3}</p>" for n in range(5))
    assert "## Part 3\n" in web("fetch", url=site.serve("/", f"<title>Manual</title>{parts}"))["text"]


def test_an_index_keeps_its_links(web, site):
    items = "".join(f"<li><p><a href='{n}.html'>\n Chapter {n}</a></p></li>" for n in range(30))
    text = web("fetch", url=site.serve("/book/", f"<h1>Contents</h1><ul>{items}</ul>"))["text"]
    assert text.splitlines() == ["# Contents", *(f"- [Chapter {n}]({site.url(f'/book/{n}.html')})" for n in range(30))]


@pytest.mark.parametrize(
    ("content_type", "head", "codec"),
    [
        ("text/html; charset=GBK", "", "gbk"),
        ("text/html", '<meta charset="gb2312">', "gbk"),
        ("text/html; charset=utf-8", '<meta charset="gbk">', "utf-8"),
        ("text/html; charset=nonsense", "", "utf-8"),
        ("application/xhtml+xml", '<?xml version="1.0" encoding="gbk"?>', "gbk"),
        (None, "", "utf-8-sig"),
        ("text/html", "", "utf-16"),
    ],
)
def test_charsets(web, site, content_type, head, codec):
    body = f"{head}<title>潮汐</title><p>朱镕基说海水退了</p>".encode(codec)
    result = web("fetch", url=site.serve("/", reply(body, content_type=content_type)))
    assert (result["title"], result["text"]) == ("潮汐", "朱镕基说海水退了")


def test_other_text_comes_as_it_is(web, site):
    assert json.loads(web("fetch", url=site.serve("/", reply({"tag": "<b>x</b>"})))["text"]) == {"tag": "<b>x</b>"}


@pytest.mark.parametrize("kind", ["application/pdf", "application/octet-stream", None])
def test_a_binary_file_is_refused(web, site, kind):
    assert "not text" in web("fetch", url=site.serve("/", reply(b"PK\0\1", content_type=kind)))["error"]


@pytest.mark.parametrize("body", ["", " \n", "<!-- -->", "<div id=app></div><script>start()</script>"])
def test_a_page_without_text_points_to_the_browser(web, site, body):
    result = web("fetch", url=site.serve("/", body))
    assert result["text"] == ""
    assert "`read`" in result["note"]


def test_unclosed_tags_lose_no_text_silently(web, site):
    assert web("fetch", url=site.serve("/", "<div>word " * 1500 + "last"), keyword="last")["found"]
    assert "missing" in web("fetch", url=site.serve("/", "<div>word " * 5000 + "the end"))["note"]


def test_the_pages_add_up_to_the_text(paged, site):
    pages = [paged("fetch", url=site.serve("/", plain(LINES)))]
    while "hint" in pages[-1]:
        pages.append(paged("fetch", action="next"))
    assert "".join(page["text"] for page in pages) == LINES
    assert [page["current_page"] for page in pages] == [1, 2, 3, 4]
    assert all(page["text"].endswith(".\n") and len(page["text"]) <= 500 for page in pages)
    assert "1 to 4" in paged("fetch", action="next")["error"]
    assert paged("fetch", action="prev") == pages[2]
    assert paged("fetch", url=site.url(), action="goto", page=1) == pages[0]
    assert "no page 0" in paged("fetch", action="prev")["error"]
    assert "needs `page`" in paged("fetch", action="goto")["error"]
    assert len(site.visits) == 1


def test_search_gives_pages_that_goto_takes(paged, site):
    found = paged("fetch", url=site.serve("/", plain(LINES)), action="search", keyword="LINE 77. this")
    [match] = found["matches"]
    assert "line 77. This" in match["preview"]
    assert "line 77." in paged("fetch", action="goto", page=match["page"])["text"]
    every = paged("fetch", action="search", keyword="line")
    assert (every["match_count"], len(every["matches"])) == (100, 4)
    assert paged("fetch", action="search", keyword="l.ne")["found"] is False
    assert paged("fetch", action="search")["error_type"] == "invalid_arguments"


def test_each_conversation_has_its_own_place(paged, site):
    paged("fetch", "a", url=site.serve("/a", plain(LINES)))
    paged("fetch", "b", url=site.serve("/b", plain(LINES)), page=3)
    assert [paged("fetch", who, action="next")["current_page"] for who in "ab"] == [2, 4]
    assert "Give `url`" in paged("fetch", "c", action="next")["error"]
    assert paged("close", "a")["success"]
    assert "Give `url`" in paged("fetch", "a", action="next")["error"]
    assert paged("fetch", "b", action="prev")["url"] == site.url("/b")


def test_a_failed_fetch_leaves_no_older_page_to_read_on_in(paged, site):
    paged("fetch", url=site.serve("/", plain(LINES)))
    assert "HTTP 404" in paged("fetch", url=site.url("/gone"))["error"]
    assert "Give `url`" in paged("fetch", action="next")["error"]


def test_a_page_of_five_megabytes(web, site):
    rows = "".join(f"<tr><td>row {n}</td><td><a href='/item/{n}'>see</a></td></tr>" for n in range(80_000))
    assert len(rows) > 5_000_000
    first = web("fetch", url=site.serve("/", f"<table>{rows}</table>"))
    assert first["text"].startswith(f"| row 0 | [see]({site.url('/item/0')}) |\n| row 1 ")
    assert web("fetch", action="search", keyword="row 79999")["matches"][0]["page"] == first["total_pages"]
    assert len(web("fetch", action="search", keyword="row")["matches"]) == 20


def test_a_page_past_the_limit_is_refused(web, site):
    result = web("fetch", url=site.serve("/", reply(gzip.compress(b" " * 11 * 2**20), content_encoding="gzip")))
    assert result["error_type"] == "too_large"


def test_cookies_last_through_redirects_and_no_longer(web, site):
    url = site.serve("/", reply(status=302, location=site.serve("/in", "hello"), set_cookie="id=1"))
    web("fetch", "a", url=url)
    web("fetch", "b", url=site.url("/in"))
    assert [visit.headers["Cookie"] for visit in site.visits] == [None, "id=1", None]


@pytest.mark.parametrize("host", ["inner.test", "127.0.0.1", "localhost", "2130706433"])
def test_private_addresses_are_refused_by_default(configured, site, host):
    web = configured("web_fetch")
    url = site.serve("/", "secret", host=host)
    for result in (web("fetch", url=url), web("fetch", url=url.removeprefix("http://")), web("fetch_many", urls=[url])):
        assert result["error_type"] == "denied"
        assert "cells.web_fetch.allow_private" in result["error"]
    assert site.connections == 0


def test_a_redirect_to_a_private_address_is_refused(configured, site):
    url = site.serve("/", reply(status=302, location=site.serve("/in", "secret")), host="open.test")
    assert configured("web_fetch", allow_private=["open.test"])("fetch", url=url)["error_type"] == "denied"
    assert len(site.visits) == 1


@pytest.mark.parametrize(("setting", "allowed"), [(True, True), ("false", False), (None, False)])
def test_allow_private(configured, site, setting, allowed):
    assert configured("web_fetch", allow_private=setting)("fetch", url=site.serve("/", "hi"))["success"] is allowed


def test_a_mistyped_setting_is_named(configured, site):
    error = configured("web_fetch", alow_private=True)("fetch", url=site.url())["error"]
    assert "alow_private" in error


def test_files_are_not_opened(web, home):
    assert web("fetch", url=home.write("note.txt", "secret").as_uri())["error_type"] == "denied"


def test_fetch_many_works_side_by_side_and_keeps_the_order(web, site):
    together = threading.Barrier(2, timeout=15)

    def meet(visit):
        together.wait()
        plain(visit.route)(visit)

    urls = [site.serve("/a", meet), site.url("/gone"), "not a url", site.serve("/b", meet)]
    result = web("fetch_many", urls=json.dumps(urls))
    assert [item.get("text") for item in result["results"]] == ["/a", None, None, "/b"]
    assert [item["url"] for item in result["results"]] == urls
    assert (result["success"], result["success_count"], result["fail_count"], result["total"]) == (True, 2, 2, 4)
    none = web("fetch_many", urls=urls[1:3])
    assert (none["success"], [item["url"] for item in none["results"]]) == (False, urls[1:3])
    assert web("fetch_many", urls=urls * 6)["error_type"] == "invalid_arguments"


def test_a_cancelled_fetch_stops(web, site):
    cancellation = Cancellation()
    url = site.serve("/", site.drip(b"HTTP/1.0 200 OK\r\n\r\n"))
    threading.Thread(target=lambda: wait_until(lambda: site.visits) and cancellation.cancel()).start()
    assert web("fetch_many", urls=[url] * 9, max_workers=1, cancellation=cancellation)["cancelled"]
    assert len(site.visits) == 1


def test_unused_cells_import_nothing_heavy_and_a_missing_extra_is_named(home):
    script = """
import json, sys
from cellhost import Host
with Host(sys.argv[1], watch=False) as host:
    lengths = {tool["function"]["name"]: len(tool["function"]["description"]) for tool in host.tools()}
    heavy = {"httpx2", "lxml", "pypdf", "ddgs", "playwright"} & set(sys.modules)
    sys.modules["playwright"] = None
    print(json.dumps([lengths, list(heavy), host.call("web_fetch", {"command": "get_element_tree"})["error"]]))
"""
    done = subprocess.run([sys.executable, "-c", script, home.path], capture_output=True, check=True, timeout=90)
    lengths, heavy, error = json.loads(done.stdout)
    assert max(lengths["web_fetch"], lengths["web_search"]) < 1024
    assert heavy == []
    assert "pip install 'cellhost[browser]'" in error


def test_callers_with_no_session_do_not_share_a_place(paged, site):
    client = OpenAI(base_url=site.url(), api_key="unused")
    loops = [AgentLoop(paged.host, "unused", client=client) for _ in range(2)]
    callers = [*({"parent": loop} for loop in loops), *({"platform_context": {"user_id": user}} for user in "ab")]

    def fetch(caller, **arguments):
        return paged.host.call("web_fetch", {"command": "fetch", **arguments}, **caller)

    urls = [site.serve(f"/{number}", plain(LINES)) for number in range(len(callers))]
    for who, url in zip(callers, urls, strict=True):
        fetch(who, url=url)
    assert [fetch(who, action="next")["url"] for who in callers] == urls
    assert "Give `url`" in fetch({"platform_context": {"user_id": "c"}}, action="next")["error"]


@pytest.mark.parametrize("whole_page", [False, True])
def test_a_page_reads_as_it_does_in_a_browser(web, site, whole_page):
    body = f"""<base href="/v2/"><svg><title>Icon</title></svg></body></html><article>
        <p>{PROSE * 3} See <a href="crabs">the crabs</a>.</p><pre><code>one()<br>two()</code></pre></article>"""
    result = web("fetch", url=site.serve("/v1/", body), whole_page=whole_page)
    assert result["title"] == ""
    assert f"[the crabs]({site.url('/v2/crabs')})" in result["text"]
    assert "one()\ntwo()" in result["text"]


def test_a_long_address_is_not_multiplied_by_the_links(web, site):
    url = site.serve("/", f"<base href='/{'x' * 30_000}/'>" + "<a href=a>a</a> " * 1000)
    assert web("fetch", url=url)["total_pages"] == 2


def test_a_broken_redirect_is_the_sites_fault(web, site):
    result = web("fetch", url=site.serve("/", reply(status=302, location="http://127.0.0.1:99999/")))
    assert (result["error_type"], result["error"]) == ("exception", "127.0.0.1 redirected to a URL that isn't valid.")
