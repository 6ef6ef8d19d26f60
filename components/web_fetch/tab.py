"""What the browser commands do to one conversation's page."""

import asyncio
import json
import os
import re
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from playwright import async_api as playwright

from cellhost import CallError, Image, shorten
from cellhost.toolkit.addresses import AddressRefused
from cellhost.toolkit.http import web_url
from cellhost.toolkit.paths import Root

from . import scripts
from .document import Document, label, with_scheme
from .options import Options
from .visible_text import USE_FETCH, visible_text

_MAX_WINDOWS = 5
_MAX_BLOCKED = 10
_MAX_SCRIPT_RESULT = 100_000
_MAX_SCREENSHOT_SIDE = 16_000
_MAX_NOTES = 10
_SCROLL_SECONDS = 2


class Tab:
    """A browser context, whose newest window is the page. So a link that opens a window is followed."""

    def __init__(self, context: playwright.BrowserContext, options: Options, failures: Mapping[str, CallError]) -> None:
        self._context = context
        self._options = options
        self._failures = failures
        self._blocked: set[str] = set()
        self._asked = ("", "")
        """The URL last opened, and where it led."""
        self._read_url = ""
        self._read_to = 0
        self._wait = 0.0
        self._events: list[str] = []
        """What has happened since the last result, and left no trace on the page."""

    @classmethod
    async def create(
        cls, context: playwright.BrowserContext, options: Options, failures: Mapping[str, CallError]
    ) -> Self:
        tab = cls(context, options, failures)
        # Both end before the command's own limit, which costs the conversation its page.
        context.set_default_timeout(options.timeout * 500)
        context.set_default_navigation_timeout(options.timeout * 900)
        context.on("requestfailed", tab._note_failure)
        context.on("page", tab._admit)
        context.on("dialog", tab._dismiss)
        await context.new_page()
        return tab

    @property
    def is_open(self) -> bool:
        return bool(self._context.pages)

    def begin(self, wait: float) -> None:
        """Start a command that gives the page `wait` seconds to react."""
        self._wait = wait

    async def close(self) -> None:
        await self._context.close()

    async def open(self, url: str, *, again: bool) -> None:
        if not again and self._page.url in (url, self._asked[1] if url == self._asked[0] else None):
            return
        target = str(web_url(with_scheme(url)))
        self._blocked.clear()
        self._read_to = 0
        page, hosts = self._page, []

        def note_host(request: playwright.Request) -> None:
            if request.is_navigation_request():
                hosts.append(urlsplit(request.url).hostname or "")

        page.on("request", note_host)
        try:
            response = await page.goto(target, wait_until="domcontentloaded")
        except playwright.Error as error:
            await self._context.new_page()  # Its error page, still loading, would interrupt the next navigation.
            await page.close()
            if "ERR_SOCKS" in error.message and hosts and (failure := self._failures.get(hosts[-1])):
                raise CallError(failure.error_type, str(failure)) from None
            if "Download is starting" in error.message:
                raise CallError(
                    "invalid_arguments", f"That URL is a file to download, not a page. {USE_FETCH}"
                ) from None
            raise
        finally:
            page.remove_listener("request", note_host)
        await self._settle()
        self._asked = (url, self._page.url)
        # A page that answers with an error status and then moves on is a gate that the browser has passed.
        if response and response.status >= 400 and response.url == self._page.url.partition("#")[0]:
            start = " ".join((await self._document()).text[:1000].split())[:200]
            raise CallError("exception", f"{urlsplit(response.url).hostname} answered HTTP {response.status}: {start}")

    async def text(self, page: int) -> dict[str, Any]:
        return self._show(await self._document(), page)

    async def scroll(self) -> dict[str, Any]:
        """The next unread text. At the end, scroll down in case the page loads more."""
        document = await self._document()
        if self._page.url != self._read_url:  # A click or a script has led elsewhere.
            self._read_to = 0
        if self._read_to >= len(document.text):
            await self._page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
            deadline = time.monotonic() + self._wait
            while self._read_to >= len(document.text) and time.monotonic() < deadline:
                await asyncio.sleep(0.1)
                document = await self._document()
        at_end = self._read_to >= len(document.text)
        return self._show(document, document.page_at(self._read_to)) | {"at_end": at_end}

    async def find(self, keyword: str | None) -> dict[str, Any]:
        result = (await self._document()).search(keyword)
        if result["found"] and keyword:
            # Bring it into view, for a screenshot. A locator runs apart from the page, which mustn't learn the keyword.
            first = self._page.get_by_text(keyword).filter(visible=True).first
            with suppress(playwright.TimeoutError):
                if await first.count():
                    await first.scroll_into_view_if_needed(timeout=_SCROLL_SECONDS * 1000)
        return self._with_events(result)

    async def tree(self, page: int) -> dict[str, Any]:
        outline = await self._loaded_page.aria_snapshot(mode="ai")
        document = Document(self._page.url, await self._page.title(), outline, self._options.page_chars)
        return self._with_events(document.page(page, f"call get_element_tree with page={page + 1}"))

    async def readers_of_typing(self, selector: str | None) -> list[str]:
        """The origins of the frame that would get typed text, and of the frames around it."""
        frame: playwright.Frame | None = self._loaded_page.main_frame
        if selector:
            element = await (await self._element(selector)).element_handle()
            frame = await element.content_frame() or await element.owner_frame()
        else:
            while frame and (focused := (await frame.evaluate_handle(scripts.FOCUSED_ELEMENT)).as_element()):
                if not (inner := await focused.content_frame()):
                    break
                frame = inner
        urls = [self._page.url]
        while frame:
            urls.append(frame.url)
            frame = frame.parent_frame
        parts = (urlsplit(url.removeprefix("blob:")) for url in urls)
        return sorted({f"{part.scheme}://{part.netloc.rpartition('@')[2]}" for part in parts if part.netloc})

    async def control(
        self, action: str, selector: str | None, value: str | None, x: int | None, y: int | None
    ) -> dict[str, Any]:
        page = self._page if action in ("back", "forward", "reload") else self._loaded_page
        match action:
            case "click" | "hover" if selector:
                await getattr(await self._element(selector), action)()
            case "click" | "hover" if x is not None and y is not None:
                await (page.mouse.click(x, y) if action == "click" else page.mouse.move(x, y))
            case "input" if selector and value is not None:
                await (await self._element(selector)).fill(value)
            case "select" if selector and value is not None:
                await (await self._element(selector)).select_option(value)
            case "press" if value:
                await ((await self._element(selector)).press(value) if selector else page.keyboard.press(value))
            case "scroll" if selector:
                await (await self._element(selector)).scroll_into_view_if_needed()
            case "scroll":
                await page.evaluate("([x, y]) => scrollBy(x ?? 0, y ?? (x === null ? innerHeight : 0))", [x, y])
            case "back":
                await self._go_back()
            case "forward":
                await page.go_forward(wait_until="commit")
            case "reload":
                await page.reload(wait_until="commit")
            case "wait":
                await (self._element(selector) if selector else asyncio.sleep(0))
            case _:
                needs = {"input": "`selector` and `value`", "select": "`selector` and `value`", "press": "`value`"}
                raise CallError(
                    "invalid_arguments", f"{action} needs {needs.get(action, '`selector`, or `x` and `y`')}."
                )
        return await self._outcome(action=action)

    async def run(self, script: str) -> dict[str, Any]:
        text = await self._loaded_page.evaluate(scripts.RUN_SCRIPT, [script, _MAX_SCRIPT_RESULT])
        if len(text) > _MAX_SCRIPT_RESULT:
            message = f"The script ran, but its result is over {_MAX_SCRIPT_RESULT:,} characters. Return less."
            raise CallError("too_large", message)
        return await self._outcome(result=json.loads(text))

    async def screenshot(self, workspace: Path, full_page: bool, selector: str | None) -> dict[str, Any]:
        if selector:
            image = await (await self._element(selector)).screenshot()
        else:
            most = playwright.FloatRect(x=0, y=0, width=_MAX_SCREENSHOT_SIDE, height=_MAX_SCREENSHOT_SIDE)
            image = await self._loaded_page.screenshot(full_page=full_page, clip=most)
            if _MAX_SCREENSHOT_SIDE in struct.unpack(">II", image[16:24]):
                self._note(
                    f"The picture ends at {_MAX_SCREENSHOT_SIDE:,} pixels. Scroll, and take another for the rest."
                )
        name = f"screenshots/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.png"
        await asyncio.to_thread(Root(workspace).write, name, image, overwrite=False)
        return await self._outcome(file_path=str(workspace / name), file_size=len(image), image=Image(image))

    @property
    def _page(self) -> playwright.Page:
        if not self.is_open:
            raise CallError("exception", "The page has closed. Call read with a `url`.")
        return self._context.pages[-1]

    @property
    def _loaded_page(self) -> playwright.Page:
        """The page, provided that it came from the web."""
        if not self._page.url.startswith(("http://", "https://", "blob:http")):
            raise self._not_showing("No web page is showing.")
        return self._page

    def _not_showing(self, problem: str) -> CallError:
        refused = f" These private hosts were refused: {', '.join(sorted(self._blocked))}." if self._blocked else ""
        cure = 'Call read with a `url`, or control with action="back".'
        return CallError("denied" if refused else "exception", f"{problem}{refused} {cure}")

    async def _document(self) -> Document:
        return await visible_text(self._loaded_page, self._options)

    def _show(self, document: Document, page: int) -> dict[str, Any]:
        result = document.page(page, 'call read with action="scroll"')
        self._read_url, self._read_to = self._page.url, document.end_of(page)
        return self._with_events(result | {"mode": "browser"})

    async def _element(self, selector: str) -> playwright.Locator:
        ref = re.fullmatch(r"\[?(?:ref=)?((?:f\d+)?e\d+)\]?", selector.strip())
        element = self._loaded_page.locator(f"aria-ref={ref[1]}" if ref else selector)
        try:
            await element.wait_for()
        except playwright.TimeoutError:
            message = f"Nothing visible matches {selector[:200]!r}. Call get_element_tree to see what is there."
            raise CallError("invalid_arguments", message) from None
        return element

    async def _go_back(self) -> None:
        if len(self._context.pages) > 1 and await self._page.evaluate("history.length") <= 1:
            await self._page.close()
        else:
            await self._page.go_back(wait_until="commit")

    async def _settle(self) -> None:
        if self._wait:
            try:
                await self._page.wait_for_load_state("networkidle", timeout=self._wait * 1000)
            except playwright.TimeoutError:
                self._note(f"The page was still loading after {self._wait:g} s. Call read again for what came later.")

    async def _outcome(self, **details: Any) -> dict[str, Any]:
        await asyncio.sleep(self._wait)
        with suppress(playwright.TimeoutError):  # The action is done, however slow the page that it led to.
            await self._page.wait_for_load_state("domcontentloaded", timeout=self._options.timeout * 250)
        if self._page.url.startswith("chrome-error:"):
            raise self._not_showing("That was done, but the page that it led to did not load.")
        return self._with_events({"success": True, **label(self._page.url, await self._page.title()), **details})

    def _with_events(self, result: dict[str, Any]) -> dict[str, Any]:
        if events := self._events:
            self._events = []
            result = result | {"note": " ".join([*events, result.get("note", "")]).rstrip()}
        return result | {"blocked_hosts": sorted(self._blocked)} if self._blocked else result

    def _note(self, event: str) -> None:
        if len(self._events) <= _MAX_NOTES:
            self._events.append(event if len(self._events) < _MAX_NOTES else "More such events are left out.")

    def _note_download(self, download: playwright.Download) -> None:
        self._note(f"A download of {shorten(download.url, 500)} was refused. {USE_FETCH}")

    async def _dismiss(self, dialog: playwright.Dialog) -> None:
        with suppress(playwright.Error):
            if dialog.type == "beforeunload":
                return await dialog.accept()
            self._note(f"A dialog ({dialog.type}) was dismissed: {shorten(dialog.message, 500)!r}.")
            await dialog.dismiss()

    def _note_failure(self, request: playwright.Request) -> None:
        host = urlsplit(request.url).hostname or ""
        if isinstance(self._failures.get(host), AddressRefused) and len(self._blocked) < _MAX_BLOCKED:
            self._blocked.add(host)

    async def _admit(self, page: playwright.Page) -> None:
        """Keep the windows few, and let go of one that has crashed."""
        page.on("crash", _close)
        page.on("download", self._note_download)
        if len(self._context.pages) > _MAX_WINDOWS:
            await _close(self._context.pages[0])


async def _close(page: playwright.Page) -> None:
    with suppress(playwright.Error):
        await page.close()
