"""Takes one source down the pipeline: open its sandbox, describe it, and build its tools."""

import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from time import monotonic
from typing import Literal, NamedTuple, cast

from msgspec.structs import replace

from cellhost.errors import CallError, CellhostError
from cellhost.plugins import Plugins
from cellhost.pool.pacing import is_overloaded
from cellhost.pool.runners import WorkerGroup
from cellhost.pool.supervisor import Supervisor
from cellhost.records.policies import Grant, Policy
from cellhost.records.remedies import Remedy
from cellhost.records.scopes import Scope
from cellhost.records.sources import CellInfo, LoadError, Source
from cellhost.records.specs import CellSpec, Description, Problem, Stage
from cellhost.registry.building import Built, ToolBuilder
from cellhost.registry.descriptions import Described, Descriptions
from cellhost.registry.snapshot import Tool
from cellhost.sandbox.base import Sandbox
from cellhost.sandbox.in_host import InHostSandbox
from cellhost.settings.grants import as_declared
from cellhost.settings.live import LiveSettings
from cellhost.settings.secrets import credential_secrets

_FRAME = re.compile(r'File "(.+)", line (\d+), in')
_LEASE_SECONDS = 3.0
"""How long a first try at an import keeps others from its core. A second has it for as long as it takes."""


class Loaded(NamedTuple):
    """One attempt at one revision. It may have both tools and errors, since a source may hold several cells."""

    source: Source
    policy: Policy | None
    errors: tuple[LoadError, ...] = ()
    tools: tuple[Tool, ...] = ()
    workers: WorkerGroup | None = None
    described: Described | None = None
    timeout: Literal["hung", "starved"] | None = None
    """Why it ran out of time, if it did: by its own doing, or because the machine was busy."""

    def retire(self) -> None:
        if self.workers:
            self.workers.retire()


class SourceLoader:
    def __init__(
        self,
        plugins: Plugins,
        supervisor: Supervisor,
        settings: LiveSettings,
        descriptions: Descriptions,
        remedy: Callable[[Source, Grant], Remedy | None],
        policy_for: Callable[[Source, Policy, Scope], Policy],
    ) -> None:
        self._remedy = remedy
        self._policy_for = policy_for
        self._settings = settings
        self._plugins = plugins
        self._supervisor = supervisor
        self._descriptions = descriptions
        self._builder = ToolBuilder(plugins)
        self._tells_of_loads = plugins.implements("cellhost_source_loaded")

    def open_sandbox(self, source: Source, policy: Policy) -> Sandbox:
        if source.sandbox:
            return cast(Sandbox, source.sandbox)
        if policy.trusted:
            return InHostSandbox(source, policy)
        if broken := self._plugins.broken_sandbox:
            raise CellhostError(f"The sandbox plugin {broken} is broken. Fix it, or list it in blocked_plugins.")
        sandbox = self._plugins.hook.cellhost_open_sandbox(source=source, policy=policy)
        if not isinstance(sandbox, Sandbox):
            raise CellhostError(
                f"No plugin gave a sandbox for the backend {policy.backend!r}. "
                "Install its plugin, or change sandbox.backend. `cellhost plugins` lists them."
            )
        needs_broker = policy.hidden_keys or (sandbox.confines and (policy.hosts or policy.sockets))
        if needs_broker and not sandbox.brokers_connections:
            sandbox.close()
            raise CellhostError(
                f"The backend {policy.backend!r} can't enforce the `hosts`, `sockets` or `secrets` of {source.name}. "
                "Revoke those, or set sandbox.backend to `auto`."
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
        key = None if known or source.sandbox or private else self._descriptions.key(source, policy)
        started = monotonic()
        loaded = self._load(source, policy, known, keep_worker, _LEASE_SECONDS)
        if loaded.timeout == "starved":
            loaded.retire()
            loaded = self._load(source, policy, known, keep_worker, policy.load_timeout)
        if loaded.errors and not keep_worker and not loaded.timeout:  # It may need what such a worker goes without.
            loaded.retire()
            loaded = self._load(source, policy, known, True, _LEASE_SECONDS)
        seconds = monotonic() - started
        if loaded.errors:
            mask = self._settings.secrets.mask
            loaded = loaded._replace(errors=tuple(replace(item, message=mask(item.message)) for item in loaded.errors))
        if key and not loaded.errors:
            self._keep(source, key, loaded.described)
        if key:
            self._descriptions.keep_hang(source, key, loaded.errors if loaded.timeout == "hung" else ())
        if self._tells_of_loads:
            self._plugins.notify("cellhost_source_loaded", source=source, errors=loaded.errors, seconds=seconds)
        return loaded

    def corrected(self, loaded: Loaded, description: Description) -> Loaded | None:
        """The same workers under what one of them has just said of itself, if that is news."""
        if not (loaded.workers and loaded.described and (described := loaded.described.corrected_by(description))):
            return None
        self._keep(loaded.source, self._descriptions.key(loaded.source, loaded.workers.policy), described)
        return self._build(loaded.source, loaded.workers, described, [])

    def _keep(self, source: Source, key: str, described: Described | None) -> None:
        """A description that holds a secret stays off the disk."""
        self._descriptions.keep(source, key, None if self._settings.secrets.found_in(described) else described)

    def _load(self, source: Source, policy: Policy, known: Described | None, keep_worker: bool, lease: float) -> Loaded:
        open_for = None if source.sandbox else partial(self._open_for, source, policy)
        try:
            workers = WorkerGroup(self._supervisor, self.open_sandbox(source, policy), policy, open_for)
        except Exception as error:
            return Loaded(source, policy, (self._error(source, "sandbox", error),))
        if known:
            return self._build(source, workers, known, [])
        try:
            with nullcontext() if workers.sandbox.reentrant else self._supervisor.pacer.core(lease):
                started = monotonic()
                description = workers.describe(keep_worker)
        except Exception as error:
            workers.retire()
            stage: Stage = "import" if isinstance(error, CallError) else "sandbox"
            failed = Loaded(source, policy, (self._error(source, stage, error),))
            timed_out = isinstance(error, CallError) and error.error_type == "timeout"
            # A worker that had to be killed has said nothing of the cause.
            return _timed_out(failed, starved=is_overloaded()) if timed_out else failed
        errors = [self._problem(source, workers, problem) for problem in description.problems]
        loaded = self._build(source, workers, Described.of(description), errors)
        if description.problems and monotonic() - started >= policy.load_timeout:
            return _timed_out(loaded, starved=any(problem.starved for problem in description.problems))
        return loaded

    def _open_for(self, source: Source, owners: Policy, scope: Scope) -> tuple[Sandbox, Policy]:
        policy = self._policy_for(source, owners, scope)
        return self.open_sandbox(source, policy), policy

    def _build(self, source: Source, workers: WorkerGroup, described: Described, errors: list[LoadError]) -> Loaded:
        tools, kept = [], {}
        for key, spec in described.cells.items():
            try:
                built = described.built.get(key) if self._builder.is_default else None
                kept[key] = built = built or self._builder.build(spec, workers.policy)
                tools += self._tools(source, workers, spec, built)
            except Exception as error:
                errors.append(self._error(source, "schema", error))
        described = replace(described, built=kept if self._builder.is_default else {})
        return Loaded(source, workers.policy, tuple(errors), tuple(tools), workers, described)

    def _problem(self, source: Source, workers: WorkerGroup, problem: Problem) -> LoadError:
        remedy = problem.wanted and workers.sandbox.confines and self._remedy(source, problem.wanted)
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

    def _tools(self, source: Source, workers: WorkerGroup, spec: CellSpec, built: tuple[Built, ...]) -> list[Tool]:
        secrets, policy = self._settings.secrets, workers.policy
        if spec.credentials:
            secrets.add(*credential_secrets(spec.credentials, policy))
        unavailable = self._missing_credentials(source, policy, spec) if spec.credentials else None
        infos = [
            CellInfo(
                name=tool.name,
                spec=tool.spec,
                source=source,
                policy=policy,
                definition=secrets.mask(tool.definition),
                confined=workers.sandbox.confines,
                selector=tool.selector,
                overlapping=tool.overlapping,
                unavailable=unavailable,
            )
            for tool in built
        ]
        runner = workers.runner(spec)
        return [Tool(info, runner) for info in infos]

    def _missing_credentials(self, source: Source, policy: Policy, spec: CellSpec) -> str | None:
        variables = self._settings.current.variables
        visible = variables if policy.trusted else policy.env
        missing = {
            key: name for key, name in spec.credentials.items() if not (policy.config.get(key) or visible.get(name))
        }
        if not missing:
            return None
        unset = [
            f"cells.{source.name}.{key} in settings.yaml (or the {name} environment variable"
            + (")" if policy.trusted else f", with the grant `{_flag_for(name, spec.needs)}`)")
            for key, name in missing.items()
            if not variables.get(name)
        ]
        advice = [f"The user must set {' and '.join(unset)}.{variables.unread_note()}"] if unset else []
        withheld = tuple(filter(variables.get, missing.values()))
        if withheld and (remedy := self._remedy(source, as_declared(Grant(env=withheld), spec.needs))):
            advice.append(remedy.advice)
        return " ".join([f"{spec.name} isn't set up.", *advice])


def _flag_for(variable: str, needs: Grant) -> str:
    return " ".join(f"--secret {variable}={host}" for host in needs.secrets.get(variable, ())) or f"--env {variable}"


def _timed_out(loaded: Loaded, starved: bool) -> Loaded:
    if not starved:
        return loaded._replace(timeout="hung")
    note = "The machine was busy, so it will be tried again."
    errors = tuple(replace(error, message=f"{error.message} {note}") for error in loaded.errors)
    return loaded._replace(errors=errors, timeout="starved")
