"""What a model needs a yes for on a page, beyond opening an address: typing and scripts."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from cellhost import Call
from cellhost.toolkit.http import web_url

from .._consent import Consent, inner_urls
from .._given_urls import urls_in
from .document import with_scheme
from .options import Options

_KEYS_WITHOUT_TEXT = re.compile(
    r"(?:Shift\+)?Tab|Enter|Escape|Backspace|Delete|Home|End|Page(?:Up|Down)|Arrow[A-Za-z]+"
)
_OUTLINE_LINK = re.compile(r"^\s*- /url: \"?(.*?)\"?$", re.MULTILINE)
_SCRIPTS = "scripts"


class PageConsent(Consent):
    def __init__(self, call: Call, options: Options) -> None:
        super().__init__(call, "web_fetch", options.allowed_hosts)
        self._allow_scripts = options.allow_scripts

    def to_open(self, address: str, in_browser: bool = False) -> None:
        super().to_open(with_scheme(address), in_browser)

    def guards_typing(self, action: str, value: str) -> bool:
        return self._applies and (action == "input" or (action == "press" and not _KEYS_WITHOUT_TEXT.fullmatch(value)))

    def to_type(self, text: str, origins: list[str]) -> None:
        question = f"Let the model type this into a page of {', '.join(origins)}?\n{text}"
        self._require(question, [*map(web_url, origins), *inner_urls(text)])

    def to_run(self, script: str) -> None:
        """Whoever's page it runs in, a script can send to any site."""
        if self._applies and not self._allow_scripts and not self._given.has_mark(_SCRIPTS):
            question = f"Run this JavaScript in the browser? It can send what the model has read to any site.\n{script}"
            self._ask(question, "scripts", [_SCRIPTS], "The user can set `cells.web_fetch.allow_scripts: true`.")

    def learn_from(self, result: dict[str, Any]) -> None:
        """Remember the addresses in those fields of a result that the page wrote.

        A bare name doesn't count, since a page may echo any word that the model sent it.
        """
        if not self._applies:
            return
        previews = (match["preview"] for match in result.get("matches", ()))
        text = "\n".join([result.get("text", ""), result.get("note", ""), *previews])
        urls = [result["url"], *map(str, urls_in(text))]
        for link in _OUTLINE_LINK.findall(text):
            with suppress(ValueError):
                urls.append(urljoin(result["url"], link))
        self._given.add(urls)
