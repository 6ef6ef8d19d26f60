"""Resolves the defaults and a source's grants into its `Policy`."""

import os
import sys
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from typing import NamedTuple

from msgspec.structs import replace

from cellhost.errors import CellhostError
from cellhost.records.hosts import EVERY_HOST, not_allowed
from cellhost.records.policies import Grant, HiddenKey, Policy
from cellhost.records.remedies import Remedy
from cellhost.records.scopes import OWNER, Scope
from cellhost.records.secrets import Secrets
from cellhost.records.settings import Settings
from cellhost.records.sources import Source
from cellhost.sandbox.git_access import identity_file
from cellhost.sandbox.path_rules import PathRules, outside
from cellhost.sandbox.planted_files import guarded_environment
from cellhost.settings.grants import combined, command_line, in_words
from cellhost.settings.places import log_parts, state_path, workspace_of
from cellhost.settings.secrets import secrets_in, source_secrets
from cellhost.system.environment import Environment
from cellhost.system.files import digest

_DEFAULT_MEMORY_MB = 2048
_HARMLESS_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ") + (("SYSTEMROOT", "PATHEXT") if sys.platform == "win32" else ())
_NO_GRANT = Grant()
_GIT_CONFIG = "GIT_CONFIG_SYSTEM"


class _ForGit(NamedTuple):
    """What the owner's cells get so that git works in their workspace."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    env: dict[str, str] = {}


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
        self._settings = settings
        self._environment = environment
        self._paths = PathRules(settings, environment.python_path + editable_roots, is_trusted)
        self._harmless = {name: os.environ[name] for name in _HARMLESS_VARIABLES if name in os.environ}

    def policy(
        self, source: Source, has_rights: bool = True, confined: bool = False, extra: Grant | None = None
    ) -> Policy:
        """`has_rights` is false when another source has the same name. `confined` overrides trust."""
        settings, sandbox = self._settings, self._settings.sandbox
        has_rights = has_rights and not source.data_only
        grant = sandbox.grants.get(source.name, _NO_GRANT) if has_rights else _NO_GRANT
        grant = combined(grant, extra) if extra else grant
        listed = has_rights and settings.whitelists(source.name, source.in_components)
        trusted = not confined and (source.built_in or listed)
        data_dir, log = self._data_and_log(source, OWNER)
        isolated = not trusted and source.sandbox is None
        write = self._paths.writable(grant if isolated else _NO_GRANT) if source.sandbox is None else ()
        if source.in_components:
            self._paths.check_links(source)
        if listed or grant != _NO_GRANT or settings.cells.get(source.name):
            self._paths.check_out_of_reach(source)
        packages = (
            (os.path.join(self._paths.state_folder("packages"), _packages_folder(source.requirements)),)
            if isolated and source.requirements
            else ()
        )
        timeout = grant.timeout or sandbox.timeout
        variables, config = settings.variables, settings.cells.get(source.name, {}) if has_rights else {}
        granted = {name: variables[name] for name in grant.env if name in variables}
        keys = self._hidden_keys(grant) if isolated and grant.secrets else ()
        placeholders = {key.name: key.placeholder for key in keys}
        secrets = [*source_secrets(grant, config, variables), *(self._file_secrets if trusted else ())]
        self._secrets.add(*secrets)
        git = self._for_git if isolated and not source.data_only else _ForGit()
        for_programs = self._paths.toolchains.env | git.env if isolated else {}
        env = (variables.from_file if trusted else {}) | self._harmless | for_programs | granted | placeholders
        if isolated and (config or replace(grant, timeout=None, memory_mb=None) != _NO_GRANT):
            env = guarded_environment(env, self._paths.open_to_cells)
        policy = Policy(
            backend=sandbox.backend,
            trusted=trusted,
            system=self._paths.system if isolated else (),
            toolchains=self._paths.toolchain_paths if isolated else (),
            read=self._paths.readable(source, grant, write) + git.read + packages if isolated else (),
            write=(*write, *git.write, data_dir),
            links=self._paths.links(source, grant) if isolated else (),
            hidden=source.hidden,
            network=grant.network and not keys,
            hosts=_hosts(grant, keys) if isolated else (),
            hidden_keys=keys,
            sockets=self._paths.granted_sockets(grant) if isolated else (),
            env=env,
            memory_mb=grant.memory_mb or _DEFAULT_MEMORY_MB,
            timeout=timeout,
            load_timeout=min(sandbox.load_timeout, timeout),
            idle_timeout=sandbox.idle_timeout,
            home=str(settings.home),
            workspace=self._paths.workspace,
            data_dir=data_dir,
            log_file=log,
            config=variables.expand(config, placeholders),
            limits=settings.limits,
            git_dir=git.write[0] if git.write else None,
            search_path=self._paths.search_path,
            python_path=self._environment.python_path,
            extra_path=packages,
            secrets=tuple(secrets),
        )
        return _data_only(policy) if source.data_only else policy

    def for_scope(self, source: Source, owners: Policy, scope: Scope) -> Policy:
        """The rights that a revision was loaded with, but with a scope's own folders in place of the owner's."""
        if scope == OWNER:
            return owners
        data_dir, log = self._data_and_log(source, scope)
        moved = {owners.workspace: str(workspace_of(self._settings, scope)), owners.data_dir: data_dir}
        git = self._for_git
        return replace(
            owners,
            workspace=moved[owners.workspace],
            data_dir=data_dir,
            log_file=log,
            git_dir=None,
            read=tuple(path for path in owners.read if path not in git.read),
            write=tuple(moved.get(path, path) for path in owners.write if path not in git.write),
            env={name: value for name, value in owners.env.items() if name not in git.env},
        )

    def remedy(self, source: Source, wanted: Grant, has_rights: bool, extra: Grant | None) -> Remedy | None:
        """What to do about a worker's claim that it was refused. None if the sandbox wasn't the cause."""
        policy = self.policy(source, has_rights, confined=True, extra=extra)
        readable = policy.system + policy.read + policy.write
        needed = (part for path in outside(wanted.read, readable) for part in self._paths.needed_to_read(path))
        sent_to = {key.name: key.hosts for key in policy.hidden_keys}
        lacking = Grant(
            network=wanted.network and not policy.network and EVERY_HOST.host not in policy.hosts,
            hosts=() if policy.network else not_allowed(wanted.hosts, policy.hosts),
            secrets={
                name: not_allowed(hosts, sent_to.get(name, ()))
                for name, hosts in wanted.secrets.items()
                if name in sent_to or (name in self._settings.variables and name not in policy.env)
            },
            sockets=outside(wanted.sockets, policy.sockets),
            env=tuple(name for name in wanted.env if name in self._settings.variables and name not in policy.env),
            read=outside(dict.fromkeys(needed), readable),
            write=outside(wanted.write, policy.write),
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
        """Raise `CellhostError` for a grant that no cell may have, or that could have no effect."""
        self._paths.check_effect(grant)
        self._paths.writable(grant)
        self._paths.granted_reads(grant, ())
        self._paths.granted_sockets(grant)
        self._hidden_keys(grant)

    def _hidden_keys(self, grant: Grant) -> tuple[HiddenKey, ...]:
        """A placeholder comes from the name alone, so it tells nothing of the key and outlasts a change of it."""
        if grant.secrets and not find_spec("cryptography"):
            raise CellhostError("`secrets` need an extra: pip install 'cellhost[secrets]'")
        return tuple(
            HiddenKey(name, f"cellhost-secret-{digest(name.encode())[:24]}", value, hosts)
            for name, hosts in grant.secrets.items()
            if (value := self._settings.variables.get(name, "").strip())
        )

    def _data_and_log(self, source: Source, scope: Scope) -> tuple[str, str]:
        name = _escaped(source.state_name or source.origin)
        data_dir = self._paths.data_dir(scope, source.kind, name)
        return data_dir, os.path.join(self._paths.state_folder(*log_parts(scope, source.kind)), f"{name}.log")

    @cached_property
    def _for_git(self) -> _ForGit:
        paths = self._paths
        if file := identity_file(paths.state_folder("cache"), paths.workspace, paths.search_path):
            return _ForGit((*paths.repository.read, file), paths.repository.write, {_GIT_CONFIG: file})
        return _ForGit(*paths.repository)

    @cached_property
    def _file_secrets(self) -> list[str]:
        return [secret for pair in self._settings.variables.from_file.items() for secret in secrets_in(*pair)]


def _hosts(grant: Grant, keys: tuple[HiddenKey, ...]) -> tuple[str, ...]:
    """Keys are swapped in the proxy, so with any, even the whole network is reached through it."""
    if grant.network:
        return (EVERY_HOST.host,) if keys else ()
    return grant.all_hosts


def _data_only(policy: Policy) -> Policy:
    """Its own folder stands in for the workspace. Unconfined, a process still beats the host's own."""
    from cellhost.sandbox.forked import why_unavailable

    backend = "process" if policy.backend == "auto" and why_unavailable() else policy.backend
    return replace(policy, backend=backend, workspace=policy.data_dir, write=(policy.data_dir,), memory_mb=1024)


def _packages_folder(requirements: tuple[str, ...]) -> str:
    """Cells that ask for the same packages share one folder, which none of them can write to."""
    from sysconfig import get_platform

    facts = [sys.implementation.cache_tag, get_platform(), *sorted(requirements)]
    return digest(*(fact.encode() for fact in facts))


def log_file(settings: Settings, kind: str, name: str) -> str:
    return str(state_path(settings, *log_parts(OWNER, kind)) / f"{_escaped(name)}.log")


def _escaped(name: str) -> str:
    if name.isidentifier():
        return name
    return "".join(letter if letter.isalnum() or letter in "_- " else f"%{ord(letter):02x}" for letter in name)
