"""`Host`: loads a home's cells, keeps them current, and calls them."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from cellhost.calls import inference
from cellhost.calls.arguments import Arguments
from cellhost.calls.background import Background
from cellhost.calls.dispatcher import Dispatcher
from cellhost.cell import running
from cellhost.discovery.builtin import BuiltinDiscovery
from cellhost.discovery.distributions import PLUGINS, Installed, installed
from cellhost.discovery.folder import FolderDiscovery
from cellhost.discovery.packages import PackageDiscovery
from cellhost.errors import CellhostError, Result
from cellhost.mcp.discovery import McpDiscovery
from cellhost.models.plugins import OpenAIPlugin
from cellhost.plugins import PluginInfo, Plugins
from cellhost.pool.supervisor import Supervisor
from cellhost.records.calls import Answer, Approval, Approver, Call, Cancellation
from cellhost.records.models import ModelExchange
from cellhost.records.policies import Grant
from cellhost.records.results import Progress
from cellhost.records.sources import CellInfo, LoadError, RegistryChange, Source
from cellhost.registry.bookkeeping import Bookkeeper
from cellhost.registry.registry import Registry
from cellhost.registry.snapshot import Snapshot
from cellhost.registry.unmatched_names import unmatched_names
from cellhost.sandbox import command
from cellhost.sandbox.base import Sandbox
from cellhost.sandbox.fallback import offer_process_backend
from cellhost.sandbox.forked import ForkServer
from cellhost.schema import commands, tool
from cellhost.settings import grants
from cellhost.settings.live import LiveSettings
from cellhost.settings.model import ModelSettings, Settings
from cellhost.system.cache import Cache
from cellhost.system.environment import Environment, cellhost_stamp, python_path

if TYPE_CHECKING:
    from cellhost.agent import AgentLoop
    from cellhost.models import Model
    from cellhost.registry.watcher import Watcher

_MAX_THREADS = 1024
_BATCH_SECONDS = 0.2
"""How long the watcher waits for the loads of one save, so that they make one version."""

logging.getLogger("cellhost").addHandler(logging.NullHandler())


class CallOptions(TypedDict, total=False):
    """The keywords of `Host.call` and `Host.acall`. `Call` explains each."""

    session_id: str | None
    platform_context: Mapping[str, Any] | None
    allowed_tools: Iterable[str] | None
    on_progress: Callable[[Progress], object] | None
    approve: Approver | None
    cancellation: Cancellation | None
    parent: "AgentLoop | None"


class Host:
    """The tools of one home. It is thread-safe, and any number can live in one process.

    Args:
        home: The folder with settings.yaml and components/. A home that is named is trusted. By default
            it is the current folder, whose settings widen no rights until a person has agreed.
        plugins: Objects or modules with hook implementations. They come before installed plugins.
        watch: Whether to follow changes on disk. Without it, call `reload`.
        approve: Asks a person, for what only a person may allow.
        cache: Whether descriptions from earlier runs may stand in for loading each cell at the start.
        on_loading: Told how many of how many sources have been described, while the host starts.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        plugins: Iterable[object] = (),
        watch: bool = True,
        approve: Approver | None = None,
        cache: bool = True,
        on_loading: Callable[[int, int], object] | None = None,
    ) -> None:
        self.home = Path(home or ".").expanduser().resolve()
        if self.home.exists() and not self.home.is_dir():
            raise CellhostError(f"The home must be a folder, and {self.home} is a file.")
        self.python_path = python_path()
        """Where cells find packages. A library that borrows `sys.path` mustn't restart them or widen their reads."""
        self._approve = approve
        self._settings = LiveSettings(self.home, home is not None, approve or (lambda approval: None))
        self._cache = Cache(self.settings.state_dir / "cache" / "descriptions", cellhost_stamp(), read=cache)
        self._plugins = self._load_plugins(plugins)
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "cellhost")
        self._supervisor = Supervisor(self._threads)
        self._registry = Registry(self, self._settings, self._plugins, self._supervisor, self._cache)
        self._dispatcher = Dispatcher(self._registry, self._settings, self._plugins, self._threads)
        self._bookkeeper = Bookkeeper(self._registry, self._settings, self._cache)
        self.subscribe(self._bookkeeper.schedule)
        self._background = Background(self)
        self._watcher: Watcher | None = None
        try:
            self._start(watch, on_loading)
        except BaseException:
            self.close()
            raise

    @property
    def version(self) -> int:
        """Rises by one with each change to the tools or the errors."""
        return self._registry.snapshot.version

    @property
    def settings(self) -> Settings:
        """The last good settings."""
        return self._settings.current

    @property
    def snapshot(self) -> Snapshot:
        """The registry as it stands, for cellhost's own front ends. It is not part of the public API."""
        return self._registry.snapshot

    def tools(self) -> list[dict[str, Any]]:
        """Chat-completions tool definitions, in a stable order. The caller may change its copy."""
        definitions: list[dict[str, Any]] = msgspec.json.decode(self._registry.snapshot.definitions_json)
        return definitions

    def cells(self) -> dict[str, CellInfo]:
        """Every served cell by tool name, including those that wait for credentials."""
        return {name: tool.info for name, tool in self._registry.snapshot.tools.items()}

    def errors(self) -> list[LoadError]:
        return list(self._registry.snapshot.errors)

    def warnings(self) -> list[str]:
        """The names in the settings that match nothing."""
        plugins = (plugin.name for plugin in self._plugins.infos)
        return list(unmatched_names(self.settings, self._registry.loaded_cells(), self.sources(), plugins))

    def plugins(self) -> list[PluginInfo]:
        return list(self._plugins.infos)

    def call(self, tool: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Result:
        """Call a tool with a dict, or with the JSON text that a model wrote. A failure is a result."""
        return self._dispatcher.run(self._new_call(tool, **options), arguments)

    async def acall(self, tool: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Result:
        """`call` for asyncio. Cancelling it stops the command."""
        return await self._dispatcher.arun(self._new_call(tool, **options), arguments)

    def reload(self, paths: Iterable[str | os.PathLike[str]] | None = None) -> None:
        """Return once the registry matches the disk. `paths`, relative to the home, narrows what is read."""
        if paths is None:
            self.python_path = python_path()
        self._registry.sync(None if paths is None else [self.home / path for path in paths])
        if paths is None:
            self._bookkeeper.flush()

    def wait_for_sources(self, seconds: float = 10, *, tool: str | None = None) -> None:
        """Wait for MCP servers that are still on their first connection: all, or those that may have `tool`."""
        self._registry.wait_for_sources(seconds, tool)

    def grant(self, source_name: str, grant: Grant, *, remember: bool = False) -> None:
        """Widen a source's rights until the host closes, or with `remember` in settings.yaml.

        This asks nobody, so call it only on a person's word.
        """
        self._registry.check_grant(grant)
        if remember:
            from cellhost.settings.editing import edit_settings

            edit_settings(self.home, lambda editor: grants.record(editor, source_name, grant))
        else:
            self._settings.lent[source_name] = grants.combined(self._settings.lent.get(source_name, Grant()), grant)
        self.reload([])

    def sources(self) -> list[Source]:
        """Every source that the host tries to load, whether it has loaded or not."""
        return self._registry.sources()

    def subscribe(self, listener: Callable[[RegistryChange], object]) -> Callable[[], None]:
        """Call `listener` after each change, on the thread that made it. Gives a way to unsubscribe."""
        self._registry.listeners.append(listener)
        return lambda: self._registry.listeners.remove(listener)

    def ask(self, approval: Approval, call: Call | None = None) -> Answer | None:
        """Ask a person: by the caller's way, else the host's, else a plugin's. None if nobody can be asked."""
        if call:
            approval = replace(approval, tool=call.tool, session_id=call.session_id)
        for approver in (call and call.approve, self._approve):
            if approver and (answer := approver(approval)) is not None:
                return _checked(answer)
        answer = self._plugins.hook.cellhost_approve(approval=approval)
        return None if answer is None else _checked(answer)

    def open_model(self, settings: ModelSettings, client: object, options: Mapping[str, Any]) -> "Model | None":
        """Ask the plugins for a model. Agent loops call this."""
        model: Model | None = self._plugins.hook.cellhost_open_model(
            settings=settings, client=client, options=options, variables=self.settings.variables
        )
        return model

    def notify_model_replied(self, exchange: ModelExchange) -> None:
        """Tell the plugins of a request to a model. Agent loops call this."""
        if self._plugins.implements("cellhost_model_replied"):
            self._plugins.notify("cellhost_model_replied", exchange=exchange)

    def open_sandbox(self, source: Source) -> Sandbox:
        """The sandbox that this source gets if it isn't trusted, with the grants of its name."""
        return self._registry.open_sandbox(source)

    def start_background(self) -> None:
        """Start the cells' background work, such as scheduled tasks. It goes on until the host closes."""
        self.subscribe(self._background.update)
        self._background.update()

    def close(self) -> None:
        """Stop watching, and stop every worker. A confined command that is still running is killed."""
        if self._registry.snapshot.closed:
            return
        if self._watcher:
            self._watcher.stop()
        self._background.stop()
        self._bookkeeper.flush()
        self._registry.close()
        self._supervisor.close()
        self._plugins.notify("cellhost_close", host=self)
        self._threads.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load_plugins(self, given: Iterable[object]) -> Plugins:
        defaults = {
            "builtin-cells": BuiltinDiscovery(self._cache),
            "folder": FolderDiscovery(self._cache),
            "entry-points": PackageDiscovery(self._installed),
            "mcp": McpDiscovery(),
            "fork-server": ForkServer(),
            "process": command,
            "command-schema": commands,
            "flat-tool": tool,
            "inference": inference,
            "chat": OpenAIPlugin("chat"),
            "responses": OpenAIPlugin("responses"),
        }
        entries = [entry for entry in self._installed().entries if entry.group == PLUGINS]
        return Plugins(defaults, entries, given, self.settings.blocked_plugins)

    def _installed(self) -> Installed:
        return installed(Environment.at(self.python_path), self._cache)

    def _start(self, watch: bool, on_loading: Callable[[int, int], object] | None) -> None:
        if watch:  # It starts first, so that nothing saved during the first load is missed.
            from cellhost.registry.watcher import Watcher

            self._watcher = Watcher(
                self.settings,
                lambda paths: self._registry.sync(paths, _BATCH_SECONDS),
                self._registry.outside_paths,
            )
        self._registry.sync(on_progress=on_loading)
        offer_process_backend(self)
        if self._watcher:
            self._watcher.start()

    def _new_call(
        self,
        tool: str,
        *,
        session_id: str | None = None,
        platform_context: Mapping[str, Any] | None = None,
        allowed_tools: Iterable[str] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        approve: Approver | None = None,
        cancellation: Cancellation | None = None,
        parent: "AgentLoop | None" = None,
    ) -> Call:
        allowed = None if allowed_tools is None else frozenset(allowed_tools)
        outer = running.get()
        if outer and outer.call and outer.call.host is self:  # A cell's own calls can't outrank its caller's.
            allowed = outer.call.narrow(allowed)
        return Call(
            host=self,
            tool=tool,
            session_id=session_id,
            platform_context=None if platform_context is None else dict(platform_context),
            allowed_tools=allowed,
            on_progress=on_progress,
            approve=approve,
            cancellation=cancellation or Cancellation(),
            parent=parent,
        )


def _checked(answer: object) -> Answer:
    """Only a plain yes counts, so that "no", or a coroutine that nobody awaited, never does."""
    return "always" if answer == "always" else answer is True or answer == "once"
