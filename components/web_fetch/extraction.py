"""Finds the title and the text of an HTML page."""

import warnings
from contextlib import suppress
from typing import NamedTuple

from lxml import etree, html
from lxml.html.defs import block_tags

with warnings.catch_warnings(action="ignore"):  # Its own downloader, which goes unused, warns of missing extras.
    import trafilatura

MAX_ELEMENTS = 30_000
"""Finding the main text costs about 1 kB an element, and holds up the host's other threads."""

_UNSEEN = ("script", "style", "template", "svg", "title")
_BLOCKS = block_tags - {"td", "th", "del", "ins"} | {"br", "article", "section", "main", "nav", "option"}


class Extract(NamedTuple):
    title: str
    text: str
    note: str = ""


def extract(markup: str, url: str, whole_page: bool) -> Extract:
    # Without huge_tree, all that follows a few hundred unclosed tags would be dropped.
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    tree = etree.fromstring(markup.encode(), parser) if markup else None
    if tree is None:
        return Extract("", "")
    title = tree.findtext(".//title") or ""
    if any(error.type == etree.ErrorTypes.ERR_RESOURCE_LIMIT for error in parser.error_log):
        return Extract(title, _all_text(tree), "The page is nested too deeply, so the end of its text is missing.")
    if whole_page:
        return Extract(title, _all_text(tree))
    if tree.xpath("count(//*)") > MAX_ELEMENTS:
        return Extract(title, _all_text(tree), "The page is very large, so this is all its text, without formatting.")
    return Extract(title, _main_text(tree, url) or _all_text(tree))


def _main_text(tree: html.HtmlElement, url: str) -> str | None:
    with suppress(RecursionError):
        return trafilatura.extract(
            tree, url=url, output_format="markdown", include_links=True, favor_recall=True, fast=True
        )
    return None


def _all_text(tree: html.HtmlElement) -> str:
    etree.strip_elements(tree, *_UNSEEN, with_tail=False)
    parts = []
    for event, element in etree.iterwalk(tree, events=("start", "end")):
        gap = "\n" if element.tag in _BLOCKS else " " if element.tag in ("td", "th") else ""
        if part := gap + ((element.text if event == "start" else element.tail) or ""):
            parts.append(part)
    lines = (" ".join(line.split()) for line in "".join(parts).splitlines())
    return "\n".join(filter(None, lines))
