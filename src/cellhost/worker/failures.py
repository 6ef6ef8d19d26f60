"""An exception as a message for the cell's author or the model, showing the cell's own frames."""

import os
import traceback
from traceback import FrameSummary
from typing import Any

import msgspec

from cellhost.errors import CallError, CellhostError, shorten
from cellhost.records.policies import Grant
from cellhost.records.specs import Problem, Stage
from cellhost.records.values import result_to_json
from cellhost.worker.importer import PACKAGE
from cellhost.worker.protocol import Boot, Failure
from cellhost.worker.refusals import Refusals

_MAX_FRAMES = 10
_MAX_MESSAGE = 4000
_COMMAND_ERRORS = ("unknown_command", "invalid_arguments", "denied", "timeout", "too_large")


class Explainer:
    """Explains the exceptions of one source."""

    def __init__(self, boot: Boot, in_worker: bool) -> None:
        self._boot = boot
        self._refusals = Refusals() if in_worker else None
        top_package = os.sep + boot.module.partition(".")[0]
        self._marks = (boot.root + os.sep,) if boot.files else (top_package + os.sep, f"{top_package}.py")

    def failure(self, error: BaseException, started: float) -> Failure:
        """`started` is when the command did, by `time.monotonic`."""
        if isinstance(error, CallError):
            kind: Any = error.error_type if error.error_type in _COMMAND_ERRORS else "exception"
            try:
                details = msgspec.json.decode(result_to_json(error.details, self._boot.limits))
            except Exception as fault:  # Encoding runs the cell's own generators and properties.
                details = {"details_left_out": self._message(fault)}
            return Failure(kind, str(error), details=details)
        if isinstance(error, CellhostError):
            return Failure("exception", str(error))
        wanted = self._wanted(error, started)
        frames = self._own(traceback.extract_tb(error.__traceback__))
        return Failure("exception", self._message(error), "".join(traceback.format_list(frames)), wanted)

    def problem(self, stage: Stage, error: BaseException) -> Problem:
        if isinstance(error, SyntaxError) and error.filename and self._own([FrameSummary(error.filename, 1, "")]):
            return Problem(stage, f"{self._place(error.filename, error.lineno)}: SyntaxError: {error.msg}")
        wanted = self._wanted(error)
        problem = self.problem_at(stage, self._message(error), traceback.extract_tb(error.__traceback__))
        return Problem(stage, problem.message, wanted)

    def problem_at(self, stage: Stage, message: str, stack: list[FrameSummary]) -> Problem:
        if frames := self._own(stack):
            message = f"{self._place(frames[-1].filename, frames[-1].lineno)}: {message}"
        return Problem(stage, message)

    def _wanted(self, error: BaseException, since: float = 0) -> Grant | None:
        return self._refusals.wanted(error, since) if self._refusals else None

    def _own(self, stack: list[FrameSummary]) -> list[FrameSummary]:
        return [frame for frame in stack if any(mark in frame.filename for mark in self._marks)][-_MAX_FRAMES:]

    def _place(self, file: str, line: int | None) -> str:
        if self._boot.files:
            file = os.path.relpath(file, os.path.dirname(self._boot.root))
        return f"{file}, line {line}"

    def _message(self, error: BaseException) -> str:
        if isinstance(error, CellhostError):
            return str(error)
        if isinstance(error, SystemExit):
            return f"It called exit({error.code!r})."
        message = shorten("".join(traceback.format_exception_only(error)).strip(), _MAX_MESSAGE)
        return f"{message}. {hint}" if (hint := self._hint(error)) else message

    def _where_paths_start(self) -> str | None:
        if self._refusals is None:
            return "In the host, relative paths start at its current folder. Use `self.workspace / name`."
        at_workspace = os.getcwd() == self._boot.workspace
        return f"Relative paths start at the workspace, {self._boot.workspace}." if at_workspace else None

    def _hint(self, error: BaseException) -> str | None:
        in_worker = self._refusals is not None
        if isinstance(error, FileNotFoundError) and isinstance(error.filename, str | os.PathLike):
            return None if os.path.isabs(error.filename) else self._where_paths_start()
        if not (isinstance(error, ModuleNotFoundError) and error.name and self._boot.files):
            return None
        top = error.name.partition(".")[0]
        if top.startswith("_") or top == PACKAGE:
            return "A helper must lie in components/ and be named in an import statement."
        own = {part.removesuffix(".py") for file in self._boot.files for part in file.split("/")}
        if top in own or os.path.exists(os.path.join(self._boot.root, f"{top}.py")):
            return "Import the cell's own files relatively, as in `from . import name`."
        if top == "app":
            return "Of Cellium's modules, only those of BaseCell, ICell and CommandNotFoundError are here."
        if not in_worker:
            return "A cell that runs in the host uses the host's packages, so install it with pip."
        return (
            "Declare the package that has it at the top of the file, in these three lines:\n"
            f'# /// script\n# dependencies = ["NAME"]\n# ///\n'
            f"NAME is the package's name on PyPI, which may not be {top}."
        )
