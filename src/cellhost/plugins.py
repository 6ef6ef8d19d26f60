"""Loads plugins one at a time, so that a broken one is reported by name and stops no other."""

import logging
from collections.abc import Collection, Hashable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import pluggy

from cellhost import hookspecs
from cellhost.discovery.distributions import InstalledEntry
from cellhost.errors import did_you_mean
from cellhost.records.hooks import hookimpl
from cellhost.records.plugins import PluginInfo
from cellhost.records.sources import LoadError

_HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("cellhost_"))
_log = logging.getLogger("cellhost")


class Plugins:
    """A host's plugins. pluggy calls the last registered first, so the defaults are registered first."""

    def __init__(
        self,
        defaults: Mapping[str, object],
        installed: Iterable[InstalledEntry],
        given: Iterable[object],
        blocked: Collection[str],
    ) -> None:
        self._manager = pluggy.PluginManager("cellhost")
        self._manager.add_hookspecs(hookspecs)
        self._blocked = blocked
        self.hook = self._manager.hook
        self.infos: list[PluginInfo] = []
        self.errors: list[LoadError] = []
        self.broken_sandbox: str | None = None
        """The name of a plugin that meant to give a sandbox and can't."""

        for name, plugin in defaults.items():
            self._add(name, "default", plugin)
        for entry in installed:
            self._add(entry.name, entry.distribution, entry)
        for plugin in given:
            name = getattr(plugin, "__name__", type(plugin).__name__)
            taken = sum(info.name.partition("#")[0] == name for info in self.infos)
            self._add(f"{name}#{taken + 1}" if taken else name, "plugins=", plugin)

    def implements(self, hook: str) -> bool:
        return bool(getattr(self.hook, hook).get_hookimpls())

    def has_only_default(self, hook: str) -> bool:
        return [info.origin for info in self.infos if hook in info.hooks] == ["default"]

    def notify(self, hook: str, **arguments: Any) -> None:
        """Call a hook that only informs. Each plugin hears of it, whatever the others raise."""
        for name, caller in self.callers(hook).items():
            try:
                caller(**arguments)
            except Exception:
                _log.exception("Plugin %s failed in %s", name, hook)

    def callers(self, hook: str) -> dict[str, pluggy.HookCaller]:
        """For each plugin with this hook, a caller of that plugin alone, inside every wrapper."""
        implementations = getattr(self.hook, hook).get_hookimpls()
        plain = [item for item in implementations if not (item.wrapper or item.hookwrapper)]
        return {
            item.plugin_name: self._manager.subset_hook_caller(
                hook, [other.plugin for other in plain if other.plugin is not item.plugin]
            )
            for item in plain
        }

    def one_by_one(self, hook: str) -> list[pluggy.HookCaller]:
        """A caller for each implementation, in the order in which they finish, for a hook that passes `result` on.

        A wrapper comes after all that it would wrap, and its `yield` gives it the result so far.
        """
        first_to_last = getattr(self.hook, hook).get_hookimpls()[::-1]
        wrappers = [item for item in first_to_last if item.wrapper or item.hookwrapper]
        callers = []
        for item in [item for item in first_to_last if item not in wrappers] + wrappers[::-1]:
            manager = pluggy.PluginManager("cellhost")
            manager.add_hookspecs(hookspecs)
            for function in [item.function, *([hookimpl(lambda result: result)] if item in wrappers else [])]:
                manager.register(SimpleNamespace(**{hook: function}))
            callers.append(getattr(manager.hook, hook))
        return callers

    def blame(self, error: BaseException) -> str:
        """An exception from a hook, in words that name the plugin which raised it."""
        names = {
            getattr(item.function, "__code__", None): item.plugin_name
            for hook in _HOOKS
            for item in getattr(self.hook, hook).get_hookimpls()
        }
        culprit, trace = None, error.__traceback__
        while trace:
            culprit, trace = names.get(trace.tb_frame.f_code, culprit), trace.tb_next
        return (f"Plugin {culprit} failed: " if culprit else "") + f"{type(error).__name__}: {error}"

    def _add(self, name: str, origin: str, plugin: object) -> None:
        if name in self._blocked:
            self.infos.append(PluginInfo(name, origin, (), blocked=True))
            return
        try:
            if isinstance(plugin, InstalledEntry):
                plugin = plugin.load()
            plugin = plugin() if isinstance(plugin, type) else plugin
            self.infos.append(PluginInfo(name, origin, self._register(name, plugin)))
        except (Exception, SystemExit) as error:
            reason = str(error) if isinstance(error, _BadHookError) else f"{type(error).__name__}: {error}"
            self.errors.append(LoadError(f"plugin {name} ({origin})", "plugin", reason))
            if any("_sandbox" in did_you_mean(member, _HOOKS) for member in dir(plugin) if member[0] != "_"):
                self.broken_sandbox = name

    def _register(self, name: str, plugin: object) -> tuple[str, ...]:
        hooks = {}
        for member in dir(plugin):
            options = self._manager.parse_hookimpl_opts(plugin, member)
            if options is None:
                if member in _HOOKS:
                    raise _BadHookError(f"{member} lacks the @hookimpl decorator.")
            elif (hook := options.get("specname") or member) in _HOOKS:
                hooks[member] = hook
            elif not options.get("optionalhook"):
                raise _BadHookError(f"{hook} is not a hook.{did_you_mean(hook, _HOOKS)}")
        if not isinstance(plugin, Hashable):
            plugin = _Implementations(**{member: getattr(plugin, member) for member in hooks})
        try:
            self._manager.register(plugin, name)
        except pluggy.PluginValidationError as error:
            self._manager.unregister(plugin, name)
            raise _BadHookError(" ".join(str(error).split())) from None
        return tuple(hooks.values())


class _Implementations(SimpleNamespace):
    """Stands in for a plugin that has no hash, such as a dataclass, since pluggy keeps plugins in sets."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class _BadHookError(Exception):
    pass
