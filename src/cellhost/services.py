"""The parts of a host that belong to one process: its plugins, registry, workers and threads."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from cellhost.calls import inference
from cellhost.calls.background import Background
from cellhost.calls.dispatcher import Dispatcher
from cellhost.discovery import packages
from cellhost.discovery.builtin import BuiltinDiscovery
from cellhost.discovery.distributions import PLUGINS, installed
from cellhost.discovery.folder import FolderDiscovery
from cellhost.mcp.discovery import McpDiscovery
from cellhost.models.plugins import OpenAIPlugin
from cellhost.plugins import Plugins
from cellhost.pool.supervisor import Supervisor
from cellhost.records.sources import RegistryChange
from cellhost.registry.bookkeeping import Bookkeeper
from cellhost.registry.registry import HostView, Registry
from cellhost.sandbox import command
from cellhost.sandbox.forked import ForkServer
from cellhost.schema import commands, tool
from cellhost.settings.live import LiveSettings
from cellhost.system.cache import Cache
from cellhost.system.environment import Environment

Listener = Callable[[RegistryChange], object]

_BATCH_SECONDS = 0.2
"""How long the watcher waits for the loads of one save, so that they make one version."""
_CLOSE_SECONDS = 10.0
_log = logging.getLogger("cellhost")


class Services:
    """Nothing runs until `start`. `listeners` is the host's own list, and `parent` is what a fork inherited."""

    def __init__(
        self,
        host: HostView,
        settings: LiveSettings,
        cache: Cache,
        plugins: Iterable[object],
        listeners: list[Listener],
        parent: "Services | None",
    ) -> None:
        self._host = host
        self._settings = settings
        self._cache = cache
        self._listeners = listeners
        self._supervisor = Supervisor()
        self.plugins = self._load_plugins(plugins)
        inherited = parent.registry.snapshot if parent else None
        self.registry: Registry = Registry(host, settings, self.plugins, self._supervisor, cache, inherited)
        self.dispatcher = Dispatcher(self.registry, settings, self.plugins, self._supervisor.threads)
        self.bookkeeper = Bookkeeper(self.registry, settings, cache)
        self.background = Background(self.registry, settings.secrets)
        self.registry.listeners += [self.bookkeeper.schedule, self.background.update, self._tell_listeners]
        self._watching = ExitStack()
        self._starters: list[int] = []
        self._closers: list[int] = []
        self._closed = threading.Event()

    def start(self, watch: bool, on_loading: Callable[[int, int], object] | None = None) -> bool:
        """Load the cells, and say whether this thread was the first to ask.

        Another that asks meanwhile loads them too. If it waited for the first, a hook that uses the host could hang.
        """
        if (me := threading.get_ident()) in self._starters:
            return False
        self._starters.append(me)
        if self._starters[0] != me:
            self.registry.sync()
            return False
        self._supervisor.start()
        if watch:  # It starts first, so that nothing saved during the first load is missed.
            from cellhost.registry.watcher import Watcher

            watcher = Watcher(
                self._settings.current,
                self.registry.watched_folders(),
                lambda paths: self.registry.sync(paths, _BATCH_SECONDS),
                self.registry.outside_paths,
            )
            self._watching.callback(watcher.stop)
        self.registry.sync(on_progress=on_loading)
        if watch:
            watcher.start()
        return True

    def close(self) -> None:
        """The first thread to ask takes every step, whatever one raises. Others wait for it."""
        if (me := threading.get_ident()) in self._closers:
            return
        self._closers.append(me)
        if self._closers[0] != me:
            self._closed.wait(_CLOSE_SECONDS)  # Not for ever, since the first may be waiting for this thread.
            return
        with ExitStack() as last_to_first:
            last_to_first.callback(self._closed.set)
            last_to_first.callback(self.plugins.notify, "cellhost_close", host=self._host)
            last_to_first.callback(self._supervisor.close)
            last_to_first.callback(self.registry.close)
            last_to_first.callback(self.bookkeeper.flush)
            last_to_first.callback(self.background.stop)
            last_to_first.callback(self._watching.close)

    def _load_plugins(self, given: Iterable[object]) -> Plugins:
        defaults = {
            "builtin-cells": BuiltinDiscovery(),
            "folder": FolderDiscovery(),
            "entry-points": packages,
            "mcp": McpDiscovery(),
            "fork-server": ForkServer(),
            "process": command,
            "command-schema": commands,
            "flat-tool": tool,
            "inference": inference,
            "chat": OpenAIPlugin("chat"),
            "responses": OpenAIPlugin("responses"),
        }
        found = installed(Environment.at(self._host.python_path), self._cache)
        entries = [entry for entry in found.entries if entry.group == PLUGINS]
        return Plugins(defaults, entries, given, self._settings.current.blocked_plugins)

    def _tell_listeners(self, change: RegistryChange) -> None:
        for listener in list(self._listeners):
            try:
                listener(change)
            except Exception:
                _log.exception("A registry listener failed")
