"""Picks texts out of an engine's page. Run these through a `Parser`, never in the host."""

from typing import Any


def select(page: bytes, xpath: str) -> list[str]:
    return [str(found) for found in _tree(page).xpath(xpath)]


def select_rows(page: bytes, xpath: str, fields: dict[str, str]) -> list[dict[str, str]]:
    """For each element at `xpath`, the text at each field's own path."""
    rows = _tree(page).xpath(xpath)
    return [{name: " ".join("".join(row.xpath(path)).split()) for name, path in fields.items()} for row in rows]


def _tree(page: bytes) -> Any:
    from lxml import html

    parser = html.HTMLParser(encoding="utf-8", remove_blank_text=True, remove_comments=True, remove_pis=True)
    return html.fromstring(page, parser=parser)
