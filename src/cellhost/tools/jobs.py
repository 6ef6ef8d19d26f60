"""The host's side of shell commands: each is a worker, and a thread that listens to it."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import closing

import msgspec

from cellhost.errors import CallError, CellhostError, Result
from cellhost.records.calls import Call
from cellhost.records.results import Progress
from cellhost.sandbox.base import Sandbox, Worker
from cellhost.toolkit.rights import Rights
from cellhost.tools.shell_job import Output, ShellJob

_KEPT_FINISHED = 200
_MAX_LINE = 1 << 18


class Job:
    """`on_output` hears the text as it comes."""

    def __init__(self, caller: Call, cmd: str | list[str], on_output: Callable[[str], object] | None) -> None:
        self.id = f"job-{os.urandom(4).hex()}"
        self.session_id = caller.session_id
        self.rights = Rights.of(caller)
        self.cmd = cmd
        self.done = threading.Event()
        self._call = Call(host=caller.host, tool="shell", command="run", arguments={"cmd": cmd}, on_progress=self._hear)
        self._on_output = on_output
        self._lock = threading.Lock()
        self._output = Output()
        self._line = ""
        self._worker: Worker | None = None
        self._ending: Result | None = None
        self._started = time.monotonic()
        self._ended: float | None = None

    def run(self, sandbox: Sandbox, timeout: float | None) -> None:
        """Return once the command and all that it started have ended."""
        timer = threading.Timer(timeout or 0, self._time_out, [timeout])
        timer.daemon = True
        try:
            if timeout:
                timer.start()
            with closing(sandbox):
                self._work(sandbox.start(ShellJob.__name__))
        except Exception as error:
            self.end((error if isinstance(error, CallError) else CallError("crashed", str(error))).result)
        finally:
            timer.cancel()
            self._ended = time.monotonic()
            self.done.set()

    def end(self, ending: Result) -> None:
        """Kill the command and its children. The first reason given is the one that counts."""
        with self._lock:
            self._ending = self._ending or ending
            if self._worker:
                self._worker.kill()

    def status(self) -> Result:
        running = not self.done.is_set()
        return {
            "task_id": self.id,
            "running": running,
            "exit_code": None if running or not self._ending else self._ending.get("exit_code"),
            "elapsed_ms": round(((self._ended or time.monotonic()) - self._started) * 1000),
        }

    def result(self) -> Result:
        result = {"success": True} | self.status()
        with self._lock:
            stdout, stderr = self._output.stdout, self._output.stderr
            result["output"] = str(stdout)
            if stderr.head:
                result["stderr"] = str(stderr)
            if stdout.skipped or stderr.skipped:
                result["truncated"] = True
            return result if result["running"] else result | (self._ending or {})

    def _work(self, worker: Worker) -> None:
        try:
            with self._lock:
                if self._ending:
                    return
                self._worker = worker
            if problems := worker.describe().problems:
                raise CellhostError(f"The sandbox can't run commands: {problems[0].message}")
            code = msgspec.convert(worker.call(ShellJob.__name__, self._call).get("exit_code"), int)
            cause = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
            failure = CallError("exception", f"The command {cause}.").result if code else {}
            self.end(failure | {"exit_code": code})
        finally:
            with self._lock:
                self._worker = None
            worker.kill()
            worker.stop()

    def _time_out(self, seconds: float) -> None:
        message = f"The command was stopped after {seconds:g} s. Give a longer `timeout`, or set `background`."
        self.end(CallError("timeout", message, timed_out=True).result)

    def _hear(self, progress: Progress) -> None:
        self._line += progress.message
        if not self._line.endswith("\n") and len(self._line) < _MAX_LINE:
            return None
        line, self._line = self._line, ""
        try:
            news = msgspec.json.decode(line, type=Output)
        except msgspec.DecodeError:
            return self.end(CallError("crashed", "The command's worker garbled its output, and was stopped.").result)
        with self._lock:
            self._output.stdout.extend(news.stdout)
            self._output.stderr.extend(news.stderr)
        if self._on_output and (text := f"{news.stdout}{news.stderr}"):
            self._on_output(text)


class Jobs:
    """Every running job, and the latest finished ones. A caller sees only its own, in its own session."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: list[Job] = []
        self._closed = False

    def start(self, job: Job, sandbox: Sandbox, timeout: float | None, most: int) -> None:
        with self._lock:
            finished = [old for old in self._jobs if old.done.is_set()]
            if self._closed:
                raise CallError("denied", "The host is closing.")
            if len(self._jobs) - len(finished) >= most:
                raise CallError("denied", f"{most} commands are running (sandbox.max_workers). Wait, or kill one.")
            threading.Thread(target=job.run, args=(sandbox, timeout), name="cellhost-shell", daemon=True).start()
            dropped = set(finished[:-_KEPT_FINISHED])
            self._jobs = [old for old in self._jobs if old not in dropped] + [job]

    def forget(self, job: Job) -> None:
        with self._lock:
            self._jobs = [other for other in self._jobs if other is not job]

    def of(self, caller: Call) -> dict[str, Job]:
        rights = Rights.of(caller)
        return {job.id: job for job in self._jobs if job.session_id == caller.session_id and rights.covers(job.rights)}

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for job in self._jobs:
            job.end(CallError("crashed", "The command was stopped, as the shell tool was unloaded.").result)
        for job in self._jobs:
            job.done.wait()
