"""Finds the title and the text of a page. Run `extract` through a `Parser`, never in the host."""

import math
import re
import sys
from typing import TYPE_CHECKING
from urllib.parse import urldefrag

from msgspec import Struct

from cellhost import CallError

if TYPE_CHECKING:
    from lxml.html import HtmlElement

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_VAGUE_TYPES = ("", "application/octet-stream", "application/pdf")
_BINARY_TYPES = ("audio/", "video/", "font/")
_HTML_START = re.compile(r"\s*<(?:[a-z]|!)", re.IGNORECASE)
_MAX_ELEMENTS = 50_000
"""Looking for boilerplate doubles the time that a page takes."""
_MAX_LINK_CHARACTERS = 20_000_000
_RECURSION_LIMIT = 20_000
"""lxml nests up to 2,048 elements, and each takes a few calls."""
_FORWARDING_SECONDS = 1
_FORWARDING_CHARACTERS = 500
_PAGE_END = re.compile(rb"</(?:body|html)\s*>", re.IGNORECASE)
_REFRESH = re.compile(r"\s*+(\d{0,9}+)[\d.]*+[;,\s]++(?:url\s*=)?(.+)", re.IGNORECASE)
_SCRIPTS = "//script[not(@type) or @type='' or @type='module' or contains(@type, 'script')]"


class Extract(Struct):
    title: str = ""
    text: str = ""
    notes: list[str] = []
    """What a person would see and the text lacks."""
    forwards_to: str = ""
    """Where a refresh leads, if the page is there only to send its reader on."""


def extract(body: bytes, url: str, whole_page: bool, content_type: str, refresh: str) -> Extract:
    """The last two are the response's headers."""
    from w3lib.encoding import html_to_unicode

    kind = content_type.partition(";")[0].strip().lower()
    _, text = html_to_unicode(content_type, body)
    if kind.startswith(_BINARY_TYPES) or (kind != "text/html" and "\0" in text[:1024]):
        what = f"{kind[:100] or 'no stated type'}, {len(body):,} bytes"
        raise CallError("invalid_arguments", f"It is not text, a PDF or an image ({what}).")
    if kind in _HTML_TYPES or (kind in _VAGUE_TYPES and _HTML_START.match(text)):
        found = _from_html(text.encode(errors="replace"), url, whole_page, refresh)
    else:
        found = Extract(text=text, notes=[] if text else ["The reply is empty."])
    if lost := found.text.count("\ufffd"):
        found.notes.append(f"{lost:,} characters show as \ufffd, since they are not in the page's charset.")
    return found


def _from_html(markup: bytes, url: str, whole_page: bool, refresh: str) -> Extract:
    from lxml import etree, html

    from .boilerplate import drop_boilerplate
    from .markdown import Writer, absolute

    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    # Without huge_tree, all that follows a few hundred unclosed tags would be dropped.
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    parser.set_element_class_lookup(etree.ElementDefaultClassLookup(html.HtmlElement))  # The default is slow.
    # A browser shows what follows a stray end tag, and lxml would drop it.
    tree = etree.fromstring(_PAGE_END.sub(b"", markup) or b" ", parser)
    tree = html.Element("html") if tree is None else tree
    found = Extract(str(tree.xpath("string(//title[not(ancestor::svg)])")))
    if any(error.type == etree.ErrorTypes.ERR_RESOURCE_LIMIT for error in parser.error_log):
        found.notes.append("The page is nested too deeply, so the end of its text is missing.")
    base = absolute(url, str(tree.xpath("string(//base/@href)"))) or url
    seconds, target = _refresh(tree, refresh)
    target = target and absolute(base, target)
    sequel = str(tree.xpath("string(//link[@rel='next']/@href)"))
    has_scripts = bool(tree.xpath(_SCRIPTS))

    if len(base) * tree.xpath("count(//a | //img)") > _MAX_LINK_CHARACTERS:
        found.notes.append("Links are as the page wrote them, since its own address is too long to repeat.")
        base = ""
    if not whole_page and tree.xpath("count(//*)") > _MAX_ELEMENTS:
        found.notes.append("The page is very large, so this is all its text, menus too.")
        whole_page = True
    left_out = 0 if whole_page else drop_boilerplate(tree)
    writer = Writer(base)
    found.text = writer.text_of(tree)

    if target and urldefrag(target).url != urldefrag(url).url:
        if seconds <= _FORWARDING_SECONDS or len(found.text) < _FORWARDING_CHARACTERS:
            found.forwards_to = target
        else:
            found.notes.append(f"The page then sends its reader on to {target} .")
    if sequel := sequel and absolute(base, sequel):
        found.notes.append(f"The site's next page is {sequel} .")
    if left_out:
        found.notes.append(f"Menus, sidebars and hidden parts ({left_out:,} characters) come with whole_page=true.")
    found.notes += writer.notes
    if not found.text:
        found.notes.append("The page has no text. If it needs JavaScript, try `read`.")
    elif has_scripts:
        found.notes.append("The page's JavaScript was not run. If something is missing, try `read`.")
    return found


def _refresh(tree: "HtmlElement", header: str) -> tuple[float, str]:
    """The delay and the target. A refresh that is only for browsers without scripts has no set time."""
    metas = [meta for meta in tree.iter("meta") if meta.get("http-equiv", "").lower() == "refresh"]
    given = [(header, False), *((meta.get("content", ""), bool(meta.xpath("ancestor::noscript"))) for meta in metas)]
    for content, is_fallback in given:
        if match := _REFRESH.match(content):
            return math.inf if is_fallback else int(match[1] or 0), match[2].strip().strip("'\"")
    return math.inf, ""
