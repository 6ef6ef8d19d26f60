"""`BaseCell`, the class that a tool's author inherits from."""

import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from inspect import Parameter, getattr_static, getdoc, isfunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast

from cellhost.errors import CallError, CellhostError, did_you_mean
from cellhost.records.signatures import signature

if TYPE_CHECKING:
    from cellhost.records.calls import Call

CONTEXT_PARAMETERS = ("session_id", "platform_context")

_Command = TypeVar("_Command", bound=Callable[..., Any])


class Running(NamedTuple):
    """What a command can reach of the call that it serves."""

    report: Callable[[str, float | None, float | None], None]
    call: "Call | None" = None
    """In the host."""
    confined_call: object = None
    """In a worker, what stands in for `call`."""


running: ContextVar[Running | None] = ContextVar("running", default=None)


class CommandNotFoundError(CallError):
    """The cell has no command of that name."""

    def __init__(self, command: str, cell_name: str | None = None, known: tuple[str, ...] = ()) -> None:
        choices = f" Its commands are: {', '.join(known)}." if known else ""
        message = f"{cell_name or 'The cell'} has no command {command[:100]!r}."
        super().__init__("unknown_command", message + did_you_mean(command, known) + choices)
        self.command = command
        self.cell_name = cell_name


def needs_approval(command: _Command) -> _Command:
    """Mark a command so that a person must approve each call of it."""
    command.needs_approval = True  # type: ignore[attr-defined]
    return command


def clean_command_name(name: str) -> str:
    """Drop the stray spaces, quotes and brackets that models put around a name."""
    return name.strip().strip(">\"'")


class BaseCell:
    """A tool. Each `_cmd_<name>` method is a command; its signature and docstring are its schema."""

    COMMAND_PREFIX: ClassVar[str] = "_cmd_"

    concurrency: ClassVar[int] = 1
    """How many workers may serve this cell at once. Raise it only if the cell keeps no state."""

    needs: ClassVar[Mapping[str, Any]] = {}
    """The grants that the cell asks its user for, as in `{"secrets": {"API_KEY": ["api.example.com"]}}`."""

    credentials: ClassVar[Mapping[str, str]] = {}
    """Keys that `config` must have, each with the environment variable that can stand in for it."""

    resources: ClassVar[Mapping[str, float]] = {}
    """What a cluster backend reserves for each worker, as in `{"cpus": 2, "gpus": 1}`."""

    # The host sets these three before `__init__` runs.
    config: Mapping[str, Any] = {}
    """The cell's section of `cells` in settings.yaml."""
    data_dir: Path
    """A folder of the cell's own, which outlasts its workers."""
    workspace: Path
    """The folder of files that tools share."""

    @property
    def cell_name(self) -> str:
        """The tool's name. Override it with a property or a plain attribute."""
        return type(self).__name__.lower()

    @property
    def logger(self) -> logging.Logger:
        """A standard logger, whose records reach the host's `cellhost.cells.<cell_name>`."""
        own: logging.Logger | None = vars(self).get("logger")
        return own or logging.getLogger(f"cellhost.cells.{self.cell_name}")

    @logger.setter
    def logger(self, logger: logging.Logger) -> None:
        vars(self)["logger"] = logger

    def current_call(self) -> "Call":
        """The call being served, with its host and its caller's rights.

        In a worker it has only `session_id`, `platform_context` and `require_approval`.
        """
        if current := running.get():
            return current.call or cast("Call", current.confined_call)
        raise CellhostError("current_call() works only inside a command that a host has called.")

    def report_progress(self, message: str = "", done: float | None = None, total: float | None = None) -> None:
        """Tell the caller how the running command is doing."""
        if current := running.get():
            current.report(message, done, total)

    def on_load(self) -> Any:
        """Called in each new worker before its first command. May be `async`."""

    def on_unload(self) -> Any:
        """Called before a worker stops in good order. May be `async`."""

    def run_in_background(self) -> Any:
        """Work to do on a thread of its own once `Host.start_background` is called. For cells in the host.

        It should return soon after `self.current_call().cancellation` is cancelled.
        """

    def get_commands(self) -> dict[str, str]:
        """Each command's docstring, by name, in alphabetical order."""
        return {name: getdoc(method) or "" for name, method in commands_of(self).items()}

    def get_command_params(self) -> dict[str, list[str]]:
        """Each command's parameter names."""
        return {name: list(signature(method).parameters) for name, method in commands_of(self).items()}

    def execute(self, command: str, *args: Any, **kwargs: Any) -> Any:
        """Run a command directly, with no checks, and return its value."""
        return self.__command(command)(*args, **kwargs)

    def execute_with_context(
        self,
        arguments: Mapping[str, Any],
        session_id: str | None = None,
        platform_context: Mapping[str, Any] | None = None,
    ) -> Any:
        """Run `arguments["command"]` directly, passing the context if the command takes it."""
        if not arguments.get("command"):
            return CallError("invalid_arguments", "`command` is missing.").result
        values = {key: arguments[key] for key in arguments if key not in ("command", *CONTEXT_PARAMETERS)}
        method = self.__command(arguments["command"])
        return method(
            **values, **ContextInjector(method, signature(method).parameters).values(session_id, platform_context)
        )

    def __command(self, name: str) -> Callable[..., Any]:
        commands = commands_of(self)
        name = clean_command_name(name)
        if name not in commands:
            raise CommandNotFoundError(name, self.cell_name, tuple(commands))
        return commands[name]


def commands_of(cell: BaseCell) -> dict[str, Callable[..., Any]]:
    """A cell's command methods by name, inherited ones and those set on the instance too."""
    prefix = cell.COMMAND_PREFIX
    # `dir` would touch all of `object`'s names, and each touch copies a page that workers share.
    scopes = [vars(cell), *(vars(base) for base in type(cell).__mro__ if base not in (BaseCell, object))]
    return {
        attribute.removeprefix(prefix): getattr(cell, attribute)
        for attribute in sorted(name for scope in scopes for name in scope if name.startswith(prefix))
        if not isinstance(getattr_static(cell, attribute, None), property) and callable(getattr(cell, attribute))
    }


class ContextInjector:
    """Gives `session_id` and `platform_context` to a method that names them or takes `**kwargs`."""

    def __init__(self, method: Callable[..., Any], parameters: Mapping[str, Parameter]) -> None:
        # A decorator must be able to pass them on.
        layers = (
            [parameters, signature(method, follow_wrapped=False).parameters] if _is_wrapper(method) else [parameters]
        )
        self._wanted = [name for name in CONTEXT_PARAMETERS if all(_takes(layer, name) for layer in layers)]
        if hides_signature(method):
            self._wanted = []
        self._has_default = {name for name, item in parameters.items() if item.default is not item.empty}

    def values(self, session_id: str | None, platform_context: Mapping[str, Any] | None) -> dict[str, Any]:
        if not self._wanted:
            return {}
        given = {"session_id": session_id, "platform_context": platform_context or {}}
        return {name: given[name] for name in self._wanted if given[name] or name not in self._has_default}


def hides_signature(method: Callable[..., Any]) -> bool:
    """Whether this is the bare `(*args, **kwargs)` of a decorator that lacks `functools.wraps`."""
    if getattr(method, "__name__", BaseCell.COMMAND_PREFIX).startswith(BaseCell.COMMAND_PREFIX):
        return False
    kinds = [parameter.kind for parameter in signature(method).parameters.values()]
    return kinds == [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]


def _is_wrapper(method: Callable[..., Any]) -> bool:
    return hasattr(method, "__wrapped__") and isfunction(getattr(method, "__func__", method))


def _takes(parameters: Mapping[str, Parameter], name: str) -> bool:
    return name in parameters or any(item.kind is item.VAR_KEYWORD for item in parameters.values())
