"""The host's side of one shell command: its program, and all that it has printed."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from msgspec.structs import replace

from cellhost import Call, CallError, Grant, Program, Progress, Source
from cellhost.toolkit.rights import Rights
from cellhost.toolkit.saved_files import SavedFiles

from .._skills.bundled import bundled_files
from .env_secrets import secrets_within_reach
from .git_guard import GitGuard, Watch
from .hidden_files import files_to_hide, note_on_hidden, with_git_ignoring
from .output import Output
from .screen import Excerpt, without_controls
from .streams import Chunk, batches
from .survey import Survey

Result = dict[str, Any]

SOURCE = Source(name="shell", origin="shell-job", kind="job")
"""The name brings `grants.shell`. The kind keeps a command out of this tool's own data folder."""

_SHELL = ["/bin/sh", "-c", 'command -v bash > /dev/null && exec bash -c "$0"; exec /bin/sh -c "$0"']
"""Runs a line. Only inside the sandbox is it known whether there is a bash."""
_CANT_START = (126, 127)
_MONITOR_SECONDS = 1.0
_MAX_UNDONE = 20
_TEMP_NOTE = "Each command has a /tmp of its own, so keep what must last in the workspace or in $HOME."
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
        guard: GitGuard | None,
        timeout: Timeout | None,
        is_background: bool,
        once: Grant,
    ) -> None:
        """`guard` is None for a command that a person has allowed to run unconfined. `once` adds to its rights."""
        self.id = f"job-{os.urandom(4).hex()}"
        self.session_id = caller.session_id
        self.rights = Rights.of(caller)
        self.cmd = cmd
        self.source = replace(SOURCE, read=bundled_files(caller.host.settings))
        self.wanted: Grant | None = None
        """The connections that the sandbox says it refused."""
        self.is_confined = guard is not None
        self.is_background = is_background
        self.done = threading.Event()
        saved = SavedFiles.of(caller)
        self._host, self._scope = caller.host, caller.scope
        self._report: Callable[[Progress], object] | None = None if is_background else caller.report
        self._guard = guard
        self._once = once
        self._timeout = timeout
        self._lock = threading.Lock()
        self._outputs = [
            Output(name, f"{self.id}-{name}.txt", saved, caller.host.secrets.mask) for name in ("output", "stderr")
        ]
        self._program: Program | None = None
        self._hidden: tuple[str, ...] = ()
        self._discarded: tuple[str, ...] = ()
        self._watch: Watch | None = None
        self._ending: Result | None = None
        self._started: float | None = None
        self._ended: float | None = None

    def run(self) -> None:
        """Return once the command and all that it started have ended. Whoever queued it then sets `done`."""
        self._started = time.monotonic()
        try:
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
            if self._program:
                self._program.kill()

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
        if self._discarded:
            notes.append(f"The command's files at {', '.join(self._discarded)} are gone. {_TEMP_NOTE}")
        told = f"{self.cmd} {result['output']} {result.get('stderr', '')}"
        if self._hidden and (result["exit_code"] or any(os.path.basename(path) in told for path in self._hidden)):
            notes.append(note_on_hidden(self._hidden))
        result |= {"note": " ".join(notes)} if notes else {}
        return result if result["running"] else result | (self._ending or {})

    def _work(self) -> None:
        """The command has ended before the guard makes its last check."""
        with ExitStack() as last_to_first:
            git_dir = self._host.policy(SOURCE, self._scope).git_dir
            self._watch = last_to_first.enter_context(self._guard.watching(git_dir)) if self._guard else None
            self._hide_secrets()
            source = replace(self.source, hidden=self._hidden)
            sandbox = self._host.open_sandbox(source, self._scope, self._once)
            last_to_first.enter_context(closing(sandbox))
            if self._guard and not sandbox.confines:
                raise CallError("denied", "The sandbox has stopped confining, so the command wasn't run.")
            if not self._ending:
                command = [*_SHELL, self.cmd] if isinstance(self.cmd, str) else self.cmd
                program = sandbox.start_program(with_git_ignoring(self._hidden, command))
                self._follow(last_to_first.enter_context(program))

    def _follow(self, program: Program) -> None:
        program.stdin.close()
        monitor = threading.Thread(target=self._monitor, args=[over := threading.Event()], name="cellhost-shell")
        monitor.start()
        try:
            with self._lock:
                self._program = program
            for chunks in batches(program, int(self._host.settings.limits.result_mb * (1 << 20)), lambda: self._ending):
                self._show(chunks)
            if (code := program.wait(0)) is not None:
                self.wanted, self._discarded = program.wanted, program.discarded
                self.end(self._outcome(code, program.failure))
        finally:
            with self._lock:
                self._program = None
            over.set()
            monitor.join()

    def _outcome(self, code: int, failure: str) -> Result:
        if failure:
            return CallError("crashed", f"The command was stopped. {failure}").result
        message = (
            f"The command exited with status {code}." if code >= 0 else f"The command was killed by signal {-code}."
        )
        if code in _CANT_START and not isinstance(self.cmd, str):
            message += " A list is one program and its arguments: a shell line is a string."
        return (CallError("exception", message).result if code else {}) | {"exit_code": code}

    def _hide_secrets(self) -> None:
        settings, found = self._host.settings, self._watch.found if self._watch else Survey([], [])
        self._hidden = files_to_hide(settings, self._guard.workspace.folder, found) if self._guard else ()
        secrets = secrets_within_reach(settings, found.env_files)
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

    def _show(self, chunks: Iterable[Chunk], *, is_last: bool = False) -> None:
        news = Excerpt()
        with self._lock:
            for output, chunk in zip(self._outputs, chunks, strict=True):
                news.add(output.add(chunk, is_last=is_last))
        if self._report and (text := without_controls(str(news))):
            self._report(Progress(text))
