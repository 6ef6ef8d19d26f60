"""Resolves the defaults and a source's grants into its `Policy`."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from cellhost.errors import CellhostError
from cellhost.records.policies import Grant, Policy
from cellhost.records.sources import Source
from cellhost.sandbox.planted_files import guarded_environment
from cellhost.sandbox.readable import around, python_prefixes, system_paths
from cellhost.settings.grants import combined, command_line, in_words
from cellhost.settings.model import Settings
from cellhost.settings.places import protected_paths, state_path
from cellhost.settings.secrets import secrets_in, source_secrets
from cellhost.settings.variables import TRUST_REMEDY
from cellhost.system.environment import PACKAGE_DIR, Environment
from cellhost.system.files import contains, digest
from cellhost.system.secrets import Secrets

_DEFAULT_MEMORY_MB = 2048
_HARMLESS_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ") + (("SYSTEMROOT", "PATHEXT") if sys.platform == "win32" else ())
_NO_GRANT = Grant()


class Remedy(NamedTuple):
    grant: Grant | None
    """What would allow it, if anything may."""
    advice: str


class PolicyMaker:
    """Makes policies under one state of the settings and the installed packages."""

    def __init__(
        self,
        settings: Settings,
        environment: Environment,
        editable_roots: tuple[str, ...],
        is_trusted: Callable[[], bool] = lambda: True,
        secrets: Secrets | None = None,
    ) -> None:
        """`secrets` is told each one that a policy hands out."""
        self._secrets = secrets or Secrets()
        self._is_trusted = is_trusted
        self._settings = settings
        self._environment = environment
        self._import_roots = environment.python_path + editable_roots
        self._home = str(settings.home)
        self._state = os.path.realpath(settings.state_dir)
        self._workspace = str(settings.workspace_dir)
        self._state_folders: dict[tuple[str, ...], str] = {}
        self._harmless = {name: os.environ[name] for name in _HARMLESS_VARIABLES if name in os.environ}

    def policy(
        self, source: Source, has_rights: bool = True, confined: bool = False, extra: Grant | None = None
    ) -> Policy:
        """`has_rights` is false when another source has the same name. `confined` overrides trust."""
        settings, sandbox = self._settings, self._settings.sandbox
        is_parser = source.kind == "parser"
        has_rights = has_rights and not is_parser
        grant = sandbox.grants.get(source.name, _NO_GRANT) if has_rights else _NO_GRANT
        grant = combined(grant, extra) if extra else grant
        listed = has_rights and settings.whitelists(source.name, source.in_components)
        trusted = not confined and (source.built_in or listed)
        name = source.state_name or (source.name if source.kind == "mcp" else source.origin)
        data_dir = self._data_dir(source.kind, name)
        isolated = not trusted and source.sandbox is None
        write = self._writable(grant if isolated else _NO_GRANT) if source.sandbox is None else ()
        if source.in_components:
            self._check_links(source)
        if listed or grant != _NO_GRANT or settings.cells.get(source.name):
            self._check_out_of_reach(source)
        packages = (
            (os.path.join(self._state_folder("packages"), _packages_folder(source.requirements)),)
            if isolated and source.requirements
            else ()
        )
        timeout = grant.timeout or sandbox.timeout
        variables, config = settings.variables, settings.cells.get(source.name, {}) if has_rights else {}
        granted = {name: variables[name] for name in grant.env if name in variables}
        secrets = [*source_secrets(grant, config, variables), *(self._file_secrets if trusted else ())]
        self._secrets.add(*secrets)
        env = (variables.from_file if trusted else {}) | self._harmless | granted
        if isolated and (config or replace(grant, timeout=None, memory_mb=None) != _NO_GRANT):
            env = guarded_environment(env, self._open_to_cells)
        policy = Policy(
            backend=sandbox.backend,
            trusted=trusted,
            system=self._system if isolated else (),
            read=self._readable(source, grant, write) + packages if isolated else (),
            write=(*write, data_dir),
            network=grant.network,
            env=env,
            memory_mb=grant.memory_mb or _DEFAULT_MEMORY_MB,
            timeout=timeout,
            load_timeout=min(sandbox.load_timeout, timeout),
            idle_timeout=sandbox.idle_timeout,
            home=self._home,
            workspace=self._workspace,
            data_dir=data_dir,
            log_file=os.path.join(self._state_folder("logs", source.kind), f"{_escaped(name)}.log"),
            config=variables.expand(config),
            limits=settings.limits,
            python_path=self._environment.python_path,
            extra_path=packages,
            secrets=tuple(secrets),
        )
        return _for_parser(policy) if is_parser else policy

    def remedy(self, source: Source, wanted: Grant, has_rights: bool, extra: Grant | None) -> Remedy | None:
        """What to do about a worker's claim that it was refused. None if the sandbox wasn't the cause."""
        policy = self.policy(source, has_rights, extra=extra)
        lacking = Grant(
            network=wanted.network and not policy.network,
            env=tuple(name for name in wanted.env if name in self._settings.variables and name not in policy.env),
            read=_outside(wanted.read, policy.system + policy.read + policy.write),
            write=_outside(wanted.write, policy.write),
        )
        if lacking == _NO_GRANT:
            return None
        refusal = f"The sandbox doesn't allow {source.name} {in_words(lacking)}."
        try:
            self.check(lacking)
        except CellhostError as error:
            return Remedy(None, f"{refusal} No grant can: {error}")
        if not has_rights:
            return Remedy(None, f"{refusal} Another source is named {source.name} too, so rename one to grant it.")
        line = command_line(source.name, lacking, self._settings.home)
        return Remedy(lacking, f"{refusal} To allow it, the user can run: {line}")

    def check(self, grant: Grant) -> None:
        """Raise `CellhostError` for a grant that no cell may have."""
        self._writable(grant)
        self._granted_reads(grant, ())

    @cached_property
    def _file_secrets(self) -> list[str]:
        return [secret for pair in self._settings.variables.from_file.items() for secret in secrets_in(*pair)]

    def _state_folder(self, *parts: str) -> str:
        """Looked up once, as every source of a kind shares it."""
        if parts not in self._state_folders:
            self._state_folders[parts] = self._followed(*parts)
        return self._state_folders[parts]

    def _data_dir(self, kind: str, name: str) -> str:
        folder = f"{self._state_folder('data', kind)}{os.sep}{_escaped(name)}"
        return self._followed("data", kind, _escaped(name)) if os.path.islink(folder) else folder

    def _followed(self, *parts: str) -> str:
        """A link may move a part of the state, but not onto the rest of it, the workspace or anything else of ours."""
        real, plain = str(state_path(self._settings, *parts)), os.path.join(self._state, *parts)
        if real != plain:
            if not self._is_trusted():
                raise CellhostError(f"This home isn't trusted, and a link leads {plain} elsewhere. {TRUST_REMEDY}")
            if contains(real, self._workspace) or _is_in_git(real):
                raise CellhostError(f"A link leads {plain} to {real}, which has another use. Remove that link.")
            if fault := self._fault_in_writing(real):
                raise CellhostError(f"A link leads {plain} astray, so remove it: {fault}")
        return real

    @cached_property
    def _system(self) -> tuple[str, ...]:
        return system_paths(self._home, self._import_roots)

    def _readable(self, source: Source, grant: Grant, write: tuple[str, ...]) -> tuple[str, ...]:
        links = [path for path in source.read if os.path.islink(path)]
        roots = (*map(self._link_target, links), *(self._granted_reads(grant, write) if grant.read else ()))
        plain = (path for path in source.read if path not in links)
        return (*plain, *(path for root in roots if root for path in around(root, self._home, self._private)))

    def _check_links(self, source: Source) -> None:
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

    def _check_out_of_reach(self, source: Source) -> None:
        """Whoever can rewrite a source has its rights."""
        for file in source.files:
            if not _outside([real := os.path.realpath(os.path.join(source.root, file))], self._open_to_cells):
                raise CellhostError(f"It has rights in the settings, but cells can rewrite its file {real}. Move that.")

    @cached_property
    def _open_to_cells(self) -> list[str]:
        granted = (path for grant in self._settings.sandbox.grants.values() for path in self._absolute(grant.write))
        safe = (path for path in map(os.path.realpath, granted) if self._fault_in_writing(path) is None)
        return [self._workspace, os.path.join(self._state, "data"), *safe]

    def _link_target(self, path: str) -> str | None:
        """A cell's folder may be a link, but never one into the host's state, or a stranger's out of the home."""
        real = os.path.realpath(path)
        return None if self._is_private(real) or self._leaves_untrusted_home(real) else real

    def _is_private(self, real: str) -> bool:
        return any(contains(private, real) for private in self._private)

    def _leaves_untrusted_home(self, real: str) -> bool:
        return not contains(self._home, real) and not self._is_trusted()

    def _granted_reads(self, grant: Grant, write: tuple[str, ...]) -> list[str]:
        roots = [self._resolved(path) for path in self._absolute(grant.read) if _outside([path], write)]
        for root in roots:
            if self._is_private(root):
                raise CellhostError(f"cells can't read {root}, which is the host's own.")
        return roots

    def _writable(self, grant: Grant) -> tuple[str, ...]:
        """A path inside another writable one is left out: it adds nothing, and a cell could relink it."""
        roots = [self._checked_workspace]
        for path in sorted(self._absolute(grant.write)):
            if _outside([path], roots):
                roots += [path]
        return (roots[0], *(self._check_writable(self._resolved(root)) for root in roots[1:]))

    def _resolved(self, granted: str) -> str:
        """A link where some cell can write may be that cell's way of steering another's grant."""
        path = granted
        while (parent := os.path.dirname(path)) != path:
            if os.path.islink(path) and any(contains(root, os.path.realpath(parent)) for root in self._open_to_cells):
                raise CellhostError(f"cells can change where the link {path} leads. Grant the real path instead.")
            path = parent
        return os.path.realpath(granted)

    def _absolute(self, paths: tuple[str, ...]) -> list[str]:
        return [os.path.normpath(os.path.join(self._home, os.path.expanduser(path))) for path in paths]

    @cached_property
    def _checked_workspace(self) -> str:
        try:
            if _is_in_git(self._workspace):
                raise CellhostError(f"cells can't write to {self._workspace}, from which git runs programs.")
            return self._check_writable(self._workspace)
        except CellhostError as error:
            raise CellhostError(f"Change `workspace` in the settings: {error}") from None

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


def _for_parser(policy: Policy) -> Policy:
    """A parser is sent its file, so it needs no workspace. Unconfined, a process still beats the host's own."""
    from cellhost.sandbox.forked import why_unavailable

    backend = "process" if policy.backend == "auto" and why_unavailable() else policy.backend
    return replace(policy, backend=backend, workspace=policy.data_dir, write=(policy.data_dir,), memory_mb=1024)


def _is_in_git(path: str) -> bool:
    return ".git" in path.split(os.sep)


def _packages_folder(requirements: tuple[str, ...]) -> str:
    """Cells that ask for the same packages share one folder, which none of them can write to."""
    from sysconfig import get_platform

    facts = [sys.implementation.cache_tag, get_platform(), *sorted(requirements)]
    return digest(*(fact.encode() for fact in facts))


def _outside(paths: Iterable[str], roots: Iterable[str]) -> tuple[str, ...]:
    """Those of `paths` that are absolute, fit to show, and under none of `roots`."""
    plain = (os.path.normpath(path) for path in paths if os.path.isabs(path) and path.isprintable())
    return tuple(path for path in plain if not any(contains(root, path) for root in roots))


def log_file(settings: Settings, kind: str, name: str) -> str:
    return str(state_path(settings, "logs", kind) / f"{_escaped(name)}.log")


def _escaped(name: str) -> str:
    if name.isidentifier():
        return name
    return "".join(letter if letter.isalnum() or letter in "_- " else f"%{ord(letter):02x}" for letter in name)
