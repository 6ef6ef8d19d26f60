"""One Chromium, running only while some conversation has a page open in it."""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from playwright import async_api as playwright

from cellhost import CallError

from .options import Options
from .proxy import GuardProxy
from .tab import Tab

MAX_SESSIONS = 8

_DRIVER_SECONDS = 3
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_NOWHERE = "https://nowhere.invalid:1/"  # Chromium refuses this port before it looks up the name.
_QUIET_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # These three services call Google despite the flags above. Autofill would describe each form that is seen.
    f"--autofill-server-url={_NOWHERE}",
    f"--component-updater=url-source={_NOWHERE}",
    f"--gaia-url={_NOWHERE}",
)
_NO_PAGE = "No page is open in the browser for this conversation; an unused one is closed. Call read with a `url`."


@dataclass
class _Session:
    tab: Tab
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0
    expiry: asyncio.Task[None] | None = None


class Browser:
    """Gives each conversation a tab with cookies and storage of its own. Use it from one event loop."""

    def __init__(self, options: Options, search_path: str) -> None:
        self._options = options
        self._search_path = search_path
        self._changing = asyncio.Lock()
        self._running = AsyncExitStack()
        self._chromium: playwright.Browser | None = None
        self._failures: Mapping[str, CallError] = {}
        self._sessions: dict[Hashable, _Session] = {}
        """The least recently used comes first."""

    @asynccontextmanager
    async def tab(self, conversation: Hashable, wait: float, *, create: bool) -> AsyncIterator[Tab]:
        """The conversation's tab, for one command that may take the time limit plus its own `wait`."""
        # Shielded, since a start that is cut short would leave processes behind.
        session = await asyncio.shield(self._session(conversation, create))
        session.users += 1
        try:
            async with session.lock, asyncio.timeout(self._options.timeout + wait):
                session.tab.begin(wait)
                yield session.tab
        except playwright.Error as error:
            timed_out = isinstance(error, playwright.TimeoutError)
            raise CallError("timeout" if timed_out else "exception", f"In the browser: {_summary(error)}") from None
        except TimeoutError:  # A script may be spinning, and only closing the page stops it.
            await self.close(conversation)
            message = f"The page did not answer within {self._options.timeout:g} s, and was closed."
            raise CallError("timeout", message) from None
        finally:
            session.users -= 1
            if self._sessions.get(conversation) is session:
                self._renew(conversation, session)

    async def close(self, conversation: Hashable) -> None:
        async with self._changing:
            await self._drop(conversation)
            if not self._sessions:
                await self._quit()

    async def stop(self) -> None:
        async with self._changing:
            await self._quit()

    async def _session(self, conversation: Hashable, create: bool) -> _Session:
        async with self._changing:
            if self._chromium and not self._chromium.is_connected():
                await self._quit()
            if conversation in self._sessions and not self._sessions[conversation].tab.is_open:
                await self._drop(conversation)
            if conversation not in self._sessions:
                if not create:
                    if not self._sessions:
                        await self._quit()
                    raise CallError("invalid_arguments", _NO_PAGE)
                self._renew(conversation, await self._new_session())
            return self._sessions[conversation]

    async def _new_session(self) -> _Session:
        if len(self._sessions) >= MAX_SESSIONS:
            idle = [key for key, session in self._sessions.items() if not session.users]
            if not idle:
                raise CallError("exception", f"The browser is busy with {MAX_SESSIONS} conversations. Try again soon.")
            await self._drop(idle[0])
        try:
            self._chromium = self._chromium or await self._launch()
            context = await self._chromium.new_context(accept_downloads=False)
            return _Session(await Tab.create(context, self._options, self._failures))
        except playwright.Error as error:
            if not self._sessions:
                await self._quit()
            raise CallError("exception", _failed_start(error)) from None

    async def _launch(self) -> playwright.Browser:
        program = _find_program(self._options.browser_path, self._search_path)
        flags = list(_QUIET_FLAGS)
        if not (guard := self._options.guard()).allows_all:
            proxy = GuardProxy(guard)
            flags += await proxy.start()
            self._running.push_async_callback(proxy.stop)
            self._failures = proxy.failures
        driver = await playwright.async_playwright().start()
        self._running.push_async_callback(_stop_driver, driver)
        chromium = await driver.chromium.launch(
            executable_path=program,
            args=flags,
            env={**os.environ, "PATH": self._search_path},  # It is often a script that runs other programs.
            chromium_sandbox=os.geteuid() != 0,  # It can't run as root. Playwright would turn it off for everyone.
            handle_sigint=False,  # Ctrl-C in a chat cancels one turn, and the pages stay.
        )
        return await self._running.enter_async_context(chromium)

    def _renew(self, conversation: Hashable, session: _Session) -> None:
        self._forget(conversation)
        self._sessions[conversation] = session
        session.expiry = asyncio.create_task(self._expire(conversation, session))

    async def _expire(self, conversation: Hashable, session: _Session) -> None:
        await asyncio.sleep(self._options.browser_idle_timeout)
        if not session.users:
            session.expiry = None  # Closing must not cancel this very task.
            await self.close(conversation)

    def _forget(self, conversation: Hashable) -> _Session | None:
        if (session := self._sessions.pop(conversation, None)) and session.expiry:
            session.expiry.cancel()
        return session

    async def _drop(self, conversation: Hashable) -> None:
        if session := self._forget(conversation):
            with suppress(playwright.Error):
                await session.tab.close()

    async def _quit(self) -> None:
        for conversation in list(self._sessions):
            self._forget(conversation)
        self._chromium = None
        await self._running.aclose()


async def _stop_driver(driver: playwright.Playwright) -> None:
    """It ends when its input does, and a fork of the host may hold that open for as long as it lives."""
    with suppress(TimeoutError):
        await asyncio.wait_for(driver.stop(), _DRIVER_SECONDS)


def _find_program(setting: str, search_path: str) -> str:
    for name in [os.path.expanduser(setting)] if setting else _PROGRAMS:
        if path := shutil.which(name, path=search_path):
            return path
    problem = f"{setting} is not a program" if setting else "Chromium is not on PATH"
    cure = "Install it (apt install chromium), or give its path as `cells.web_fetch.browser_path` in settings.yaml."
    raise CallError("exception", f"{problem}. {cure}")


def _failed_start(error: playwright.Error) -> str:
    if re.search("sandboxing failed|No usable sandbox", error.message):
        return "Chromium can't start its own sandbox here. Allow user namespaces, or install chromium-sandbox."
    return f"Chromium did not start: {_summary(error)}"


def _summary(error: playwright.Error) -> str:
    """Playwright's message, without the name of its method or its log."""
    return re.sub(r"^\w+\.\w+: ", "", re.split(r"\n+(?:Call log|Browser logs|\s+at )", error.message)[0])[:1000]
