"""Writes and edits files, so that no acknowledged change is lost and none does more than was asked in silence."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from cellhost import Call, CallError
from cellhost.authoring import Change, change_cells, touches_cells
from cellhost.toolkit.redaction import Redactor

from .._file_guards import refuse_git_control
from .._pdf import is_pdf
from .._workspace.env_files import is_env_file
from . import editing, notebooks
from .documents import MEGABYTE, shows_cells
from .places import Place, Places
from .text import Result, with_note


class Writer:
    """The changes of one call."""

    def __init__(self, call: Call, places: Places) -> None:
        self._call = call
        self._places = places
        self._max_bytes = int(call.host.settings.limits.arguments_mb * MEGABYTE)

    def write(self, texts: Mapping[Place, str], encoding: str) -> Result:
        def plan() -> list[Change]:
            return [Change(*place, self._rewritten(place, content, encoding)) for place, content in texts.items()]

        return self._replace(list(texts), plan)

    def edit(self, place: Place, old: str, new: str, replace_all: bool, encoding: str) -> Result:
        count, kept_layout = 0, True

        def plan() -> list[Change]:
            nonlocal count, kept_layout
            limit = f"{self._max_bytes / MEGABYTE:g} MB (limits.arguments_mb)"
            if len(before := self._start_of(place)) > self._max_bytes:
                raise CallError("too_large", f"`edit` takes files of up to {limit}. Use `shell`.")
            if is_pdf(before):
                raise CallError("invalid_arguments", "A PDF can't be edited as text. Make a new one with `shell`.")
            self._refuse_marker(place, before, old)
            if shows_cells(place, encoding) and notebooks.is_notebook(before):
                after, count, kept_layout = notebooks.edited(before, old, new, replace_all, self._max_bytes)
            else:
                after, count = editing.edited(before, old, new, replace_all, encoding, self._max_bytes)
            if len(after) > self._max_bytes:  # A character may take several bytes.
                raise CallError("too_large", f"`edit` makes files of up to {limit}. Use `shell`.")
            return [Change(*place, after)]

        result = self._replace([place], plan) | {"replacements": count}
        return with_note(result, "" if kept_layout else "The notebook's JSON is laid out anew, with the same data.")

    def remove(self, place: Place, recursive: bool) -> Result:
        refuse_git_control(place.absolute, is_removal=True)
        status = place.root.stat(place.path, follow_last=False)
        # An edit under way would bring the file back.
        is_editable = status and stat.S_ISREG(status.st_mode) and place.root.is_writable(place.path)
        return self._carry_out([place], lambda: [Change(*place, None, recursive)], lock=bool(is_editable))

    def make_folder(self, change: Change) -> Result:
        refuse_git_control(change.target)
        return self._carry_out([Place(change.root, change.path)], lambda: [change], lock=False)

    def _replace(self, places: Sequence[Place], plan: Callable[[], Sequence[Change]]) -> Result:
        for place in places:
            refuse_git_control(place.absolute)
            place.root.require_writable(place.path)
        statuses = {place: status for place in places if (status := place.root.stat(place.path))}
        result = self._carry_out(places, plan, lock=True)
        for place, before in statuses.items():
            if losses := list(_losses(before, place.root.stat(place.path) or before)):
                result = with_note(result, f"{self._places.shown(place)} {' and '.join(losses)}.")
        return result

    def _carry_out(self, places: Sequence[Place], plan: Callable[[], Sequence[Change]], *, lock: bool) -> Result:
        if touches_cells(self._call.host, [place.absolute for place in places]):
            return change_cells(self._call, plan)
        with self._locked(places if lock else ()):
            changes = plan()
            for number, change in enumerate(changes):
                try:
                    change.carry_out()
                except CallError as error:
                    if number:
                        error.details["written"] = [self._places.shown(place) for place in places[:number]]
                    raise
        return {"success": True}

    @contextmanager
    def _locked(self, places: Sequence[Place]) -> Iterator[None]:
        """All callers lock in one order, so that none waits for another that waits for it."""
        statuses = ((place, place.root.stat(place.path)) for place in sorted(places, key=lambda place: place.absolute))
        # Two hard links are one file, with one lock.
        distinct = {(status.st_dev, status.st_ino) if status else place: place for place, status in statuses}
        with ExitStack() as held:
            for place in distinct.values():
                held.enter_context(place.root.locked(place.path, self._call.cancellation.raise_if_cancelled))
            yield

    def _rewritten(self, place: Place, content: str, encoding: str) -> bytes:
        before = self._start_of(place) if place.root.stat(place.path) else b""
        self._refuse_marker(place, before, content)
        if before and not encoding:
            if shows_cells(place, encoding) and not notebooks.is_notebook(content.encode(errors="replace")):
                raise CallError("invalid_arguments", "`content` isn't a notebook's JSON. To change a cell, use `edit`.")
            if is_pdf(before):
                raise CallError("invalid_arguments", "`read` shows only a PDF's text. To replace it, delete it first.")
        return editing.rewritten(before, content, encoding)

    def _refuse_marker(self, place: Place, before: bytes, text: str) -> None:
        """The model is shown a marker in place of each secret, and to write that back would lose the secret."""
        if before and text.count(Redactor.HIDDEN) > before.count(Redactor.HIDDEN.encode()):
            stored = before.decode(errors="replace")
            if is_env_file(place.path.name) or self._call.host.secrets.mask(stored) != stored:
                message = f"{Redactor.HIDDEN} stands for a secret in this file. Use `edit` on the text around it."
                raise CallError("invalid_arguments", message)

    def _start_of(self, place: Place) -> bytes:
        with place.root.open(place.path) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, self._max_bytes) + 1)


def _losses(before: os.stat_result, after: os.stat_result) -> Iterator[str]:
    """A hard link may lead from outside, such as a package manager's store, so no write goes through one."""
    if before.st_nlink > 1:
        yield "had other hard links, which keep the old content"
    if (before.st_uid, before.st_gid) != (after.st_uid, after.st_gid):
        yield f"changed its owner from {before.st_uid}:{before.st_gid} to {after.st_uid}:{after.st_gid}"
    if before.st_mode != after.st_mode:
        yield f"changed its mode from {stat.S_IMODE(before.st_mode):o} to {stat.S_IMODE(after.st_mode):o}"
