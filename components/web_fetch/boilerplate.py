"""Takes a page's boilerplate out: its menus, banners, sidebars, footers and hidden parts.

It removes what it knows to be boilerplate, and doesn't pick one article, so that a wrong guess costs length, not text.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from lxml.html import HtmlElement

from .markdown import BLOCKS, UNSEEN

_PROSE_BYTES = 80
_ARTICLE_BYTES = 500
_CORE_SHARE = 0.75
_TAGS = {"nav", "aside", "footer", "header", "menu"}
_CONTENT = {"section", "blockquote", "figure"}
_CONTAINERS = {"div", "section", "ul", "ol", "dl", "table", "form"}
_BYLINES = (".//header", ".//footer")
_ROLES = {"navigation", "complementary", "contentinfo", "banner", "search", "menu", "menubar"}
_NAMES = re.compile(
    r"(?<![a-z])(?:nav|navbar|navigation|menu|sidebar|footer|masthead|breadcrumbs?|cookies?|consent|share|sharing|social"
    r"|related|promo|newsletter|ads?|advert|advertisement|modal|popup|toolbar)(?![a-z])",
    re.IGNORECASE,
)
_FRAME_NAMES = re.compile(r"(?<![a-z])(?:sidebar|footer|cookies?|consent|newsletter|promo)(?![a-z])", re.IGNORECASE)
"""The names that mean boilerplate even if it has sentences."""
_WIDGET_NAMES = re.compile(
    r"(?<![a-z])(?:share|sharing|sharedaddy|social|ads?|advert|advertisement|sponsored|taboola|outbrain)(?![a-z])",
    re.IGNORECASE,
)
"""The names that mean boilerplate even within an article."""
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)


@dataclass(slots=True)
class _Size:
    """Bytes of UTF-8, by which a sentence is about as long in any script."""

    text: int = 0
    linked: int = 0
    links: int = 0
    prose: int = 0
    """The unlinked text of the blocks that have a sentence or more of it."""
    loose: int = 0
    """The unlinked text that no block has claimed yet."""
    has_content: bool = False
    """Whether it holds the title, an article, a table of data or code."""

    @property
    def is_links(self) -> bool:
        return self.links > 2 and self.linked > self.text * 2 / 3


class _Place(NamedTuple):
    among_menus: bool
    """Whether a list of links here is a menu. Elsewhere it may be what the reader came for."""
    beside_article: bool
    in_core: bool
    in_content: bool


def drop_boilerplate(tree: HtmlElement) -> int:
    """Remove it from the tree, and say how many characters of text went."""
    sizes: dict[HtmlElement, _Size] = {}
    whole = _measure(tree, sizes)
    core = _core(tree, sizes)
    path = {core, *core.iterancestors()}
    steps = path if sizes[core].prose > _ARTICLE_BYTES else ()
    above = {item for step in steps for item in step.itersiblings(preceding=True)}
    below = {item for step in steps for item in step.itersiblings()}
    # What follows the prose may belong to it, as downloads do, unless the page marks where its article ends.
    among_menus = above | below if _is_article(core) else above
    boilerplate: list[HtmlElement] = []

    def collect(parent: HtmlElement, place: _Place) -> None:
        for element in parent:
            if not (size := sizes.get(element)):
                continue
            is_beside = element in above or element in below
            here = place._replace(among_menus=element in among_menus, beside_article=True) if is_beside else place
            is_most = element in path or size.text > whole.text * _CORE_SHARE
            if not is_most and (_is_hidden(element) or _is_boilerplate(element, size, here)):
                boilerplate.append(element)
            elif len(element):
                is_content = element.tag in _CONTENT or _is_article(element) or _is_post(element)
                in_content = here.in_content or is_content or (element is core and core.tag != "body")
                collect(element, here._replace(in_core=here.in_core or element is core, in_content=in_content))

    collect(tree, _Place(among_menus=False, beside_article=False, in_core=False, in_content=False))
    dropped = 0
    for element in boilerplate:
        dropped += len(" ".join(_seen_text(element, sizes).split()))
        dropped += 0 if _is_hidden(element) else sum(map(len, element.xpath(".//img/@src | .//iframe/@src")))
        element.clear(keep_tail=True)
        element.tag = "div" if element.tag in BLOCKS else "span"
    return dropped


def _measure(element: HtmlElement, sizes: dict[HtmlElement, _Size]) -> _Size:
    size = sizes[element] = _Size(has_content=element.tag in ("h1", "th", "pre") or _is_article(element))
    size.text = size.loose = sum(_length(text) for text in (element.text, *(child.tail for child in element)))
    for child in element:
        if child.tag not in UNSEEN:
            inner = _measure(child, sizes)
            size.text += inner.text
            size.linked += inner.linked
            size.links += inner.links
            size.prose += inner.prose
            size.loose += inner.loose
            size.has_content |= inner.has_content
    if element.tag == "a" and element.get("href"):
        size.linked, size.links, size.prose, size.loose = size.text, 1, 0, 0
    elif element.tag in BLOCKS:
        size.prose += size.loose if size.loose >= _PROSE_BYTES else 0
        size.loose = 0
    return size


def _core(tree: HtmlElement, sizes: dict[HtmlElement, _Size]) -> HtmlElement:
    """The innermost element with most of the prose, or the article around that."""
    core, least = tree, sizes[tree].prose * _CORE_SHARE
    while inner := [child for child in core if child in sizes and sizes[child].prose > least and child.tag != "p"]:
        core = inner[0]
    return next((element for element in (core, *core.iterancestors()) if _is_article(element)), core)


def _is_boilerplate(element: HtmlElement, size: _Size, place: _Place) -> bool:
    role = element.get("role")
    if element.tag == "nav" or role == "navigation":
        return True
    if (element.tag in _TAGS or role in _ROLES) and not place.in_content:  # There they are bylines and notes.
        return not (size.has_content and element.tag == "header")
    if size.has_content or element.tag not in _CONTAINERS:
        return False
    names = f"{element.get('id', '')} {element.get('class', '')}"
    if size.prose:
        return place.beside_article and bool(_FRAME_NAMES.search(names))
    if place.in_core:
        return size.linked > size.text / 2 and bool(_WIDGET_NAMES.search(names))
    return (place.among_menus and size.is_links) or bool(_NAMES.search(names))


def _is_post(element: HtmlElement) -> bool:
    """One of a series, as in a forum, whose header and footer say who wrote it and when."""
    name = element.get("class", "").split()[:1]
    neighbours = (other for other in (element.getprevious(), element.getnext()) if other is not None)
    return any(
        (other.tag, other.get("class", "").split()[:1]) == (element.tag, name)
        and any(element.find(tag) is not None and other.find(tag) is not None for tag in _BYLINES)
        for other in neighbours
    )


def _is_article(element: HtmlElement) -> bool:
    return element.tag in ("article", "main") or element.get("role") in ("article", "main")


def _is_hidden(element: HtmlElement) -> bool:
    """A tab's panel is a click away, and a formula is often hidden behind its picture."""
    if element.get("role") == "tabpanel" or element.get("hidden") == "until-found" or element.find("math") is not None:
        return False
    if element.tag == "noscript":  # In a page that a browser saved, it holds its markup as text.
        return not len(element) and (element.text or "").lstrip().startswith("<")
    is_closed = element.tag == "dialog" and element.get("open") is None
    return is_closed or element.get("hidden") is not None or bool(_HIDING_STYLE.search(element.get("style", "")))


def _seen_text(element: HtmlElement, sizes: dict[HtmlElement, _Size]) -> str:
    seen = (inner for inner in element.iter() if inner in sizes)
    return " ".join(text or "" for inner in seen for text in (inner.text, *(child.tail for child in inner)))


def _length(text: str | None) -> int:
    return len(" ".join(text.split()).encode()) if text else 0
