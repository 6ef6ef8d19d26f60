"""Loads a source's cells and runs their commands: the same code in a worker and in the host."""

import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from time import monotonic
from types import ModuleType
from typing import Any

import msgspec

from cellhost.cell import BaseCell, CommandNotFoundError, Running, commands_of, running
from cellhost.errors import CellhostError
from cellhost.records import values
from cellhost.records.attachments import limits_in_force
from cellhost.records.specs import BACKGROUND, CellSpec, Description, Problem, Stage
from cellhost.worker.command import Command
from cellhost.worker.failures import Explainer
from cellhost.worker.importer import PACKAGE, SourceImporter
from cellhost.worker.lost_files import LostFiles
from cellhost.worker.protocol import Boot, Failure, Request

_log = logging.getLogger("cellhost")


class Runtime:
    """The live cells of one source. `wait` runs an awaitable to its end.

    `prepare` sees each cell before its `__init__`.
    """

    def __init__(
        self,
        boot: Boot,
        package: str,
        wait: Callable[[Awaitable[Any]], Any],
        prepare: Callable[[BaseCell], None] = lambda cell: None,
    ) -> None:
        self.importer = SourceImporter(package, boot.root, boot.files)
        self.explainer = Explainer(boot, in_worker=package == PACKAGE)
        self.stage: Stage = "import"
        self._boot = boot
        self._wait = wait
        self._prepare = prepare
        self._lost = LostFiles()
        self._cells: dict[str, BaseCell] = {}
        self._commands: dict[str, dict[str, Command]] = {}

    def load(self) -> Description:
        try:
            classes = _cell_classes(self.importer.load(self._boot.module), self._boot.key)
        except (Exception, SystemExit) as error:
            return Description(problems=(self.explainer.problem("import", error),))
        specs: list[CellSpec] = []
        problems: list[Problem] = []
        for class_name, cell_class in classes.items():
            try:
                specs += self._load_cell(class_name, cell_class)
            except (Exception, SystemExit) as error:
                problems.append(self.explainer.problem(self.stage, error))
        if not specs and not problems:
            problems.append(Problem("describe", "No cell in it has a command: add a method named `_cmd_<name>`."))
        return Description(tuple(specs), tuple(problems))

    def run(self, request: Request, current: Running) -> bytes | Failure:
        """Run a command, and give its result as the JSON of an object."""
        limits, started = self._boot.limits, monotonic()
        token, limits_token = running.set(current), limits_in_force.set(limits)
        try:
            commands = self._commands.get(request.key, {})
            if request.command not in commands:
                raise CommandNotFoundError(request.command, request.key, tuple(commands))
            at_risk = self._lost.at_risk(request.arguments.values())
            value = self._settle(commands[request.command](request))
            if at_risk:
                self._lost.check(at_risk)
            return values.result_to_json(value if isinstance(value, dict) else {"result": value}, limits)
        except BaseException as error:
            # A command that awaits a task which it has cancelled is at fault like any other.
            if not isinstance(error, Exception) and type(error).__name__ != "CancelledError":
                raise
            return self.explainer.failure(error, started)
        finally:
            running.reset(token)
            limits_in_force.reset(limits_token)

    def unload(self) -> None:
        for name, cell in self._cells.items():
            try:
                self._settle(cell.on_unload())
            except (Exception, SystemExit):
                _log.exception("%s.on_unload failed", name)
        self.importer.close()

    def _settle(self, value: Any) -> Any:
        if type(value) is dict:
            return value
        value = values.collect(value, self._boot.limits) if inspect.isasyncgen(value) else value
        return self._wait(value) if inspect.isawaitable(value) else value

    def _load_cell(self, class_name: str, cell_class: type[BaseCell]) -> list[CellSpec]:
        self.stage = "init"
        cell = cell_class.__new__(cell_class)
        fallbacks = {
            key: value
            for key, name in cell_class.credentials.items()
            if (value := os.environ.get(name) or self._boot.variables.get(name))
        }
        given = {key: value for key, value in self._boot.config.items() if value or key not in fallbacks}
        defaults = dict(cell_class.config) if isinstance(cell_class.config, Mapping) else {}
        vars(cell).update(
            config=defaults | fallbacks | given,
            data_dir=Path(self._boot.data_dir),
            workspace=Path(self._boot.workspace),
        )
        self._prepare(cell)
        cell_class.__init__(cell)
        self._settle(cell.on_load())
        self._cells[class_name] = cell

        self.stage = "describe"
        commands = {name: Command(name, method) for name, method in commands_of(cell).items()}
        background = cell_class.run_in_background is not BaseCell.run_in_background
        hidden = {BACKGROUND: Command(BACKGROUND, cell.run_in_background)} if background else {}
        self._commands[class_name] = commands | hidden
        if not commands:
            return []
        declared = {name: getattr(cell_class, name) for name in ("concurrency", "needs", "credentials", "resources")}
        try:
            spec = msgspec.convert({"name": cell.cell_name, "class_name": class_name} | declared, CellSpec)
        except msgspec.ValidationError as error:
            reason = str(error).replace("$.name", "cell_name").replace("$.", "")
            raise CellhostError(f"{class_name}: {reason}") from None
        return [
            msgspec.structs.replace(
                spec,
                background=background,
                docstring=_own_docstring(cell_class),
                commands=tuple(command.spec for command in commands.values()),
                warnings=tuple(warning for command in commands.values() for warning in command.warnings),
            )
        ]


def _own_docstring(cell_class: type) -> str:
    ancestors = cell_class.__mro__[: cell_class.__mro__.index(BaseCell)]
    return inspect.cleandoc(next((base.__doc__ for base in ancestors if base.__doc__), ""))


def _is_cell_class(item: object) -> bool:
    return isinstance(item, type) and issubclass(item, BaseCell) and not inspect.isabstract(item)


def _has_command(cell_class: type[BaseCell]) -> bool:
    return any(name.startswith(cell_class.COMMAND_PREFIX) for name in dir(cell_class))


def _cell_classes(module: ModuleType, wanted: str | None) -> dict[str, type[BaseCell]]:
    """The class asked for, or else the public cells that a module defines or re-exports from below it."""
    if wanted:
        if not _is_cell_class(found := getattr(module, wanted)):
            raise CellhostError(f"{wanted} is not a subclass of BaseCell.")
        return {wanted: found}
    own = {
        item: name
        for name, item in reversed(vars(module).items())
        if isinstance(item, type)
        and not name.startswith("_")
        and f"{item.__module__}.".startswith(f"{module.__name__}.")
    }
    cells = {name: item for item, name in reversed(own.items()) if _is_cell_class(item)}
    bases = {base for item in cells.values() for base in item.__mro__[1:]}
    if cells := {name: item for name, item in cells.items() if item not in bases or _has_command(item)}:
        return cells
    for item, name in own.items():
        if issubclass(item, BaseCell) and (lacking := getattr(item, "__abstractmethods__", None)):
            raise CellhostError(f"{name} is abstract: it lacks {', '.join(sorted(lacking))}.")
    hint = " A package must import its cells in __init__.py." if hasattr(module, "__path__") else ""
    raise CellhostError(f"It defines no public class that inherits from BaseCell.{hint}")
