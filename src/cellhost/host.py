"""`Host`: loads a home's cells, keeps them current, and calls them."""

import logging
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import msgspec
from msgspec.structs import replace

from cellhost.calls.arguments import Arguments
from cellhost.cell import running
from cellhost.errors import CallError, CellhostError, Result
from cellhost.records.approvals import Answer, Approval, Approver
from cellhost.records.cache import CacheApi
from cellhost.records.calls import Call, CallOptions, ParentLoop
from cellhost.records.cancellation import Cancellation
from cellhost.records.models import ModelExchange
from cellhost.records.plugins import PluginInfo
from cellhost.records.policies import Grant, Policy
from cellhost.records.remedies import Remedy
from cellhost.records.results import Progress
from cellhost.records.scopes import OWNER, Scope
from cellhost.records.secrets import Secrets
from cellhost.records.settings import ModelSettings, Settings
from cellhost.records.sources import CellInfo, LoadError, Source
from cellhost.registry.unmatched_names import unmatched_names
from cellhost.sandbox.base import Sandbox
from cellhost.sandbox.fallback import offer_process_backend
from cellhost.services import Listener, Services
from cellhost.settings import grants
from cellhost.settings.live import LiveSettings
from cellhost.settings.workspace_home import checked_workspace, home_for
from cellhost.system import forks
from cellhost.system.cache import Cache
from cellhost.system.environment import cellhost_stamp, python_path

if TYPE_CHECKING:
    from cellhost.agent import AgentLoop
    from cellhost.models import Model

logging.getLogger("cellhost").addHandler(logging.NullHandler())


class Host:
    """The tools of one home. It is thread-safe, and any number can live in one process.

    After a fork, each process that uses the host gets workers and cells of its own.

    Args:
        home: The folder with settings.yaml and components/. A home that is named is trusted. By default
            it is the current folder, whose settings widen no rights until a person has agreed.
        workspace: The folder to work in, in place of the one in the settings. With it and no `home`, the home is
            one for this workspace in the user's data folder.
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
        workspace: str | os.PathLike[str] | None = None,
        plugins: Iterable[object] = (),
        watch: bool = True,
        approve: Approver | None = None,
        cache: bool = True,
        on_loading: Callable[[int, int], object] | None = None,
    ) -> None:
        folder = None if workspace is None else checked_workspace(workspace)
        if folder and home is None:
            home = home_for(folder)
        self.home = Path(home or ".").expanduser().resolve()
        if self.home.exists() and not self.home.is_dir():
            raise CellhostError(f"The home must be a folder, and {self.home} is a file.")
        self.python_path = python_path()
        """Where cells find packages. A library that borrows `sys.path` mustn't restart them or widen their reads."""
        self._approve = approve
        self._settings = LiveSettings(self.home, home is not None, approve or (lambda approval: None), folder)
        self._cache = Cache(self.settings.state_dir / "cache" / "descriptions", cellhost_stamp(), read=cache)
        self._plugins = tuple(plugins)
        self._watch = watch
        self._listeners: list[Listener] = []
        self._closed = False
        self._ancestors: list[Services] = []
        """Those of the processes that this one was forked from. They are kept, so that nothing finalises them."""
        self._made = [services := self._new_services()]
        """The first is this process's. Threads of a fork may race to make one."""
        self._started: Services | None = services
        forks.in_child(self._forked)
        try:
            services.start(watch, on_loading)
            offer_process_backend(self)
        except BaseException:
            self.close()
            raise

    @property
    def version(self) -> int:
        """Rises by one with each change to the tools or the errors."""
        return self._services.registry.snapshot.version

    @property
    def settings(self) -> Settings:
        """The last good settings."""
        return self._settings.current

    @property
    def secrets(self) -> Secrets:
        """Every secret that the host has handed out. Its `mask` hides them in text or JSON data."""
        return self._settings.secrets

    @property
    def cache(self) -> CacheApi:
        """Where a plugin may keep what is slow to find, from one start to the next."""
        return self._cache

    def tools(self) -> list[dict[str, Any]]:
        """Chat-completions tool definitions, in a stable order. The caller may change its copy."""
        definitions: list[dict[str, Any]] = msgspec.json.decode(self._services.registry.snapshot.definitions_json)
        return definitions

    def cell(self, tool: str) -> CellInfo | None:
        """The served cell that has this tool name."""
        served = self._services.registry.snapshot.tools.get(tool)
        return served.info if served else None

    def cells(self) -> dict[str, CellInfo]:
        """Every served cell by tool name, including those that wait for credentials."""
        return {name: tool.info for name, tool in self._services.registry.snapshot.tools.items()}

    def loaded_cells(self) -> list[CellInfo]:
        """The served cells, and those that have loaded but are switched off or were refused their name."""
        return self._services.registry.snapshot.loaded_cells()

    def name_owners(self) -> dict[str, str]:
        """The name of the source that each tool name stays with, even while it is broken or switched off."""
        return {name: owner.source_name for name, owner in self._services.registry.snapshot.owners.items()}

    def errors(self) -> list[LoadError]:
        return list(self._services.registry.snapshot.errors)

    def load_error(self, tool: str) -> LoadError | None:
        """The error that may be why a tool is missing."""
        return self._services.registry.snapshot.failure_of(tool)

    def warnings(self) -> list[str]:
        """The names in the settings that match nothing."""
        plugins = (plugin.name for plugin in self._services.plugins.infos)
        return list(unmatched_names(self.settings, self._services.registry.loaded_cells(), self.sources(), plugins))

    def plugins(self) -> list[PluginInfo]:
        return list(self._services.plugins.infos)

    def call(self, tool: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Result:
        """Call a tool with a dict, or with the JSON text that a model wrote. A failure is a result."""
        return (self._started or self._services).dispatcher.run(self._new_call(tool, **options), arguments)

    async def acall(self, tool: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Result:
        """`call` for asyncio. Cancelling it stops the command."""
        dispatcher = (self._started or self._services).dispatcher
        return await dispatcher.arun(self._new_call(tool, **options), arguments, options.get("cancellation"))

    def reload(self, paths: Iterable[str | os.PathLike[str]] | None = None) -> None:
        """Return once the registry matches the disk. `paths`, relative to the home, narrows what is read."""
        if paths is None:
            self.python_path = python_path()
        self._services.registry.sync(None if paths is None else [self.home / path for path in paths])
        if paths is None:
            self._services.bookkeeper.flush()

    def wait_for_sources(self, seconds: float = 10, *, tool: str | None = None) -> None:
        """Wait for MCP servers that are still on their first connection: all, or those that may have `tool`."""
        self._services.registry.wait_for_sources(seconds, tool)

    def grant(self, source_name: str, grant: Grant, *, remember: bool = False) -> None:
        """Widen a source's rights until the host closes, or with `remember` in settings.yaml.

        This asks nobody, so call it only on a person's word.
        """
        self._services.registry.check_grant(grant)
        if remember:
            from cellhost.settings.editing import edit_settings

            edit_settings(self.home, lambda editor: grants.record(editor, source_name, grant))
        else:
            self._settings.lent[source_name] = grants.combined(self._settings.lent.get(source_name, Grant()), grant)
        self.reload([])

    def sources(self) -> list[Source]:
        """Every source that the host tries to load, whether it has loaded or not."""
        return self._services.registry.sources()

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Call `listener` after each change, in order and under no lock. Gives a way to unsubscribe."""
        _ = self._services  # A fork begins to watch.
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def ask(self, approval: Approval, call: Call | None = None) -> Answer | None:
        """Ask a person: by the caller's way, else the host's, else a plugin's. None if nobody can be asked."""
        mask = self.secrets.mask
        approval = replace(approval, question=mask(approval.question), remedy=mask(approval.remedy))
        if call:
            approval = replace(approval, tool=call.tool, session_id=call.session_id)
        for approver in (call and call.approve, self._approve):
            if approver and (answer := approver(approval)) is not None:
                return _checked(answer)
        answer = self._services.plugins.hook.cellhost_approve(approval=approval)
        return None if answer is None else _checked(answer)

    def agent(self, **options: Any) -> "AgentLoop":
        """`AgentLoop(self, **options)`."""
        from cellhost.agent import AgentLoop

        return AgentLoop(self, **options)

    def open_model(self, settings: ModelSettings, client: object, options: Mapping[str, Any]) -> "Model | None":
        """Ask the plugins for a model. Agent loops call this."""
        model: Model | None = self._services.plugins.hook.cellhost_open_model(
            settings=settings, client=client, options=options, variables=self.settings.variables
        )
        return model

    def notify_model_replied(self, exchange: ModelExchange) -> None:
        """Tell the plugins of a request to a model. Agent loops call this."""
        if self._services.plugins.implements("cellhost_model_replied"):
            self._services.plugins.notify("cellhost_model_replied", exchange=exchange)

    def policy(self, source: Source, scope: Scope = OWNER, extra: Grant | None = None) -> Policy:
        """What this source may do if it isn't trusted, with the grants of its name, `extra` and a scope's folders."""
        return self._services.registry.confined_policy(source, scope, extra)

    def open_sandbox(self, source: Source, scope: Scope = OWNER, extra: Grant | None = None) -> Sandbox:
        """A sandbox with that policy."""
        return self._services.registry.open_sandbox(source, scope, extra)

    def remedy(self, source: Source, wanted: Grant, extra: Grant | None = None) -> Remedy | None:
        """The part of `wanted` that the source lacks, and how to grant it. None if it lacks nothing."""
        return self._services.registry.remedy(source, wanted, extra)

    def start_background(self, agent: ParentLoop | None = None) -> None:
        """Start the cells' background work, such as scheduled tasks, in this process until the host closes.

        `agent` lends its client to the scheduled tasks that were made with one like it.
        """
        self._services.background.start(lambda tool: Call(host=self, tool=tool, parent=agent))

    def close(self) -> None:
        """Stop watching, and stop this process's workers. A confined command that is still running is killed."""
        self._closed = True
        for services in self._made[:1]:
            services.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _services(self) -> Services:
        return self._started or self._start_in_fork()

    def _new_services(self) -> Services:
        parent = self._ancestors[-1] if self._ancestors else None
        return Services(self, self._settings, self._cache, self._plugins, self._listeners, parent)

    def _forked(self) -> None:
        """The threads are gone, their locks may be held, and the workers are the parent's."""
        self._ancestors += self._made[:1]
        self._made, self._started = [], None

    def _start_in_fork(self) -> Services:
        if self._closed and not self._made:
            self._started = services = self._new_services()
            services.registry.close()
            return services
        made = self._made
        if not made:
            made.append(self._new_services())
        try:
            if made[0].start(self._watch):
                self._started = made[0]
        except BaseException:
            self._made = []
            made[0].close()
            raise
        return made[0]

    def _new_call(
        self,
        tool: str,
        *,
        session_id: str | None = None,
        platform_context: Mapping[str, Any] | None = None,
        allowed_tools: Iterable[str] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        on_start: Callable[[], object] | None = None,
        approve: Approver | None = None,
        cancellation: Cancellation | None = None,
        parent: ParentLoop | None = None,
    ) -> Call:
        allowed = None
        if allowed_tools is not None:
            allowed = frozenset([allowed_tools] if isinstance(allowed_tools, str) else allowed_tools)
        outer, scope = running.get(), OWNER
        if outer and outer.call and outer.call.host is self:  # A cell's own calls can't outrank its caller's.
            allowed, scope = outer.call.narrow(allowed), outer.call.scope
        return Call(
            host=self,
            tool=tool,
            scope=scope,
            session_id=session_id,
            platform_context=None if platform_context is None else dict(platform_context),
            allowed_tools=allowed,
            on_progress=on_progress,
            on_start=on_start,
            approve=approve,
            cancellation=cancellation or Cancellation(),
            parent=parent,
        )


def _checked(answer: object) -> Answer:
    """Only a plain yes counts, so that "no" never does."""
    if isinstance(answer, Coroutine):
        answer.close()
        raise CallError("denied", "Nobody was asked to approve this: only an agent loop's `approve` may be async.")
    return "always" if answer == "always" else answer is True or answer == "once"
