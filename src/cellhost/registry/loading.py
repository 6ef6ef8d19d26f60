"""Takes one source down the pipeline: open its sandbox, describe it, and build its tools."""

import os
import re
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from msgspec.structs import replace

from cellhost.errors import CallError, CellhostError
from cellhost.plugins import Plugins
from cellhost.pool.runners import Crew
from cellhost.pool.supervisor import Supervisor
from cellhost.records.policies import Grant, Policy
from cellhost.records.sources import CellInfo, LoadError, Source
from cellhost.records.specs import CellSpec, Description, Problem, Schema, Stage
from cellhost.registry.descriptions import Built, Described, Descriptions
from cellhost.registry.installer import Installer
from cellhost.registry.snapshot import Tool
from cellhost.sandbox.base import Sandbox
from cellhost.sandbox.in_host import InHostSandbox
from cellhost.sandbox.policy import Remedy
from cellhost.schema.portable import portable
from cellhost.schema.soundness import check_sound

_FRAME = re.compile(r'File "(.+)", line (\d+), in')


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


class SourceLoader:
    def __init__(
        self,
        plugins: Plugins,
        supervisor: Supervisor,
        descriptions: Descriptions,
        installer: Installer,
        remedy: Callable[[Source, Grant], Remedy | None],
    ) -> None:
        self._installer = installer
        self._remedy = remedy
        self._plugins = plugins
        self._supervisor = supervisor
        self._descriptions = descriptions
        self._builds_by_default = all(map(plugins.has_only_default, ("cellhost_build_schema", "cellhost_build_tool")))
        self._tells_of_loads = plugins.implements("cellhost_source_loaded")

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

    def load(
        self,
        source: Source,
        policy: Policy,
        known: Described | None = None,
        private: bool = False,
        keep_worker: bool = True,
    ) -> Loaded:
        """Given what is `known`, no worker starts. What a `private` load finds isn't kept."""
        try:
            for folder in policy.extra_path:
                self._installer.ensure(source, folder)
        except Exception as error:
            return Loaded(source, policy, (self._error(source, "install", error),))
        key = None if known or source.sandbox or private else self._descriptions.key(source, policy)
        started = monotonic()
        loaded = self._load(source, policy, known, keep_worker)
        seconds = monotonic() - started
        if key and not loaded.errors:
            self._descriptions.keep(source, key, loaded.described)
        elif key and seconds >= policy.load_timeout:
            self._descriptions.keep_stall(source, key, loaded.errors)
        if self._tells_of_loads:
            self._plugins.notify("cellhost_source_loaded", source=source, errors=loaded.errors, seconds=seconds)
        return loaded

    def corrected(self, loaded: Loaded, description: Description) -> Loaded | None:
        """The same workers under what one of them has just said of itself, if that is news."""
        if not (loaded.crew and loaded.described and (described := loaded.described.corrected_by(description))):
            return None
        self._descriptions.keep(loaded.source, self._descriptions.key(loaded.source, loaded.crew.policy), described)
        return self._build(loaded.source, loaded.crew, described, [])

    def _load(self, source: Source, policy: Policy, known: Described | None, keep_worker: bool) -> Loaded:
        try:
            crew = Crew(self._supervisor, self.open_sandbox(source, policy), policy)
        except Exception as error:
            return Loaded(source, policy, (self._error(source, "sandbox", error),))
        if known:
            return self._build(source, crew, known, [])
        try:
            description = crew.describe(keep_worker)
        except Exception as error:
            crew.retire()
            stage: Stage = "import" if isinstance(error, CallError) else "sandbox"
            return Loaded(source, policy, (self._error(source, stage, error),))
        errors = [self._problem(source, crew, problem) for problem in description.problems]
        return self._build(source, crew, Described.of(description), errors)

    def _build(self, source: Source, crew: Crew, described: Described, errors: list[LoadError]) -> Loaded:
        tools, kept = [], {}
        for class_name, spec in described.cells.items():
            try:
                built = described.built.get(class_name) if self._builds_by_default else None
                kept[class_name] = built = built or self._run_hooks(spec, crew.policy)
                tools.append(_tool(source, crew, *built))
            except Exception as error:
                errors.append(self._error(source, "schema", error))
        described = replace(described, built=kept if self._builds_by_default else {})
        return Loaded(source, crew.policy, tuple(errors), tuple(tools), crew, described)

    def _run_hooks(self, spec: CellSpec, policy: Policy) -> Built:
        hook = self._plugins.hook
        schemas: dict[str, Schema] = {}
        for command in spec.commands:
            schemas[command.name] = portable(hook.cellhost_build_schema(spec=spec, command=command))
            check_sound(command.name, schemas[command.name])
        spec = replace(spec, commands=tuple(replace(item, schema=schemas[item.name]) for item in spec.commands))
        return spec, hook.cellhost_build_tool(spec=spec, schemas=schemas, policy=policy)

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


def _tool(source: Source, crew: Crew, spec: CellSpec, definition: dict[str, Any]) -> Tool:
    info = CellInfo(
        name=definition["function"]["name"],
        spec=spec,
        source=source,
        policy=crew.policy,
        definition=definition,
        confined=crew.sandbox.confines,
        unavailable=_missing_credentials(source, crew.policy, spec) if spec.credentials else None,
    )
    return Tool(info, crew.runner(spec))


def _missing_credentials(source: Source, policy: Policy, spec: CellSpec) -> str | None:
    variables = os.environ if policy.trusted else policy.env
    missing = [
        f"cells.{source.name}.{key} in settings.yaml (or the {variable} environment variable)"
        for key, variable in spec.credentials.items()
        if not policy.config.get(key) and not variables.get(variable)
    ]
    return f"{spec.name} isn't set up. The user must set {' and '.join(missing)}." if missing else None
