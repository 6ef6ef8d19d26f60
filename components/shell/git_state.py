"""Records what git would run in a workspace, and puts it back as it was."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath

import msgspec
from msgspec.structs import replace

from cellhost import CallError
from cellhost.toolkit.paths import Root

from .._workspace import git
from .._workspace.git_config import Setting, settings_in
from .survey import open_up

_EXEC = re.compile(rb"^[ \t]*(?:x|exec)[ \t].*\n?", re.MULTILINE)


class Entry(msgspec.Struct, frozen=True):
    """A file or a link that git would obey."""

    mode: int
    owner: tuple[int, int]
    content: bytes | None
    """A link's target. None for a file that is too large, or special."""
    stamp: tuple[int, ...] = ()
    """What tells one such file from another."""
    roles: frozenset[git.Role] = frozenset()
    """What git takes it for. Text that is harmless in one role needn't be in another."""

    @property
    def meaning(self) -> object:
        return stat.S_IFMT(self.mode), bool(self.mode & 0o111), self.content, self.stamp


Entries = dict[bytes, Entry]
"""By real path."""


def record(roots: Sequence[Root], repositories: Iterable[str]) -> Entries:
    """`roots` are the workspace and, if it is a linked worktree, its git folder."""
    entries: Entries = {}
    for path, role in (found for repository in repositories for found in _control_paths(roots, repository)):
        if role != "hooks" and (entry := entries.get(key := os.fsencode(path)) or _entry_at(path)):
            entries[key] = replace(entry, roles=entry.roles | {role})
    return entries


class Restorer:
    """Nothing is deleted: what it takes out of git's way stays beside it, under a hidden name.

    What the record has anywhere may turn up elsewhere, so that a repository can be moved or copied.
    """

    def __init__(self, roots: Sequence[Root], entries: Entries) -> None:
        self._roots = roots
        self._workspace = roots[0]
        self._before = {os.fsdecode(path): entry for path, entry in entries.items()}
        self._known = {
            (os.path.basename(path), role, entry.meaning)
            for path, entry in self._before.items()
            for role in entry.roles
        }

    def restore(self, repositories: Iterable[str]) -> Iterator[str]:
        """Gives a sentence for each change."""
        for repository in repositories:
            try:
                yield from self._restore(repository)
            except Exception as error:  # One strange repository mustn't shield the others.
                yield f"{repository} COULD NOT BE CHECKED ({error!r}). Tell the user before they run git."

    def _restore(self, repository: str) -> Iterator[str]:
        for path, role in _control_paths(self._roots, repository):
            if role == "hooks":
                for hook, before in self._before.items():
                    # Elsewhere hooks may be tracked, and a checkout may fairly remove them.
                    if hook.startswith(f"{path}/") and "/.git/" in hook and not os.path.lexists(hook):
                        yield self._put(hook, before, "was removed")
            elif (now := _entry_at(path)) or (role == "config" and path in self._before):
                yield from self._check(path, role, now)

    def _check(self, path: str, role: git.Role, now: Entry | None) -> Iterator[str]:
        before = self._before.get(path)
        if before and role not in before.roles and "link" not in (role, *before.roles):
            before = None
        if now and before and now.meaning == before.meaning:
            return
        if now and not before and (os.path.basename(path), role, now.meaning) in self._known:
            return
        if not now and before and not self._risky(path, before.content or b""):
            return
        if not now or now.content is None or (before and "link" in before.roles) or role in ("program", "link"):
            yield self._put(path, before, "was added" if not before else "was changed" if now else "was removed")
        elif role == "pointer":
            if not self._is_inside(git.target_of(path, now.content)):
                yield self._put(path, before, "led out of the workspace")
        elif role == "todo":
            allowed = _EXEC.findall(before.content or b"") if before else []
            if (content := _EXEC.sub(lambda line: line[0] * (line[0] in allowed), now.content)) != now.content:
                yield self._put(path, replace(now, content=content), "had commands to run")
        else:
            yield from self._check_config(path, before, now)

    def _check_config(self, path: str, before: Entry | None, now: Entry) -> Iterator[str]:
        """Harmless changes stay."""
        old, new = ((entry and entry.content) or b"" for entry in (before, now))
        was, found = self._risky(path, old), self._risky(path, new)
        earlier = [before] if before else [entry for entry in self._before.values() if "config" in entry.roles]
        allowed = {pair for entry in earlier for pair in _pairs(settings_in(entry.content or b""))}
        added = [setting for setting in found if (setting.name, setting.value) not in allowed]
        if not before or [pair for pair in _pairs(found) if pair in allowed] == _pairs(was):
            if not added:
                return
            content = _without(new, added)
        else:
            sections = (b"\n%s\n\t%s\n" % (item.header.encode("latin-1"), old[item.start : item.end]) for item in was)
            content = _without(new, found) + b"".join(sections)
        if before and sorted(_pairs(settings_in(content))) == sorted(_pairs(settings_in(old))):
            content = old
        changed = set(_pairs(added)) | (set(_pairs(was)) - set(_pairs(found)))
        what = ", ".join(sorted({name[:80] or "its syntax" for name, _ in changed})[:10]) or "its order"
        yield self._put(path, replace(now, content=content), f"had a change to {what}")

    def _risky(self, path: str, content: bytes) -> list[Setting]:
        def leads_out(setting: Setting) -> bool:
            folder = os.fsdecode(setting.value.encode("latin-1"))
            return setting.name == "core.worktree" and not self._is_inside(os.path.join(os.path.dirname(path), folder))

        return [setting for setting in settings_in(content) if not setting.is_harmless or leads_out(setting)]

    def _is_inside(self, path: str) -> bool:
        return "\0" not in path and PurePath(os.path.realpath(path)).is_relative_to(self._workspace.folder)

    def _put(self, path: str, entry: Entry | None, what: str) -> str:
        root = next(root for root in self._roots if PurePath(path).is_relative_to(root.folder))
        relative = PurePath(path).relative_to(root.folder)
        shown = relative if root is self._workspace else path
        aside = f".{relative.name[:100]}.undone-{os.urandom(3).hex()}"
        open_up(os.path.dirname(path), stat.S_IRWXU)
        try:
            if not os.path.isdir(os.path.dirname(path)):
                root.mkdir(relative.parent)
            with root.entered(relative.parent) as at:
                if existed := os.path.lexists(path):
                    os.rename(relative.name, aside, src_dir_fd=at, dst_dir_fd=at)
                if entry and entry.content is not None:
                    _create(at, relative.name, entry, entry.content)
        except (OSError, CallError) as error:
            return f"{shown} {what}, and THIS COULD NOT BE UNDONE ({error}). Tell the user before they run git."
        lack = " The earlier file was too large to keep, and is lost." if entry and entry.content is None else ""
        return f"{shown} {what}." + (f" That version is kept as {aside}." if existed else "") + lack


def _control_paths(roots: Sequence[Root], repository: str) -> Iterator[tuple[str, git.Role]]:
    inside = tuple(f"{root.folder}/" for root in roots)
    return ((path, role) for path, role in git.control_paths(repository) if f"{path}/".startswith(inside))


def _entry_at(path: str) -> Entry | None:
    try:
        status = os.lstat(path)
        content = os.fsencode(os.readlink(path)) if stat.S_ISLNK(status.st_mode) else git.content_of(path)
    except OSError:
        return None
    stamp = () if content is not None else (status.st_ino, status.st_ctime_ns)
    return (
        None if stat.S_ISDIR(status.st_mode) else Entry(status.st_mode, (status.st_uid, status.st_gid), content, stamp)
    )


def _create(at: int, name: str, entry: Entry, content: bytes) -> None:
    if stat.S_ISLNK(entry.mode):
        return os.symlink(content, name, dir_fd=at)
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=at), "wb") as file:
        file.write(content)
        with suppress(OSError):
            os.fchown(file.fileno(), *entry.owner)
        os.fchmod(file.fileno(), entry.mode & 0o777)


def _pairs(settings: Iterable[Setting]) -> list[tuple[str, str]]:
    return [(setting.name, setting.value) for setting in settings]


def _without(content: bytes, settings: list[Setting]) -> bytes:
    starts, ends = [0, *(setting.end for setting in settings)], [*(setting.start for setting in settings), len(content)]
    return b"".join(content[start:end] for start, end in zip(starts, ends, strict=True))
