"""Tells the registry which paths have changed: at once by events, and within seconds by polling."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from cellhost.records.settings import Settings
from cellhost.records.sources import WatchedFolder
from cellhost.records.variables import ENV_FILE
from cellhost.registry.polling import Poller
from cellhost.system.files import signature

_POLL_SECONDS = 2.0
_UNCLOSED_SECONDS = 0.1
"""How long a file that is still open must be quiet. Only Linux says when a writer has closed it."""
_VANISHED_SECONDS = 0.5
"""How long a file must stay away to count as deleted, since editors save by moving it and writing anew."""
_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileClosedEvent,
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
]
_log = logging.getLogger("cellhost")


class Watcher(events.FileSystemEventHandler):
    """Polling never stops, as nothing tells of a mount that sends no events, or of a symlink's target."""

    def __init__(
        self,
        settings: Settings,
        folders: list[WatchedFolder],
        sync: Callable[[set[Path]], None],
        other_files: Callable[[], list[str]],
    ) -> None:
        self._folders = folders
        self._settings_files = (settings.file, settings.home / ENV_FILE)
        self._sync = sync
        self._wake = threading.Condition()
        self._due: dict[Path, float] = {}
        self._stopped = False
        self._observer = Observer()
        self._home = settings.home
        self._watches: dict[Path, tuple[tuple[int, ...], ObservedWatch | None]] = {}
        """Each folder's identity when it was last seen, and its watch."""
        self._thread = threading.Thread(target=self._run, name="cellhost-watcher", daemon=True)
        self._poller = Poller(folders, lambda: [*map(str, self._settings_files), *other_files()])
        self._observer.start()
        self._renew_watches()

    def start(self) -> None:
        """Begin to report. What has changed since construction is reported too."""
        self._thread.start()

    def stop(self) -> None:
        with self._wake:
            self._stopped = True
            self._wake.notify()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        self._observer.stop()
        self._observer.join()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = Path(os.fsdecode(event.src_path))
        if event.event_type == "moved":
            target = Path(os.fsdecode(event.dest_path))
            renamed = self._matters(target) and target.suffix == path.suffix
            with self._wake:  # Both ends of a rename are one change.
                self._note(path, 0 if renamed else _VANISHED_SECONDS)
                self._note(target, 0)
        else:
            delays = {"closed": 0, "deleted": _VANISHED_SECONDS}
            self._note(path, delays.get(event.event_type, _UNCLOSED_SECONDS))

    def _note(self, path: Path, delay: float) -> None:
        if path in self._settings_files or self._matters(path):
            self._mark(path, delay)

    def _mark(self, path: Path, delay: float) -> None:
        with self._wake:
            self._due[path] = monotonic() + delay
            if not delay or len(self._due) == 1:
                self._wake.notify()

    def _matters(self, path: Path) -> bool:
        try:
            return any(path.is_relative_to(folder.path) and folder.matters(path) for folder in self._folders)
        except Exception:  # It would end the thread that brings every folder's events.
            _log.exception("A watched folder's `matters` failed")
            return True

    def _run(self) -> None:
        next_poll = monotonic() + _POLL_SECONDS
        while (ready := self._wait_until(next_poll)) is not None:
            try:
                if ready:
                    self._report(ready)
                if monotonic() >= next_poll:
                    next_poll = monotonic() + _POLL_SECONDS
                    self._poll()
            except Exception:
                _log.exception("A reload failed")

    def _wait_until(self, deadline: float) -> set[Path] | None:
        """The paths that are due, or None once stopped."""
        with self._wake:
            while not self._stopped:
                now = monotonic()
                ready = {path for path, due in self._due.items() if due <= now}
                if ready or now >= deadline:
                    for path in ready:
                        del self._due[path]
                    return ready
                self._wake.wait(min([deadline, *self._due.values()]) - now)
        return None

    def _report(self, paths: set[Path]) -> None:
        self._renew_watches()
        self._poller.note(map(str, paths))
        self._sync(paths)

    def _poll(self) -> None:
        self._renew_watches()
        changes = self._poller.changes(watched=all(self._watches[folder.path][1] for folder in self._folders))
        with self._wake:
            for path, exists in changes.items():
                self._due.setdefault(Path(path), monotonic() + (_UNCLOSED_SECONDS if exists else _VANISHED_SECONDS))

    def _renew_watches(self) -> None:
        """A watch dies with its folder, so a new folder needs a new one, even if it has the old one's inode."""
        dead = {emitter.watch for emitter in self._observer.emitters.copy() if not emitter.is_alive()}
        trees = [folder.path for folder in self._folders]
        for folder in dict.fromkeys([self._home, *trees]):
            identity, watch = self._watches.get(folder, (None, None))
            if (now := signature(folder)[3:]) == identity and watch not in dead:
                continue
            if watch:
                with contextlib.suppress(KeyError, OSError):
                    self._observer.unschedule(watch)
            if identity is not None:  # What happened between the two watches went unheard.
                for tree in trees:
                    self._mark(tree, _VANISHED_SECONDS)
            self._watches[folder] = now, self._schedule(folder, recursive=folder in trees) if now else None

    def _schedule(self, folder: Path, recursive: bool) -> ObservedWatch | None:
        try:
            return self._observer.schedule(self, str(folder), recursive=recursive, event_filter=_EVENTS)
        except OSError as error:
            _log.info("No events from %s (%s), so it is only polled.", folder, error)
            return None
