"""What every engine takes and gives."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from cellhost import Call, CallError
from cellhost.toolkit.config import BaseUrl


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    """What `cells.web_search` in settings.yaml can hold."""

    searxng_url: BaseUrl | None = None
    tavily_api_key: str = ""
    tavily_url: BaseUrl = "https://api.tavily.com"
    engines: list[str] = []
    region: Annotated[str, Meta(pattern="^[a-z]{2}-[a-z]{2,3}$")] = "us-en"
    timeout: Annotated[int, Meta(gt=0, le=3600)] = 10


class Query(NamedTuple):
    keywords: str
    max_results: int
    time_range: str | None


class Hit(NamedTuple):
    url: str
    title: str
    snippet: str


class Findings(NamedTuple):
    hits: list[Hit]
    gap: str = ""
    """Why there may be more than these, in a sentence."""


class Blocked(CallError):
    """The engine refused to search, which says nothing of whether there are results."""

    def __init__(self, message: str) -> None:
        super().__init__("exception", message)


Engine = Callable[[Query, Options, Call], Findings]
"""Gives no hits only if it searched and found none. Otherwise it raises `Blocked` or another `CallError`."""
