"""An exception as a message for the cell's author or the model, showing the cell's own frames."""

import os
import traceback
from traceback import FrameSummary

from cellhost.errors import CallError, CellhostError, shorten
from cellhost.worker.protocol import Boot, Failure, Problem, Stage

_MAX_FRAMES = 10
_MAX_MESSAGE = 4000
_COMMAND_ERRORS = ("unknown_command", "invalid_arguments", "denied", "timeout", "too_large")


class Explainer:
    """Explains the exceptions of one source."""

    def __init__(self, boot: Boot) -> None:
        self._boot = boot
        top_package = os.sep + boot.module.partition(".")[0]
        self._marks = (boot.root + os.sep,) if boot.files else (top_package + os.sep, f"{top_package}.py")

    def failure(self, error: BaseException) -> Failure:
        if isinstance(error, CellhostError):
            known = isinstance(error, CallError) and error.error_type in _COMMAND_ERRORS
            return Failure(error.error_type if known else "exception", str(error))  # type: ignore[attr-defined]
        frames = self._own(traceback.extract_tb(error.__traceback__))
        return Failure("exception", self._message(error), "".join(traceback.format_list(frames)))

    def problem(self, stage: Stage, error: BaseException) -> Problem:
        if isinstance(error, SyntaxError) and error.filename and self._own([FrameSummary(error.filename, 1, "")]):
            return Problem(stage, f"{self._place(error.filename, error.lineno)}: SyntaxError: {error.msg}")
        return self.problem_at(stage, self._message(error), traceback.extract_tb(error.__traceback__))

    def problem_at(self, stage: Stage, message: str, stack: list[FrameSummary]) -> Problem:
        if frames := self._own(stack):
            message = f"{self._place(frames[-1].filename, frames[-1].lineno)}: {message}"
        return Problem(stage, message)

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
        message = shorten(traceback.format_exception_only(error)[-1].strip(), _MAX_MESSAGE)
        if isinstance(error, FileNotFoundError) and isinstance(error.filename, str | os.PathLike):
            return message if os.path.isabs(error.filename) else f"{message}. {self._workspace_hint()}"
        return message

    def _workspace_hint(self) -> str:
        return f"Relative paths start at the workspace, {self._boot.workspace}."
