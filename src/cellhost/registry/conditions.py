"""The settings and the installed packages, under which sources load."""

import importlib
from typing import NamedTuple

from msgspec.structs import replace

from cellhost.discovery.distributions import installed
from cellhost.records.policies import Policy
from cellhost.records.scopes import Scope
from cellhost.records.settings import Settings
from cellhost.records.sources import Source
from cellhost.sandbox.policy import PolicyMaker
from cellhost.settings.live import LiveSettings
from cellhost.system.cache import Cache
from cellhost.system.environment import Environment


class ConditionChanges(NamedTuple):
    """What has changed besides the sources."""

    policies: bool = False
    packages: bool = False
    settings_errors: bool = False


class Conditions:
    policies: PolicyMaker

    def __init__(self, settings: LiveSettings, cache: Cache) -> None:
        self.packages_stamp = ""
        self._settings = settings
        self._cache = cache
        self._current: tuple[Settings, Environment] | None = None
        self._changes = ConditionChanges()

    def refresh(self, python_path: tuple[str, ...]) -> None:
        errors = self._settings.errors
        self._settings.refresh()
        if errors != self._settings.errors:
            self._changes = self._changes._replace(settings_errors=True)
        settings, environment = self._settings.current, Environment.at(python_path)
        # The host's own entries in `enabled_components` change nothing.
        current = (replace(settings, enabled_components=()) if settings.auto_enable else settings, environment)
        if current == self._current:
            return
        if self._current and self._current[1] != environment:
            importlib.invalidate_caches()
            self._changes = self._changes._replace(packages=True)
        editable_roots = installed(environment, self._cache).editable_roots
        self.policies = PolicyMaker(
            settings, environment, editable_roots, self._settings.is_trusted, self._settings.secrets
        )
        self.packages_stamp, self._current = environment.stamp, current
        self._changes = self._changes._replace(policies=True)

    def policy_for(self, source: Source, owners: Policy, scope: Scope) -> Policy:
        return self.policies.for_scope(source, owners, scope)

    def changes(self) -> ConditionChanges:
        """Since this was last asked."""
        changes, self._changes = self._changes, ConditionChanges()
        return changes
