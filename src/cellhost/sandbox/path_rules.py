"""Which paths a source may be given, and what its links and grants really lead to."""

import os
import re
import stat
from collections.abc import Callable, Iterable
from functools import cached_property

from cellhost.errors import CellhostError
from cellhost.records.policies import Grant
from cellhost.records.scopes import Scope
from cellhost.records.settings import Settings
from cellhost.records.sources import Source
from cellhost.records.variables import TRUST_REMEDY
from cellhost.sandbox.git_access import Repository, linked_repository
from cellhost.sandbox.planted_files import search_path_without
from cellhost.sandbox.readable import around, python_prefixes, system_paths
from cellhost.sandbox.toolchains import Toolchains
from cellhost.settings.places import cells_folders, data_parts, lookups, protected_paths, state_path
from cellhost.system.environment import PACKAGE_DIR
from cellhost.system.files import contains

_OF_A_PROCESS = re.compile(r"/proc/(\d+|self|thread-self)(/.*)?|/dev/(tty|std(in|out|err)|fd(/.*)?)")
_IN_WORKERS_TEMP = re.compile(r"/cellhost-([0-9a-f]{12}|\w{8})/")
"""As the fork server and `tempfile` name them."""


class PathRules:
    """Under one state of the settings. A path that can't be given is a `CellhostError`."""

    def __init__(self, settings: Settings, import_roots: tuple[str, ...], is_trusted: Callable[[], bool]) -> None:
        self.workspace = str(settings.workspace_dir)
        self._settings = settings
        self._import_roots = import_roots
        self._is_trusted = is_trusted
        self._home = str(settings.home)
        self._state = os.path.realpath(settings.state_dir)
        self._state_folders: dict[tuple[str, ...], str] = {}

    def state_folder(self, *parts: str) -> str:
        """Looked up once, as every source of a kind shares it."""
        if parts not in self._state_folders:
            self._state_folders[parts] = self._followed(*parts)
        return self._state_folders[parts]

    def data_dir(self, scope: Scope, kind: str, name: str) -> str:
        parts = data_parts(scope, kind)
        folder = f"{self.state_folder(*parts)}{os.sep}{name}"
        return self._followed(*parts, name) if os.path.islink(folder) else folder

    def _followed(self, *parts: str) -> str:
        """A link may move a part of the state, but not onto the rest of it, the workspace or anything else of ours."""
        real, plain = str(state_path(self._settings, *parts)), os.path.join(self._state, *parts)
        if real != plain:
            if not self._is_trusted():
                raise CellhostError(f"This home isn't trusted, and a link leads {plain} elsewhere. {TRUST_REMEDY}")
            if contains(real, self.workspace) or _is_in_git(real):
                raise CellhostError(f"A link leads {plain} to {real}, which has another use. Remove that link.")
            if fault := self._fault_in_writing(real):
                raise CellhostError(f"A link leads {plain} astray, so remove it: {fault}")
        return real

    @cached_property
    def system(self) -> tuple[str, ...]:
        return self._without_toolchains + self.toolchain_paths

    @cached_property
    def toolchain_paths(self) -> tuple[str, ...]:
        covered = tuple(f"{path}/" for path in self._without_toolchains)
        return tuple(path for path in self.toolchains.paths if not f"{path}/".startswith(covered))

    @cached_property
    def _without_toolchains(self) -> tuple[str, ...]:
        return system_paths(self._home, self._import_roots)

    @cached_property
    def toolchains(self) -> Toolchains:
        found = Toolchains(self._no_toolchains)
        if os.name == "posix":
            found.add_path(os.environ)
        return found

    def needed_to_read(self, path: str) -> tuple[str, ...]:
        """A program is of no use without its installation."""
        found = Toolchains(self._no_toolchains)
        found.add_program(path)
        return found.paths or (path,)

    @cached_property
    def _no_toolchains(self) -> tuple[str, ...]:
        return (*self.open_to_cells, *self._private, os.path.realpath(self._settings.components_dir))

    @cached_property
    def repository(self) -> Repository:
        """That of which the workspace is a linked worktree, unless a cell could have made it up."""
        found = linked_repository(self.workspace)
        is_sound = all(self.is_beyond_cells(path) and not self._fault_in_writing(path) for path in found.write)
        return found if is_sound and not any(contains(root, self._home) for root in found.read) else Repository()

    def is_beyond_cells(self, path: str) -> bool:
        """Whether no cell can change what a path holds, or where it leads."""
        try:
            return not any(contains(root, step) for _, step in lookups(path) for root in self.open_to_cells)
        except CellhostError:
            return False

    def readable(self, source: Source, grant: Grant, write: tuple[str, ...]) -> tuple[str, ...]:
        if source.kind == "job":  # These aren't its own files, and a link may have led a tool to them.
            plain, links = [], list(filter(self.is_beyond_cells, source.read))
            targets = [real for real in map(os.path.realpath, links) if not self._is_private(real)]
        else:
            links = [path for path in source.read if os.path.islink(path)]
            plain = [path for path in source.read if path not in links]
            targets = list(filter(None, map(self._link_target, links)))
        roots = (*targets, *(self.granted_reads(grant, write) if grant.read else ()))
        return (*plain, *(path for root in roots for path in around(root, self._home, self._private)))

    def links(self, source: Source, grant: Grant) -> tuple[str, ...]:
        granted = (path for path in self._absolute(grant.read + grant.write) if os.path.realpath(path) != path)
        if source.kind == "job":
            own = [path for path in source.read if os.path.realpath(path) != path and self.is_beyond_cells(path)]
        else:
            own = list(filter(os.path.islink, source.read))
        return (*own, *granted, *self.toolchains.links)

    def check_links(self, source: Source) -> None:
        """A stranger's link would let a cell read the user's files as its own."""
        for file in source.files:
            path = f"{source.root}{os.sep}{file}"
            if "/" not in file and not os.path.islink(path):
                continue
            real = os.path.realpath(path)
            if self._is_private(real):
                raise CellhostError(f"A link leads {path} to the host's own {real}.")
            if self._leaves_untrusted_home(real):
                raise CellhostError(f"This home isn't trusted, and a link leads {path} out of it. {TRUST_REMEDY}")

    def check_out_of_reach(self, source: Source) -> None:
        """Whoever can rewrite a source has its rights."""
        for file in source.files:
            if not outside([real := os.path.realpath(os.path.join(source.root, file))], self.open_to_cells):
                raise CellhostError(f"It has rights in the settings, but cells can rewrite its file {real}. Move that.")

    @cached_property
    def open_to_cells(self) -> list[str]:
        granted = (path for grant in self._settings.sandbox.grants.values() for path in self._absolute(grant.write))
        safe = (path for path in map(os.path.realpath, granted) if self._fault_in_writing(path) is None)
        return [*cells_folders(self._settings), *safe]

    @cached_property
    def search_path(self) -> str:
        """The PATH for what runs unconfined. The user's may hold the workspace's venv, where any cell can write."""
        return search_path_without(self.open_to_cells, os.environ.get("PATH", os.defpath))

    def _link_target(self, path: str) -> str | None:
        """A cell's folder may be a link, but never one into the host's state, or a stranger's out of the home."""
        real = os.path.realpath(path)
        return None if self._is_private(real) or self._leaves_untrusted_home(real) else real

    def _is_private(self, real: str) -> bool:
        return any(contains(private, real) for private in self._private)

    def _leaves_untrusted_home(self, real: str) -> bool:
        return not contains(self._home, real) and not self._is_trusted()

    def granted_reads(self, grant: Grant, write: tuple[str, ...]) -> list[str]:
        roots = [self._resolved(path) for path in self._absolute(grant.read) if outside([path], write)]
        for root in roots:
            if self._is_private(root):
                raise CellhostError(f"cells can't read {root}, which is the host's own.")
        return roots

    def granted_sockets(self, grant: Grant) -> tuple[str, ...]:
        paths = tuple(map(self._resolved, self._absolute(grant.sockets)))
        for path in paths:
            if self._is_private(path):
                raise CellhostError(f"cells can't connect to {path}, which is the host's own.")
            if os.path.isdir(path) or os.path.isfile(path):
                raise CellhostError(f"{path} isn't a socket. Grant the socket's own path.")
        return paths

    def check_effect(self, grant: Grant) -> None:
        """A path that doesn't exist passes, since it may by the time that a worker starts."""
        for paths, mode, verb in ((grant.read, os.R_OK, "read"), (grant.write, os.W_OK, "write to")):
            for path in self._absolute(paths):
                if _OF_A_PROCESS.fullmatch(real := os.path.realpath(path)) or _OF_A_PROCESS.fullmatch(path):
                    raise CellhostError(f"{path} belongs to one process, and cells reach none but their own.")
                if os.path.exists(real) and stat.S_ISSOCK(os.stat(real).st_mode):
                    raise CellhostError(
                        f"{path} is a socket, and a right to {verb} it allows no connection. Use --socket."
                    )
                if os.path.exists(real) and not os.access(real, mode):
                    raise CellhostError(f"the host's own user can't {verb} {path}.")

    def writable(self, grant: Grant) -> tuple[str, ...]:
        """A path inside another writable one is left out: it adds nothing, and a cell could relink it."""
        roots = [self._checked_workspace]
        for path in sorted(self._absolute(grant.write)):
            if outside([path], roots):
                roots += [path]
        return (roots[0], *(self._check_writable(self._resolved(root)) for root in roots[1:]))

    def _resolved(self, granted: str) -> str:
        """A link where some cell can write may be that cell's way of steering another's grant."""
        for folder, path in lookups(granted):
            if os.path.islink(path) and (
                any(contains(root, folder) for root in self.open_to_cells) or _IN_WORKERS_TEMP.search(path)
            ):
                raise CellhostError(f"cells can change where the link {path} leads. Grant the real path instead.")
        return os.path.realpath(granted)

    def _absolute(self, paths: tuple[str, ...]) -> list[str]:
        return [os.path.normpath(os.path.join(self._home, os.path.expanduser(path))) for path in paths]

    @cached_property
    def _checked_workspace(self) -> str:
        try:
            if _is_in_git(self.workspace):
                raise CellhostError(f"cells can't write to {self.workspace}, from which git runs programs.")
            return self._check_writable(self.workspace)
        except CellhostError as error:
            raise CellhostError(f"Change `workspace` in the settings, or --workspace: {error}") from None

    def _check_writable(self, root: str) -> str:
        if fault := self._fault_in_writing(root):
            raise CellhostError(fault)
        return root

    def _fault_in_writing(self, root: str) -> str | None:
        for path, what in self._protected.items():
            if contains(root, path):
                return f"cells can't write to {root}, which holds {what} ({path})."
            # A home may itself lie inside a project on the import path.
            if contains(path, root) and not contains(path, self._home):
                return f"cells can't write to {root}, which is part of {what} ({path})."
        if self._settings.sandbox.backend == "auto" and contains(root, self._temp):
            return (
                f"cells can't write to {root}, which holds every cell's private temp folder. "
                "Use `tempfile` or $TMPDIR, or choose a folder inside it."
            )
        return None

    @cached_property
    def _temp(self) -> str:
        return os.path.realpath(os.environ.get("TMPDIR") or "/tmp")

    @cached_property
    def _private(self) -> tuple[str, ...]:
        return protected_paths(self._settings)

    @cached_property
    def _protected(self) -> dict[str, str]:
        python = (*python_prefixes(), PACKAGE_DIR, *map(os.path.realpath, self._import_roots))
        return {
            self._home: "the home",
            **dict.fromkeys((path for path in python if path != self._home), "Python's environment"),
            **dict.fromkeys(self._private, "the host's state"),
            os.path.realpath(self._settings.components_dir): "the cells",
        }


def search_path(settings: Settings) -> str:
    """The user's PATH without the folders that cells can write to, for a program that runs unconfined."""
    return PathRules(settings, (), lambda: settings.trusted).search_path


def outside(paths: Iterable[str], roots: Iterable[str]) -> tuple[str, ...]:
    """Those of `paths` that are absolute, fit to show, and under none of `roots`."""
    plain = (os.path.normpath(path) for path in paths if os.path.isabs(path) and path.isprintable())
    return tuple(path for path in plain if not any(contains(root, path) for root in roots))


def _is_in_git(path: str) -> bool:
    return ".git" in path.split(os.sep)
