"""Takes one source down the pipeline: open its sandbox, describe it, and build its tools."""

import os
import re
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cellhost.cache import Cache
from cellhost.errors import CallError, CellhostError
from cellhost.files import digest, signature
from cellhost.plugins import Plugins
from cellhost.records import CellInfo, LoadError, Policy, Source
from cellhost.registry.snapshot import Tool
from cellhost.sandbox.base import Sandbox
from cellhost.sandbox.dependencies import Installer
from cellhost.sandbox.in_host import InHostSandbox
from cellhost.sandbox.policy import Remedy
from cellhost.sandbox.runners import Crew
from cellhost.sandbox.supervisor import Supervisor
from cellhost.schema.docstrings import documented
from cellhost.schema.portable import portable
from cellhost.schema.soundness import check_sound
from cellhost.worker.protocol import CellSpec, Description, Grant, Problem, Schema, Stage

_MAX_IMPORTED = 2000
_FRAME = re.compile(r'File "(.+)", line (\d+), in')


class Described(msgspec.Struct, frozen=True):
    """A description as the host keeps it."""

    cells: tuple[CellSpec, ...]
    """With their docstrings read."""
    digests: tuple[str, ...]
    """Of each cell as its worker told it, to notice a worker that tells it differently."""
    imported: dict[str, tuple[int, ...]]

    @property
    def is_current(self) -> bool:
        return all(signature(path) == was for path, was in self.imported.items())


class Loaded(NamedTuple):
    """One attempt at one revision. It may have both tools and errors, since a source may hold several cells."""

    source: Source
    policy: Policy | None
    errors: tuple[LoadError, ...] = ()
    tools: tuple[Tool, ...] = ()
    crew: Crew | None = None
    described: Described | None = None

    def retire(self) -> None:
        if self.crew:
            self.crew.retire()


_decode_described = msgspec.json.Decoder(Described)
_decode_errors = msgspec.json.Decoder(tuple[LoadError, ...])


class SourceLoader:
    def __init__(
        self,
        plugins: Plugins,
        supervisor: Supervisor,
        cache: Cache,
        installer: Installer,
        remedy: Callable[[Source, Grant], Remedy | None],
    ) -> None:
        self._installer = installer
        self._remedy = remedy
        self._plugins = plugins
        self._supervisor = supervisor
        self._cache = cache

    def open_sandbox(self, source: Source, policy: Policy) -> Sandbox:
        if source.sandbox:
            return source.sandbox
        if policy.trusted:
            return InHostSandbox(source, policy)
        if broken := self._plugins.broken_sandbox:
            raise CellhostError(f"The sandbox plugin {broken} is broken. Mend it, or list it in blocked_plugins.")
        sandbox = self._plugins.hook.cellhost_open_sandbox(source=source, policy=policy)
        if not isinstance(sandbox, Sandbox):
            raise CellhostError(
                f"No plugin gave a sandbox for the backend {policy.backend!r}. "
                "Install its plugin, or change sandbox.backend. `cellhost plugins` lists them."
            )
        return sandbox

    def recall(self, source: Source, policy: Policy, stamp: str) -> Described | None:
        """The description from an earlier run, if nothing that it depends on has changed."""
        if source.sandbox or (policy.trusted and source.kind != "builtin"):
            return None  # Its `on_load` may start something that the user counts on.
        if not all(map(os.path.isdir, policy.extra_path)):
            return None
        described = self._cache.get(f"cells {source.origin}", _key(source, policy, stamp), _decode_described)
        return described if described and described.is_current else None

    def recall_stall(self, source: Source, policy: Policy, stamp: str) -> tuple[LoadError, ...] | None:
        """The errors of an earlier load that ran out of time, which a start shouldn't wait for again."""
        return self._cache.get(f"stall {source.origin}", _key(source, policy, stamp), _decode_errors)

    def load(
        self, source: Source, policy: Policy, stamp: str, known: Described | None = None, private: bool = False
    ) -> Loaded:
        """Given what is `known`, no worker starts. What a `private` load finds isn't kept."""
        try:
            for folder in policy.extra_path:
                self._installer.ensure(source, folder)
        except Exception as error:
            return Loaded(source, policy, (self._error(source, "install", error),))
        started = monotonic()
        loaded = self._load(source, policy, known)
        seconds = monotonic() - started
        if known is None and source.sandbox is None and not private:
            key = _key(source, policy, stamp)
            if not loaded.errors:
                self._cache.put(f"cells {source.origin}", key, loaded.described)
            elif seconds >= policy.load_timeout:
                self._cache.put(f"stall {source.origin}", key, loaded.errors)
        if self._plugins.implements("cellhost_source_loaded"):
            self._plugins.notify("cellhost_source_loaded", source=source, errors=loaded.errors, seconds=seconds)
        return loaded

    def corrected(self, loaded: Loaded, description: Description, stamp: str) -> Loaded | None:
        """The same workers under what one of them has just said of itself, if that is news."""
        assert loaded.described
        assert loaded.crew
        if {*map(_digest, description.cells)} <= {*loaded.described.digests}:
            return None
        fresh = _describe(description)
        cells = {spec.class_name: (spec, mark) for item in (loaded.described, fresh) for spec, mark in _pairs(item)}
        specs, digests = zip(*cells.values(), strict=True)
        described = Described(specs, digests, loaded.described.imported | fresh.imported)
        self._cache.put(f"cells {loaded.source.origin}", _key(loaded.source, loaded.crew.policy, stamp), described)
        return self._build(loaded.source, loaded.crew, described, [])

    def _load(self, source: Source, policy: Policy, known: Described | None) -> Loaded:
        try:
            crew = Crew(self._supervisor, self.open_sandbox(source, policy), policy)
        except Exception as error:
            return Loaded(source, policy, (self._error(source, "sandbox", error),))
        if known:
            return self._build(source, crew, known, [])
        try:
            description = crew.describe()
        except Exception as error:
            crew.retire()
            return Loaded(
                source,
                policy,
                (self._error(source, "import" if isinstance(error, CallError) else "sandbox", error),),
            )
        errors = [self._problem(source, crew, problem) for problem in description.problems]
        return self._build(source, crew, _describe(description), errors)

    def _build(self, source: Source, crew: Crew, described: Described, errors: list[LoadError]) -> Loaded:
        tools = []
        for spec in described.cells:
            try:
                tools.append(self._tool(source, crew, spec))
            except Exception as error:
                errors.append(self._error(source, "schema", error))
        return Loaded(source, crew.policy, tuple(errors), tuple(tools), crew, described)

    def _tool(self, source: Source, crew: Crew, spec: CellSpec) -> Tool:
        hook = self._plugins.hook
        schemas: dict[str, Schema] = {}
        for command in spec.commands:
            schemas[command.name] = portable(hook.cellhost_build_schema(spec=spec, command=command))
            check_sound(command.name, schemas[command.name])
        spec = replace(spec, commands=tuple(replace(item, schema=schemas[item.name]) for item in spec.commands))
        definition: dict[str, Any] = hook.cellhost_build_tool(spec=spec, schemas=schemas, policy=crew.policy)
        info = CellInfo(
            name=definition["function"]["name"],
            spec=spec,
            source=source,
            policy=crew.policy,
            definition=definition,
            confined=crew.sandbox.confines,
            unavailable=_missing_credentials(source, crew.policy, spec),
        )
        tool = Tool(info, crew.runner(spec))
        tool.definition_json  # noqa: B018 (a definition that isn't JSON must fail here, not in every request)
        return tool

    def _problem(self, source: Source, crew: Crew, problem: Problem) -> LoadError:
        remedy = problem.wanted and crew.sandbox.confines and self._remedy(source, problem.wanted)
        return LoadError(
            source.origin, problem.stage, f"{problem.message}. {remedy.advice}" if remedy else problem.message
        )

    def _error(self, source: Source, stage: Stage, error: Exception) -> LoadError:
        message = str(error) if isinstance(error, CellhostError) else self._plugins.blame(error)
        details = error.details if isinstance(error, CallError) else {}
        if sites := _FRAME.findall(details.get("traceback", "")):
            file, line = sites[-1]
            place = os.path.relpath(file, os.path.dirname(source.root)) if source.files else file
            message = f"{place}, line {line}: {message}"
        elif output := details.get("stderr"):
            message = f"{message} Its last output: {output[-500:]}"
        return LoadError(source.origin, stage, message)


def _describe(description: Description) -> Described:
    return Described(
        cells=tuple(map(documented, description.cells)),
        digests=tuple(map(_digest, description.cells)),
        imported={path: signature(path) for path in description.imported[:_MAX_IMPORTED]},
    )


def _pairs(described: Described) -> list[tuple[CellSpec, str]]:
    return list(zip(described.cells, described.digests, strict=True))


def _digest(spec: CellSpec) -> str:
    return digest(msgspec.json.encode(spec))


def _key(source: Source, policy: Policy, stamp: str) -> str:
    return digest(
        msgspec.json.encode([stamp, source.revision, source.module, source.class_name, replace(policy, system=())])
    )


def _missing_credentials(source: Source, policy: Policy, spec: CellSpec) -> str | None:
    variables = os.environ if policy.trusted else policy.env
    missing = [
        f"cells.{source.name}.{key} in settings.yaml (or the {variable} environment variable)"
        for key, variable in spec.credentials.items()
        if not policy.config.get(key) and not variables.get(variable)
    ]
    return f"{spec.name} isn't set up. The user must set {' and '.join(missing)}." if missing else None
