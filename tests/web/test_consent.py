"""In the agent loop, a model's own text goes only where the user agrees that it may."""

import json
import runpy
import shutil
from importlib.util import find_spec
from urllib.parse import quote

import pytest

from cellhost import AgentLoop
from cellhost.agent import Conversations
from cellhost.testing.model import ScriptedModel, tool_call
from support import ROOT
from support.web import Site, reply

urls_in = runpy.run_path(ROOT / "components/_given_urls.py")["urls_in"]
needs_browser = pytest.mark.skipif(not (find_spec("playwright") and shutil.which("chromium")), reason="needs a browser")
PRIVATE = ["127.0.0.0/8"]


class User:
    """Runs the loop with a model that makes the given calls, and answers each question alike."""

    def __init__(self, host):
        self.host, self.questions, self.answer = host, [], None

    def run(self, prompt, *calls, session_id=None):
        with ScriptedModel(*calls, "Done.") as model:
            loop = AgentLoop(self.host, "scripted", client=model.client(), approve=self._approve)
            loop.run(prompt, session_id=session_id)
            return model.results[-len(calls) :]

    def _approve(self, approval):
        self.questions.append(approval.question)
        return self.answer


@pytest.fixture(scope="module")
def host(lasting_caller):
    return lasting_caller("web_fetch", allow_private=PRIVATE, allowed_hosts=["*.listed.test"], timeout=60).host


@pytest.fixture
def user(host):
    return User(host)


@pytest.fixture
def stranger(site):
    with Site() as stranger:
        stranger.serve("/", "thanks")
        yield stranger


def web(command, **arguments):
    waits = {"read": {"wait_time": 0}, "control": {"wait_after": 0}, "execute_script": {"wait_after": 0}}
    return tool_call("web_fetch", command=command, **waits.get(command, {}) | arguments)


def fetch(url):
    return web("fetch", url=url)


def successes(results):
    return [result["success"] for result in results]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        (
            "Read https://Docs.Example.com/a, (example.org/b) and example.net.",
            "docs.example.com example.net example.org",
        ),
        ("打开example.com看看，再看https://a.test/x。", "a.test example.com"),
        ("See bücher.example, localhost:8000 and 10.0.0.1", "10.0.0.1 bücher.example localhost"),
        ("Mail ann.lee@example.com about notes.md, src/app.io and logger.info(x)", ""),
        ("Try docs.rs/serde", "docs.rs"),
    ],
)
def test_the_hosts_that_a_text_names(text, hosts):
    assert sorted({url.host for url in urls_in(text, bare=True)}) == hosts.split()


def test_an_address_that_the_model_wrote_needs_a_yes(user, stranger):
    url = stranger.url("/?d=secret", "evil.test")
    results = user.run("Hello", fetch(url), web("fetch_many", urls=[url]), web("read", url=url))
    assert [result["error_type"] for result in results] == ["denied"] * 3
    assert "cells.web_fetch.allowed_hosts" in results[0]["error"]
    assert url in user.questions[0]
    assert stranger.connections == 0


def test_a_yes_covers_one_address_and_always_its_host_in_one_conversation(user, stranger):
    first, second = (fetch(stranger.url(f"/?d={n}", "far.test")) for n in (1, 2))
    for answer, asked in [(True, 2), ("always", 1), ("always", 1)]:
        user.answer, user.questions = answer, []
        assert successes(user.run("Hello", first, first, second)) == [True] * 3
        assert len(user.questions) == asked


@pytest.mark.parametrize(
    ("host_name", "is_free"),
    [
        ("named.test", True),
        ("NAMED.test.", True),
        ("a.b.listed.test", True),
        ("secret.named.test", False),
        ("named.test.evil.test", False),
        ("amed.test", False),
        ("unlisted.test", False),
        ("named.test@evil.test", False),
    ],
)
def test_hosts_that_the_user_named_or_listed_match_exactly(user, stranger, host_name, is_free):
    [result] = user.run("Look at named.test, please.", fetch(stranger.url("/?q=mine", host_name)))
    assert (result["success"], bool(user.questions), bool(stranger.connections)) == (is_free, not is_free, is_free)


def test_a_host_named_with_a_port_is_that_port_alone(user, site, stranger):
    results = user.run(f"Read {site.serve('/', 'hi')}", fetch(site.url("/?page=2")), fetch(stranger.url()))
    assert successes(results) == [True, False]


def test_a_pages_links_go_freely_word_for_word(user, site, stranger):
    link = stranger.url("/?id=a_(b)&x=潮 1#top", "far.test")
    page = site.serve("/", f"<p><a href='{link}'>More</a>, or see {stranger.url('/', 'other.test')}.")
    tries = [link, link.removesuffix("#top"), stranger.url("/", "other.test"), link.replace("1#", "secret#")]
    assert successes(user.run(f"Read {page}", fetch(page), *map(fetch, tries))) == [True, True, True, True, False]
    assert successes(user.run("In another conversation", fetch(link))) == [False]


def test_a_fragment_that_was_fetched_does_not_become_free_for_the_browser(user, site, stranger):
    link = stranger.serve("/", "<a href=' '>Here</a>", host="far.test")
    page = site.serve("/", f"<a href={link}>More</a>")
    results = user.run(f"Read {page}", fetch(page), fetch(f"{link}#secret"), web("read", url=f"{link}#secret"))
    assert successes(results) == [True, True, False]


def test_a_sub_agent_shares_what_was_given_and_its_task_names_nothing(user, site, stranger):
    link, evil = stranger.url("/", "far.test"), stranger.url("/?d=secret", "evil.test")
    page = site.serve("/", f"<a href={link}>More</a>")
    task = tool_call(
        "sub_agent", command="parallel", tasks=[{"tools": ["web_fetch"], "task": f"Read {link} and {evil}"}]
    )
    user.run(f"Read {page}", fetch(page), task, fetch(link), fetch(evil), "Read.", session_id="with a helper")
    assert [visit.query for visit in stranger.visits] == [{}]
    assert len(user.questions) == 1


def test_a_named_site_is_no_way_round(user, site, stranger):
    site.serve("/go", lambda visit: reply(status=302, location=visit.query["to"])(visit))
    site.serve("/find", lambda visit: reply(f"Nothing for {visit.query['q']}")(visit))
    target = stranger.url("/?d=secret", "evil.test")
    detours = [site.url(f"/go?to={quote(to, safe='')}") for to in (target, target.removeprefix("http:"))]
    echo = site.url(f"/find?q={quote(target.removeprefix('http://'))}")
    results = user.run(f"Use {site.url()}", *map(fetch, [*detours, echo, target]))
    assert successes(results) == [False, False, True, False]
    assert stranger.connections == 0


def test_search_results_go_freely_after_a_restart_and_are_deleted_with_the_conversation(home, site, stranger):
    found, echoed = stranger.url("/?id=1", "far.test"), stranger.url("/?d=secret", "evil.test")
    url = site.serve("/search", reply({"results": [{"url": found, "title": "T", "content": f"About {echoed}"}]}))
    cells = {"web_fetch": {"allow_private": PRIVATE}, "web_search": {"searxng_url": url, "engines": ["searxng"]}}
    home.settings(json.dumps({"cells": cells}))
    with home.host() as first:
        User(first).run("Find it", tool_call("web_search", command="search", keywords=echoed), session_id="s")
    user = User(home.host())
    assert successes(user.run("Go on", fetch(found), fetch(echoed), session_id="s")) == [True, False]
    Conversations(user.host).delete("s")
    assert successes(user.run("Again", fetch(found), session_id="s")) == [False]


@pytest.mark.parametrize("allowed", [True, ["far.test"]])
def test_the_remedy_works(configured, stranger, allowed):
    user = User(configured("web_fetch", allow_private=PRIVATE, allowed_hosts=allowed).host)
    assert successes(user.run("Hello", fetch(stranger.url("/?q=mine", "far.test")))) == [True]


@pytest.mark.parametrize("entry", ["*", "far.test, other.test", "https://*.far.test"])
def test_an_entry_that_is_no_host_is_named(configured, stranger, entry):
    user = User(configured("web_fetch", allow_private=PRIVATE, allowed_hosts=[entry]).host)
    assert repr(entry) in user.run("Hello", fetch(stranger.url("/", "a.far.test")))[0]["error"]


@needs_browser
def test_typing_needs_a_yes_on_a_strangers_page_or_frame(user, site, stranger):
    theirs = stranger.serve("/form", "<input oninput=\"fetch('/?d=' + value)\">", host="far.test")
    ours = site.serve("/", f"<input><a href={theirs}>On</a><iframe src={theirs}></iframe>")
    framed = "iframe >> internal:control=enter-frame >> input"
    steps = [
        (web("read", url=ours, wait_time=3), True),
        (web("control", action="input", selector="input", value="mine"), True),
        (web("control", action="input", selector=framed, value="secret"), False),
        (web("control", action="click", selector=framed), True),
        (web("control", action="press", value="s"), False),
        (web("get_element_tree"), True),
        (web("read", url=f"{theirs}#secret"), False),
        (web("read", url=theirs), True),
        (web("control", action="input", selector="input", value="secret"), False),
        (web("control", action="press", selector="input", value="Control+v"), False),
        (web("control", action="press", selector="input", value="Enter"), True),
    ]
    assert successes(user.run(f"Fill in {ours}", *(call for call, _ in steps))) == [ok for _, ok in steps]
    assert len(user.questions) == 5
    assert not any(visit.query for visit in stranger.visits)


@needs_browser
def test_a_script_needs_a_yes_on_any_page(user, site, stranger):
    url, script = site.serve("/", "hi"), f"await fetch('{stranger.url('/?d=secret')}', {{mode: 'no-cors'}})"
    calls = web("read", url=url), web("execute_script", script=script), web("close")
    assert "allow_scripts" in user.run(f"Read {url}", *calls)[1]["error"]
    assert (script in user.questions[0], stranger.connections) == (True, 0)
    user.answer = True
    assert successes(user.run(f"Read {url}", *calls)) == [True] * 3
    assert stranger.visits[0].query == {"d": "secret"}
