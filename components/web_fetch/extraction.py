"""Finds the title and the text of an HTML page."""

import re
import warnings
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urljoin

from lxml import etree, html
from lxml.html.defs import block_tags

with warnings.catch_warnings(action="ignore"):  # Its own downloader, which goes unused, warns of missing extras.
    import trafilatura

MAX_ELEMENTS = 30_000
"""Finding the main text costs about 1 kB an element, and holds up the host's other threads."""

_PROSE_BYTES = 120
_MAX_LINK_CHARACTERS = 20_000_000
_PAGE_END = re.compile(r"</(?:body|html)\s*>", re.IGNORECASE)
_MARKS = {f"h{level}": "#" * level + " " for level in range(1, 7)} | {"li": "- "}
_UNSEEN = ("script", "style", "template", "svg", "title")
_BLOCKS = block_tags - {"td", "th", "del", "ins"} | {"html", "br", "article", "section", "main", "nav", "option"}


class Extract(NamedTuple):
    title: str
    text: str
    note: str = ""


def extract(markup: str, url: str, whole_page: bool) -> Extract:
    # Without huge_tree, all that follows a few hundred unclosed tags would be dropped.
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    markup = _PAGE_END.sub("", markup)  # A browser shows what follows a stray one, and lxml would drop it.
    tree = etree.fromstring(markup.encode(), parser) if markup else None
    if tree is None:
        return Extract("", "")
    title, url = str(tree.xpath("string(//title[not(ancestor::svg)])")), _base_of_links(tree, url)
    for line_break in tree.iterfind(".//pre//br"):
        line_break.tag, line_break.text = "span", "\n"
    if any(error.type == etree.ErrorTypes.ERR_RESOURCE_LIMIT for error in parser.error_log):
        return Extract(title, _all_text(tree, url), "The page is nested too deeply, so the end of its text is missing.")
    if whole_page:
        return Extract(title, _all_text(tree, url))
    if tree.xpath("count(//*)") > MAX_ELEMENTS:
        return Extract(title, _all_text(tree, url), "The page is very large, so this is all its text, menus too.")
    main, whole = _main_text(tree, url), _all_text(tree, url)
    # Finding no main part, as in a plain manual, trafilatura keeps nearly all but drops the headings.
    lost_outline = "\n##" in whole and "\n##" not in f"\n{main}" and len(main) > len(whole) * 2 / 3
    return Extract(title, main if main and not lost_outline else whole)


def _base_of_links(tree: html.HtmlElement, url: str) -> str:
    """Empty, so that links stay as written, if repeating it in each would swell the text out of all measure."""
    with suppress(ValueError):
        url = urljoin(url, str(tree.xpath("string(//base/@href)")).strip())
    return url if len(url) * tree.xpath("count(//a)") <= _MAX_LINK_CHARACTERS else ""


def _main_text(tree: html.HtmlElement, url: str) -> str:
    """Empty for a page with no prose, such as an index, whose links trafilatura would strip."""
    with suppress(RecursionError):
        text = trafilatura.extract(
            tree, url=url, output_format="markdown", include_links=True, favor_recall=True, fast=True
        )
        if text and any(len(line.encode()) >= _PROSE_BYTES for line in text.splitlines()):
            return text
    return ""


def _all_text(tree: html.HtmlElement, url: str) -> str:
    """One quick pass that keeps lines, headings, list items, links and the layout of code."""
    etree.strip_elements(tree, *_UNSEEN, with_tail=False)
    lines: list[str] = []
    words: list[str] = []
    mark = ""
    walk = etree.iterwalk(tree, events=("start", "end"))
    for event, element in walk:
        if element.tag in _BLOCKS:
            if line := " ".join("".join(words).split()):
                lines.append(mark + line)
            mark = _MARKS.get(element.tag, "" if line else mark) if event == "start" else ""
            words.clear()
        if event == "end":
            words += [" " if element.tag in ("td", "th") else "", element.tail or ""]
        elif element.tag == "pre":
            lines.append(f"```\n{element.text_content().rstrip()}\n```")
            walk.skip_subtree()
        elif element.tag == "a" and (link := _link(element, url)):
            words.append(link)
            walk.skip_subtree()
        else:
            words.append(element.text or "")
    return "\n".join(lines)


def _link(anchor: html.HtmlElement, base: str) -> str:
    target, label = anchor.get("href", "").strip(), " ".join(anchor.itertext()).strip()
    with suppress(ValueError):
        if label and target and not target.startswith(("#", "javascript:", "data:")):
            return f"[{label}]({urljoin(base, target)})"
    return ""
