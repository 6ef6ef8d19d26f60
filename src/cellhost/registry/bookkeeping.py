"""Keeps `enabled_components`, the cache and the owners of names up to date, away from calls and reloads."""

import logging
import threading

from cellhost.errors import SettingsError
from cellhost.records.sources import RegistryChange
from cellhost.registry.registry import Registry
from cellhost.settings.live import LiveSettings
from cellhost.settings.naming import listing_of, module_of
from cellhost.system import deadlines
from cellhost.system.cache import Cache
from cellhost.system.uninterrupted import uninterrupted

_QUIET_SECONDS = 0.25
_log = logging.getLogger("cellhost")


class Bookkeeper:
    def __init__(self, registry: Registry, settings: LiveSettings, cache: Cache) -> None:
        self._registry = registry
        self._settings = settings
        self._cache = cache
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._timer: deadlines.Deadline | None = None
        self._served: set[str] = set()

    def schedule(self, change: RegistryChange) -> None:
        if self._timer is None:
            uninterrupted(self._start_timer)

    def flush(self) -> None:
        uninterrupted(self._write)

    def _start_timer(self) -> None:
        with self._lock:
            if self._timer is None:
                writer = threading.Thread(target=self._write, name="cellhost-bookkeeper", daemon=True)
                self._timer = deadlines.after(_QUIET_SECONDS, writer.start)

    def _write(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None
        with self._writing:
            if self._registry.snapshot.closed:  # A timer outlived the host, whose home may be gone.
                return
            self._cache.save()
            self._registry.names.save()
            try:
                self._record_cells()
            except SettingsError as error:
                _log.debug("enabled_components was left as it is: %s", error)

    def _record_cells(self) -> None:
        snapshot, settings = self._registry.snapshot, self._settings.current
        if snapshot.closed or not settings.auto_enable:
            return
        cells = [tool.info for tool in snapshot.tools.values() if tool.info.source.listed]
        served = [listing_of(cell) for cell in cells]
        # An entry stays while its source is there but serves nothing, as when it is broken or disabled.
        idle = {source.module for source in self._registry.sources()} - {cell.source.module for cell in cells}
        # Another host on this home may have other packages, so only those seen to go are taken out.
        gone = [
            entry
            for entry in {*settings.enabled_components, *self._served}.difference(served)
            if module_of(entry) not in idle and (entry.startswith("components.") or entry in self._served)
        ]
        if gone or not {*settings.enabled_components}.issuperset(served):
            from cellhost.settings.editing import SettingsEditor, edit_settings

            def record(editor: SettingsEditor) -> None:
                # A file that has just been emptied is being written, and to replace it would lose that.
                if editor.settings.auto_enable and (editor.text.strip() or self._settings.is_blank):
                    editor.update_list(["enabled_components"], served, gone)

            edit_settings(settings.home, record)
        self._served = {*served}
