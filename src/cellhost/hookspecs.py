"""The hooks. An implementation names only the arguments that it wants, and may be a pluggy wrapper.

A hook that gives one result takes the first that isn't None. Plugins passed to `Host` come first, then
installed ones, then the defaults.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from cellhost.errors import Result
from cellhost.records.approvals import Answer, Approval
from cellhost.records.calls import Call, HostApi
from cellhost.records.models import ModelExchange
from cellhost.records.policies import Policy
from cellhost.records.settings import ModelSettings, Settings
from cellhost.records.sources import LoadError, RegistryChange, Source, WatchedFolder
from cellhost.records.specs import CellSpec, CommandSpec, Schema, ToolSpec
from cellhost.records.variables import Variables
from cellhost.sandbox.base import Sandbox

if TYPE_CHECKING:
    from cellhost.models import Model

hookspec = pluggy.HookspecMarker("cellhost")


@hookspec
def cellhost_discover(settings: Settings, host: HostApi, changed: frozenset[Path] | None) -> Iterable[Source] | None:
    """Give all the sources that this plugin knows now. Every plugin's sources count.

    Called at start and at each reload, so it must be quick. `changed` holds the paths that caused the
    reload, and is None when anything may have changed. A plugin that learns of a change calls
    `host.reload([])` from a thread of its own, or has `cellhost_watch` name the file. If it raises, its last
    sources stay. It runs under no lock, on the thread that reloads, so two calls may overlap.
    """


@hookspec
def cellhost_watch(settings: Settings) -> Iterable[Path | WatchedFolder] | None:
    """Give the files whose coming, change or going makes a watching host reload. Called with `cellhost_discover`.

    A path is polled, and a relative one starts at the home. A `WatchedFolder` is followed by events too, if it is
    in the answer that the host gets when it starts.
    """


@hookspec(firstresult=True)
def cellhost_open_sandbox(source: Source, policy: Policy) -> Sandbox | None:
    """Give the sandbox for an untrusted source, usually if `policy.backend` is this plugin's name.

    Called for each revision and policy, even if no worker will be needed, so leave the work to
    `Sandbox.start`. If it raises, the source doesn't load: no other sandbox is tried.
    """


@hookspec(firstresult=True)
def cellhost_build_schema(spec: CellSpec, command: CommandSpec) -> Schema | None:
    """Give one command's JSON Schema, which is advertised, enforced and used to infer the command."""


@hookspec(firstresult=True)
def cellhost_plan_tools(spec: CellSpec) -> list[ToolSpec] | None:
    """Give the tools that a cell is served as, at least one. `spec` has its commands' schemas.

    Tools may share commands. A command that no tool has can't be called.
    """


@hookspec(firstresult=True)
def cellhost_build_tool(
    spec: CellSpec, schemas: Mapping[str, Schema], policy: Policy, tool: ToolSpec
) -> dict[str, Any] | None:
    """Give the chat-completions definition of one planned tool. The name in it is the one that is served.

    `spec` has only that tool's commands, and `schemas` has their schemas by name.
    """


@hookspec(firstresult=True)
def cellhost_infer_command(spec: CellSpec, arguments: Mapping[str, Any], selector: str) -> str | None:
    """Name the command for a call that names none, to a tool with several. Raise `CallError` to run none.

    `spec` has only that tool's commands, and `selector` is the argument that would have named one.
    """


@hookspec(firstresult=True)
def cellhost_open_model(
    settings: ModelSettings, client: object, options: Mapping[str, Any], variables: Variables
) -> "Model | None":
    """Give an agent loop its model, usually if `settings.api` is this plugin's word.

    `client` and `options` are the loop's `client` and `request_options`, and `variables` is the environment with
    the home's .env. Called again for each other model that a run asks for, and after a fork. Raise `CellhostError`
    for what the user must set.
    """


@hookspec(firstresult=True)
def cellhost_before_call(call: Call) -> Result | None:
    """Called once the arguments are checked. A result, or an exception, stops the command from running.

    Under `acall` this and `cellhost_after_call` run on the event loop, so they mustn't block.
    """


@hookspec(firstresult=True)
def cellhost_after_call(call: Call, result: Result) -> Result | None:
    """Called with every call's result, failures too. A result given here replaces it, and so does an exception.

    Every implementation is called, each with the result as the last one left it. Wrappers come after the rest,
    the outermost last, and get that result both as `result` and from their `yield`.
    """


@hookspec(firstresult=True)
def cellhost_approve(approval: Approval) -> Answer | None:
    """Answer for a person: True for once, "always", or False. Asked after the `approve` callbacks."""


@hookspec
def cellhost_source_loaded(source: Source, errors: tuple[LoadError, ...], seconds: float) -> None:
    """Called after each attempt to load a source, on the thread that made it."""


@hookspec
def cellhost_model_replied(exchange: ModelExchange) -> None:
    """Called after each request that an agent loop makes to a model, failed ones too."""


@hookspec
def cellhost_registry_changed(host: HostApi, change: RegistryChange) -> None:
    """Called after each new version of the registry, in order."""


@hookspec
def cellhost_close(host: HostApi) -> None:
    """Called once when the host closes, after its workers have stopped, in each process that has used it."""
