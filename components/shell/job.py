"""The host's side of one shell command: its worker, and all that it has printed."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import msgspec

from cellhost import Call, CallError, CellhostError, Progress, Sandbox, Worker
from cellhost.toolkit.rights import Rights
from cellhost.toolkit.saved_files import SavedFiles

from .env_secrets import secrets_within_reach
from .git_guard import GitGuard, Watch
from .output import Output
from .process import BATCH_CHARACTERS, Chunk, ShellProcess
from .screen import Excerpt, without_controls

Result = dict[str, Any]

_MAX_LINE = 64 * BATCH_CHARACTERS
_MONITOR_SECONDS = 1.0
_MAX_UNDONE = 20
_GIT_NOTE = (
    "Git would run such things outside the sandbox, so the changes in `undone` were undone. "
    "The user can make them by hand, while no command is running."
)


class Timeout(NamedTuple):
    seconds: float
    remedy: str


class Job:
    def __init__(
        self,
        caller: Call,
        cmd: str | list[str],
        sandbox: Sandbox,
        guard: GitGuard | None,
        timeout: Timeout | None,
        is_background: bool,
    ) -> None:
        self.id = f"job-{os.urandom(4).hex()}"
        self.session_id = caller.session_id
        self.rights = Rights.of(caller)
        self.cmd = cmd
        self.is_background = is_background
        self.done = threading.Event()
        settings, saved = caller.host.settings, SavedFiles.of(caller)
        arguments = {"cmd": cmd, "max_characters": int(settings.limits.result_mb * (1 << 20))}
        self._call = Call(host=caller.host, tool="shell", command="run", arguments=arguments, on_progress=self._hear)
        self._settings = settings
        self._report: Callable[[Progress], object] | None = None if is_background else caller.report
        self._sandbox = sandbox
        self._guard = guard
        self._timeout = timeout
        self._lock = threading.Lock()
        self._outputs = [
            Output(name, f"{self.id}-{name}.txt", saved, caller.host.secrets.mask) for name in ("output", "stderr")
        ]
        self._line: list[str] = []
        self._line_length = 0
        self._worker: Worker | None = None
        self._watch: Watch | None = None
        self._ending: Result | None = None
        self._started: float | None = None
        self._ended: float | None = None

    def run(self) -> None:
        """Return once the command and all that it started have ended. Whoever queued it then sets `done`."""
        self._started = time.monotonic()
        try:
            with closing(self._sandbox):
                if not self._ending:
                    self._work()
        except Exception as error:
            self.end((error if isinstance(error, CallError) else CallError("crashed", str(error))).result)
        finally:
            self._show([Chunk(), Chunk()], is_last=True)
            self._ended = time.monotonic()

    def end(self, ending: Result) -> None:
        """Kill the command and its children. The first reason given is the one that counts."""
        with self._lock:
            self._ending = self._ending or ending
            if self._worker:
                self._worker.kill()

    def status(self) -> Result:
        running, now = not self.done.is_set(), time.monotonic()
        return {
            "task_id": self.id,
            "running": running,
            "exit_code": None if running or not self._ending else self._ending.get("exit_code"),
            "elapsed_ms": round(((self._ended or now) - (self._started or now)) * 1000),
        } | ({"queued": True} if self._started is None else {})

    def result(self) -> Result:
        result = {"success": True} | self.status()
        notes: list[str] = []
        with self._lock:
            for output in self._outputs:
                excerpt = output.excerpt()
                result |= {output.name: str(excerpt)} if excerpt.head or output.name == "output" else {}
                result |= {"truncated": True} if excerpt.skipped else {}
                result |= {f"{output.name}_file": str(output.file)} if output.file else {}
                notes += output.notes()
        if undone := self._watch and self._watch.undone:
            more = [f"And {len(undone) - _MAX_UNDONE} more."] * (len(undone) > _MAX_UNDONE)
            result["undone"] = undone[:_MAX_UNDONE] + more
            notes.append(_GIT_NOTE)
        result |= {"note": " ".join(notes)} if notes else {}
        return result if result["running"] else result | (self._ending or {})

    def _work(self) -> None:
        """The worker has stopped before the guard makes its last check."""
        with ExitStack() as guarded, ExitStack() as working:
            worker = self._sandbox.start(ShellProcess.__name__)
            working.callback(self._stop, worker)
            with self._lock:
                if self._ending:
                    return
                self._worker = worker
            threads = working.enter_context(ThreadPoolExecutor(2, "cellhost-shell"))
            working.callback((over := threading.Event()).set)
            threads.submit(self._monitor, over)
            description = threads.submit(worker.describe)  # It loads while the guard looks at the workspace.
            self._watch = guarded.enter_context(self._guard.watching()) if self._guard else None
            self._hide_secrets()
            if problems := description.result().problems:
                raise CellhostError(f"The sandbox can't run commands: {problems[0].message}")
            code = msgspec.convert(worker.call(ShellProcess.__name__, self._call).get("exit_code"), int)
            cause = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
            failure = CallError("exception", f"The command {cause}.").result if code else {}
            self.end(failure | {"exit_code": code})

    def _stop(self, worker: Worker) -> None:
        with self._lock:
            self._worker = None
        worker.kill()
        worker.stop()

    def _hide_secrets(self) -> None:
        secrets = secrets_within_reach(self._settings, self._watch.env_files if self._watch else ())
        for output in self._outputs:
            output.hide(secrets)

    def _monitor(self, over: threading.Event) -> None:
        deadline = time.monotonic() + (self._timeout.seconds if self._timeout else float("inf"))
        while not over.wait(max(0, min(_MONITOR_SECONDS, deadline - time.monotonic()))):
            if self._timeout and time.monotonic() >= deadline:
                message = f"The command was stopped after {self._timeout.seconds:g} s. {self._timeout.remedy}"
                return self.end(CallError("timeout", message, timed_out=True).result)
            if self._watch:
                self._watch.check_if_due()

    def _hear(self, progress: Progress) -> None:
        self._line.append(progress.message)
        self._line_length += len(progress.message) + 1
        if not progress.message.endswith("\n") and self._line_length < _MAX_LINE:
            return
        line, self._line, self._line_length = "".join(self._line), [], 0
        try:
            self._show(msgspec.json.decode(line, type=tuple[Chunk, Chunk]))
        except msgspec.DecodeError:
            self.end(CallError("crashed", "The command's worker garbled its output, and was stopped.").result)

    def _show(self, chunks: Iterable[Chunk], *, is_last: bool = False) -> None:
        news = Excerpt()
        with self._lock:
            for output, chunk in zip(self._outputs, chunks, strict=True):
                news.add(output.add(chunk, is_last=is_last))
        if self._report and (text := without_controls(str(news))):
            self._report(Progress(text))
