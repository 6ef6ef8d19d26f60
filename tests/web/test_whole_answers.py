"""`fetch` gives all that a reader would see, or says what it lacks."""

import random
import re

import pytest

from cellhost import Image
from support.chat.service import png
from support.pdfs import make_pdf
from support.web import reply

PROSE = "Tide pools hold a great many small animals, and each has its own way to last until the water returns. " * 6
LINKS = "".join(f"<li><a href=/{name}>{name}</a>" for name in ("Home", "Shop", "Help"))


@pytest.fixture(scope="module")
def web(lasting_caller):
    return lasting_caller("web_fetch", allow_private=["open.test", "127.0.0.1"])


@pytest.fixture
def fetch(web, site):
    return lambda answer, **arguments: web("fetch", url=site.serve("/", answer), **arguments)


def test_every_article_comes(fetch):
    posts = [f"<h2>Long</h2><p>{PROSE}</p>", "<h2>Short</h2><p>Closed today.</p>", "<p>Third</p>", "<p>Fourth</p>"]
    result = fetch("".join(f"<article>{post}</article>" for post in posts))
    assert result["text"] == f"## Long\n{PROSE.strip()}\n\n## Short\nClosed today.\n\nThird\n\nFourth"
    assert "note" not in result


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<p>It opens on <time datetime=2027-05-03>3 May</time> at noon.", "It opens on 3 May at noon."),
        ("<p>Posted <time datetime=2027-05-03></time>", "Posted 2027-05-03"),
        ("<p>10<sup>6</sup> m<sup>-1</sup> of H<sub>2</sub>O on the 1<sup>st</sup>", "10^6 m^(-1) of H_2O on the 1st"),
        ("<del>9 €<br>in stock</del> 5 €", "~~9 €~~\n~~in stock~~ 5 €"),
        ("<ol start=4><li>a<ul><li>b</ul><li value=9>c<li>d</ol>", "4. a\n   - b\n9. c\n10. d"),
        ("<dl><dt>Ebb<dd>Low water</dl>", "Ebb\n: Low water"),
        ("<blockquote>Go.<footer>Ann</footer></blockquote>", "> Go.\n> Ann"),
        ("<details><summary>Why?</summary>The moon.</details>", "Why?\nThe moon."),
        ("<pre><div>if a:</div><div>  say('```')</div></pre>", "````\nif a:\n  say('```')\n````"),
        ("<figure><img src=//a.test/c alt=Crab><figcaption>Red</figcaption></figure>", "![Crab](http://a.test/c)\nRed"),
        ("<img src='data:,' data-src='//a.test/my crab'>", "![](http://a.test/my%20crab)"),
        ("<a href=//a.test/><h3>Crabs</h3>and more</a>", "### [Crabs](http://a.test/)\nand more"),
        ("<a href=//a.test/ aria-label=Source><svg></svg></a>", "[Source](http://a.test/)"),
        ("<math><mfrac><mn>1</mn><msup><mi>x</mi><mn>2</mn></msup></mfrac></math>", r"$\frac{1}{{x}^{2}}$"),
        ("<input type=checkbox checked>Done <input value=7><input type=hidden value=8>", "[x] Done [7]"),
        ("<select><option>S<option selected>L</select>", "[S] [L (selected)]"),
        ("<div role=tabpanel hidden>On Windows</div>", "On Windows"),
        ("<noscript>Plain copy</noscript><template>unused</template>", "Plain copy"),
        ("<div><template shadowrootmode=open>Shadow</template></div>", "Shadow"),
        ("<iframe srcdoc='<p>Inside'></iframe>", "Inside"),
        ("<svg><text>Jan</text><text>42</text></svg>", "[Drawing: Jan; 42]"),
        ("<video><source src=//a.test/v></video>", "[Video](http://a.test/v)"),
        ("<aside><p>A footnote.</p></aside>", "A footnote."),
        (
            "<table><caption>Tides</caption><tr><th rowspan=2>Day<th colspan=2>Low<tr><th>am<th>pm"
            "<tr><td>Mon<td><td>a|b<br>c</table>",
            "Tides\n| Day | Low | Low |\n| --- | --- | --- |\n| Day | am | pm |\n| Mon |  | a\\|b<br>c |",
        ),
        ("<table><tr><td>a<td>b</tr><div>stray</div><tr><td>c<td>d</table>", "a\nb\nstray\nc\nd"),
    ],
)
def test_each_kind_of_content_keeps_its_meaning(fetch, markup, text):
    assert fetch(f"<article><p>{PROSE}</p>{markup}</article>")["text"] == f"{PROSE.strip()}\n\n{text}"


TAGS = """a b i s sup code q p div span h2 ul ol li dl dt dd blockquote pre br table caption thead tbody tr td th form
label button select option figure img details article nav aside footer noscript object canvas math mi mfrac time"""


def test_no_word_of_careless_markup_is_lost_in_silence(fetch):
    tags, chance = TAGS.split(), random.Random(19)
    attributes = ["", "", " href=x", " colspan=2", " rowspan=3", " start=z", " class=menu", " src='//['"]
    for _ in range(60):
        starts = [f"<{chance.choice(tags)}{chance.choice(attributes)}>" for _ in range(25)]
        ends = [f"</{chance.choice(tags)}>" for _ in range(25)]
        words = [f" word{number} " for number in range(20)]
        page = "".join(chance.sample([*starts, *ends, *words], 70))
        result = fetch(page)
        if "whole_page" in result.get("note", ""):
            result = fetch(page, whole_page=True)
        assert len(set(re.findall(r"word\d+", result["text"]))) == len(words), page


def test_boilerplate_is_left_out_with_a_word_and_other_text_stays(fetch):
    links = "".join(f"<a href=/{name}>{name}</a> " for name in ("Home", "Shop", "Help"))
    page = f"""<div>{links}</div><div class=cookie-bar>Accept</div><div>5 €</div>
        <div><p>{PROSE}</p><p hidden>Sold out</p></div><div>Ships on Monday</div><footer>Imprint</footer>"""
    result = fetch(page)
    assert result["text"] == f"5 €\n\n{PROSE.strip()}\n\nShips on Monday"
    assert "whole_page=true" in result["note"]
    whole = fetch(page, whole_page=True)
    assert all(word in whole["text"] for word in ("Shop", "Accept", "Sold out", "Imprint"))
    assert "note" not in whole


@pytest.mark.parametrize(
    "page",
    [
        "<article>{prose}</article><ul>{links}</ul>",
        "<article>{prose}<div class=share-bar>{links}</div></article>",
        "<div>{prose}</div><div id=site-footer>{sentence}</div>",
        "<div>{prose}<noscript>&lt;img src=pixel.gif&gt;</noscript></div>",
    ],
)
def test_what_surrounds_an_article_is_left_out(fetch, page):
    result = fetch(page.format(prose=f"<p>{PROSE}</p>", links=LINKS, sentence=PROSE[:100]))
    assert (result["text"], "whole_page" in result["note"]) == (PROSE.strip(), True)


@pytest.mark.parametrize("page", ["<div>{}</div><ul>{}</ul>", "<article>{}<ul class=related>{}</ul></article>"])
def test_links_that_may_belong_to_the_text_stay(fetch, page):
    assert "[Shop]" in fetch(page.format(f"<p>{PROSE}</p>", LINKS))["text"]


def test_each_post_of_a_series_keeps_its_author_and_date(fetch):
    post = "<div class='post {0}'><header>{0}</header><p>{1}</p><footer>{2}</footer></div>"
    posts = (
        post.format("Ebb", PROSE, "3 May") + post.format("Flow", PROSE, "4 May") + post.format("Neap", "Yes", "5 May")
    )
    text = fetch(f"<header>Our site</header>{posts}<footer>Imprint</footer>")["text"]
    assert " ".join(text.replace(PROSE.strip(), "").split()) == "Ebb 3 May Flow 4 May Neap Yes 5 May"


@pytest.mark.parametrize("wrapper", ["<div hidden>", "<aside>", "<nav>", "<div class=with-sidebar>"])
def test_the_main_text_stays_whatever_is_around_it(fetch, wrapper):
    assert PROSE.strip() in fetch(f"<p>Hello</p>{wrapper}<p>{PROSE}</p>")["text"]


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (f"<p>{PROSE}</p><div id=prices></div><script src=app.js></script>", "JavaScript was not run"),
        (f"<link rel=next href=//a.test/2><p>{PROSE}</p>", "next page is http://a.test/2"),
        (f"<meta http-equiv=refresh content='60; url=//a.test/'><p>{PROSE}</p>", "on to http://a.test/"),
        (f"<noscript><meta http-equiv=refresh content='0;//a.test/'></noscript><p>{PROSE}", "on to http://a.test/"),
        (f"<p>{PROSE}</p><aside><img src=chart.png></aside>", "whole_page"),
        ("<p>Sales</p><canvas></canvas>", "get_screenshot"),
        (reply("<p>café crème".encode("latin-1")), "2 characters"),
        (reply("", content_type="text/plain"), "empty"),
    ],
)
def test_what_is_missing_is_said_in_a_search_too(fetch, answer, told):
    assert told in fetch(answer)["note"]
    assert told in fetch(answer, keyword="absent")["note"]


def test_frames_are_given_as_addresses(fetch, site):
    result = fetch("<frameset><frame name=menu src=menu.html><frame src=main.html></frameset>")
    assert result["text"] == f"[Frame: menu]({site.url('/menu.html')})\n[Frame]({site.url('/main.html')})"
    assert "frames" in result["note"]


@pytest.mark.parametrize(
    "answer",
    [
        '<meta http-equiv="refresh" content="0; url=/new">',
        "<META HTTP-EQUIV=Refresh CONTENT=\"5;URL='new'\"><p>This page has moved.</p>",
        f"<meta http-equiv=refresh content='0,/new'><p>{PROSE}</p>",
        reply("", refresh="0; url=/new"),
    ],
)
def test_a_page_that_forwards_is_followed(fetch, site, answer):
    new = site.serve("/new", "<meta http-equiv=refresh content='30'>Here")
    result = fetch(answer)
    assert (result["url"], result["text"]) == (new, "Here")


def test_forwarding_ends_and_meets_the_guard(configured, site):
    web = configured("web_fetch", allow_private=["open.test"])

    def forward(route, target):
        return site.serve(route, f"<meta http-equiv=refresh content='0; url={target}'>", host="open.test")

    forward("/b", "/a")
    assert "more than 10 times" in web("fetch", url=forward("/a", "/b"))["error"]
    for target in (site.url("/private"), "file:///no/such/file"):
        assert web("fetch", url=forward("/", target))["error_type"] == "denied"
    assert "/private" not in [visit.route for visit in site.visits]


def test_a_phrase_is_found_across_links_and_emphasis(fetch):
    page = "<p>See <a href=/c>the <b>red</b> crabs</a>, then 2 * 3.</p>"
    assert [fetch(page, keyword=phrase)["match_count"] for phrase in ("see the red crabs, then", "2 * 3")] == [1, 1]


def test_text_of_no_stated_type_is_not_taken_for_html(fetch):
    assert fetch(reply("if a <b:\n  go", content_type=None))["text"] == "if a <b:\n  go"


@pytest.mark.parametrize("kind", ["application/pdf", "application/octet-stream", "text/html"])
def test_a_pdf_is_read_whatever_its_stated_type(fetch, kind):
    result = fetch(reply(make_pdf(["Low water at six", None], title="Tides"), content_type=kind))
    assert (result["title"], result["text"]) == ("Tides", "[Page 1]\nLow water at six\n\n[Page 2]")
    assert "scanned" in result["note"]


def test_a_pdf_can_be_read_from_a_page_on(web, site):
    result = web("fetch", url=site.serve("/", reply(make_pdf(["one", "two"]))) + "#page=2")
    assert result["text"] == "[Page 2]\ntwo"
    assert "pages 2 to 2 of the PDF's 2" in result["note"]


def test_a_damaged_pdf_is_a_failure(fetch):
    assert "can't be read" in fetch(reply(make_pdf(["one"])[:200]))["error"]


def test_an_image_comes_as_media(web, fetch, site):
    assert fetch(reply(png(2, 2), content_type="application/octet-stream"))["image"] == Image(png(2, 2)).block()
    [result] = web("fetch_many", urls=[site.url()])["results"]
    assert "image" not in result
    assert "call fetch" in result["note"]
