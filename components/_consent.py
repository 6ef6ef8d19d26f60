"""Asks the user before a model in the agent loop sends text of its own to a site that the user never chose.

A page can tell a model to put what it has read into an address, a field or a script.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote

from httpx2 import URL

from cellhost import Approval, Call, CallError, printable
from cellhost.toolkit.http import web_url

from ._given_urls import GivenUrls, urls_in

_INNER_HOST = re.compile(r"(?:https?:[/\\]*|[=\s(][/\\]{2}|^[/\\]{2})([^\s/\\?#&\"'<>)]+)", re.IGNORECASE)
_HOST = re.compile(r"[\w.:-]+")
_UNQUOTINGS = 3


class Consent:
    """For one call. Outside a loop, the caller is a program or a person, and nothing is asked."""

    def __init__(self, call: Call, cell: str, allowed_hosts: bool | Sequence[str]) -> None:
        self._call = call
        self._listed = () if isinstance(allowed_hosts, bool) else allowed_hosts
        self._setting = f"cells.{cell}.allowed_hosts"
        self._applies = call.parent is not None and allowed_hosts is not True

    def to_open(self, address: str, in_browser: bool = False) -> None:
        """Ask before the name is even looked up, since a name can carry text too."""
        if not self._applies:
            return
        url = web_url(address)
        # A fragment isn't sent, but a page's scripts can read it.
        if (url if in_browser else url.copy_with(fragment=None)) not in self._given:
            question = f"Open this address, which the model wrote itself? It may hold what the model has read.\n{url}"
            self._require(question, [url, *inner_urls(f"{url.raw_path.decode()} {url.fragment}")])

    def _require(self, question: str, readers: list[URL]) -> None:
        if hosts := list(dict.fromkeys(url.netloc.decode() for url in readers if not self._is_chosen(url))):
            names = " and ".join(hosts)
            urls = " and ".join(f"https://{host}" for host in hosts)
            remedy = f"The user can write {urls} in a message, or list {names} under `{self._setting}`."
            self._ask(question, names, [_host_mark(host) for host in hosts], remedy)

    def _ask(self, question: str, what: str, marks: list[str], remedy: str) -> None:
        question = f'{printable(question)}\n"Always" allows {printable(what)} for the rest of this conversation.'
        approval = Approval(kind="address", question=question, remedy=remedy, can_remember=True)
        if self._call.require_approval(approval) == "always":
            self._given.add_marks(marks)

    def _is_chosen(self, url: URL) -> bool:
        return (
            any(_covers(named, url) for named in self._named)
            or any(_is_listed(entry.strip(), url, self._setting) for entry in self._listed)
            or self._given.has_mark(_host_mark(url.netloc.decode()))
        )

    @cached_property
    def _named(self) -> list[URL]:
        return list(urls_in(self._call.parent.user_text(), bare=True)) if self._call.parent else []

    @cached_property
    def _given(self) -> GivenUrls:
        return GivenUrls(self._call)


def inner_urls(text: str) -> Iterator[URL]:
    """A site that the user chose may redirect to an address within its own, fetch it, or show it back as a link."""
    for _ in range(_UNQUOTINGS):
        text = unquote(text)
    for host in _INNER_HOST.findall(text):
        with suppress(CallError):
            yield web_url(f"https://{host}")


def _covers(chosen: URL, url: URL) -> bool:
    """A host that was given without a port stands for all of its ports."""
    return _host(chosen) == _host(url) and chosen.port in (None, url.port or (443 if url.scheme == "https" else 80))


def _is_listed(entry: str, url: URL, setting: str) -> bool:
    listed = None
    with suppress(CallError):
        listed = web_url(entry if "://" in entry else f"https://{entry.removeprefix('*.')}")
    if not listed or not _HOST.fullmatch(_host(listed)):
        problem = f"`{setting}` has {entry!r}, which is no host."
        raise CallError("exception", f"{problem} Write example.com, *.example.com or localhost:8000.")
    if not entry.startswith("*."):
        return _covers(listed, url)
    is_beneath = _HOST.fullmatch(_host(url)) and _host(url).endswith(f".{_host(listed)}")
    return bool(is_beneath) and _covers(listed.copy_with(host=url.host), url)


def _host(url: URL) -> str:
    return url.raw_host.decode().removesuffix(".")


def _host_mark(host: str) -> str:
    return f"host {host}"
