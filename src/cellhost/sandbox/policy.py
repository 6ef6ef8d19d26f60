"""Resolves the defaults and a source's grants into its `Policy`."""

import os
import sys
from functools import cached_property

from cellhost.environment import PACKAGE_DIR, Environment
from cellhost.errors import CellhostError
from cellhost.files import contains
from cellhost.records import Policy, Source
from cellhost.sandbox.readable import around, python_prefixes, system_paths
from cellhost.settings.model import Settings
from cellhost.settings.reading import expand_variables
from cellhost.worker.protocol import Grant

_DEFAULT_MEMORY_MB = 2048
_HARMLESS_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ") + (("SYSTEMROOT", "PATHEXT") if sys.platform == "win32" else ())
_NO_GRANT = Grant()


class PolicyMaker:
    """Makes policies under one state of the settings and the installed packages."""

    def __init__(self, settings: Settings, environment: Environment, editable_roots: tuple[str, ...]) -> None:
        self._settings = settings
        self._environment = environment
        self._import_roots = environment.python_path + editable_roots
        self._home = str(settings.home)
        self._state = os.path.realpath(settings.state_dir)
        self._workspace = str(settings.workspace_dir)
        self._variables = {name: os.environ[name] for name in _HARMLESS_VARIABLES if name in os.environ}

    def policy(self, source: Source, has_rights: bool = True, confined: bool = False) -> Policy:
        """`has_rights` is false when another source has the same name. `confined` overrides trust."""
        settings, sandbox = self._settings, self._settings.sandbox
        grant = sandbox.grants.get(source.name, _NO_GRANT) if has_rights else _NO_GRANT
        listed = has_rights and settings.whitelists(source.name, source.kind)
        trusted = not confined and (source.kind == "builtin" or listed)
        folder = _folder_name(source)
        data_dir = os.path.join(self._state, "data", source.kind, folder)
        isolated = not trusted and source.sandbox is None
        write = self._writable(grant) if isolated else ()
        timeout = grant.timeout or sandbox.timeout
        return Policy(
            backend=sandbox.backend,
            trusted=trusted,
            system=self._system if isolated else (),
            read=self._readable(source, grant, write) if isolated else (),
            write=(*write, data_dir),
            network=grant.network,
            env=self._variables | {name: os.environ[name] for name in grant.env if name in os.environ},
            memory_mb=grant.memory_mb or _DEFAULT_MEMORY_MB,
            timeout=timeout,
            load_timeout=min(sandbox.load_timeout, timeout),
            idle_timeout=sandbox.idle_timeout,
            workspace=self._workspace,
            data_dir=data_dir,
            log_file=os.path.join(self._state, "logs", f"{folder}.log"),
            config=expand_variables(settings.cells.get(source.name, {})) if has_rights else {},
            limits=settings.limits,
            python_path=self._environment.python_path,
        )

    @cached_property
    def _system(self) -> tuple[str, ...]:
        return system_paths(self._home, self._import_roots)

    def _readable(self, source: Source, grant: Grant, write: tuple[str, ...]) -> tuple[str, ...]:
        granted = self._resolve(grant.read, write)
        return (*source.read, *(path for root in granted for path in around(root, self._home)))

    def _writable(self, grant: Grant) -> tuple[str, ...]:
        roots = (self._workspace, *self._resolve(grant.write, (self._workspace,)))
        for root in roots if grant.write else ():
            self._check_writable(root)
        if self._workspace_fault:
            raise CellhostError(self._workspace_fault)
        return roots

    @cached_property
    def _workspace_fault(self) -> str | None:
        try:
            self._check_writable(self._workspace)
        except CellhostError as error:
            return f"The workspace is unsafe. {error}"
        return None

    def _resolve(self, paths: tuple[str, ...], writable: tuple[str, ...]) -> list[str]:
        """Real paths. One inside a writable root is left out: it adds nothing, and a cell could relink it."""
        absolute = [os.path.normpath(os.path.join(self._home, os.path.expanduser(path))) for path in paths]
        roots = (*writable, *absolute) if paths and writable == (self._workspace,) else writable
        return [
            os.path.realpath(path)
            for path in absolute
            if not any(contains(root, path) and (root != path or root in writable) for root in roots)
        ]

    def _check_writable(self, root: str) -> None:
        for path, what in self._protected.items():
            if contains(root, path):
                raise CellhostError(
                    f"Cells can't write to {root}, which holds {what} ({path}). Pick a narrower folder."
                )
            if contains(path, root) and not contains(path, self._home):
                raise CellhostError(f"Cells can't write to {root}, which is part of {what} ({path}).")

    @cached_property
    def _protected(self) -> dict[str, str]:
        python = (*python_prefixes(), PACKAGE_DIR, *map(os.path.realpath, self._import_roots))
        return (
            {self._home: "the home"}
            | dict.fromkeys((path for path in python if path != self._home), "Python's environment")
            | {
                self._state: "the host's state",
                os.path.realpath(self._settings.components_dir): "the cells",
                os.path.realpath(self._settings.file): "the settings",
            }
        )


def _folder_name(source: Source) -> str:
    name = source.name if source.kind in ("builtin", "folder") else source.origin
    return "".join(letter if letter.isalnum() or letter in "_- " else f"%{ord(letter):02x}" for letter in name)
