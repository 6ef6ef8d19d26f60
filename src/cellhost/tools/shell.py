"""`shell`: commands, confined like a cell."""

import math
import shlex
import time
from contextlib import ExitStack
from typing import Annotated

from msgspec import Meta

from cellhost.cell import BaseCell
from cellhost.errors import CallError, Result, shorten
from cellhost.records.calls import Approval, Call, cancelled
from cellhost.records.results import Progress
from cellhost.records.sources import Source
from cellhost.toolkit.display import printable
from cellhost.tools import shell_job
from cellhost.tools.jobs import Job, Jobs

# The name brings `grants.shell`. The kind keeps a command out of this tool's own data folder.
_SOURCE = Source(name="shell", origin="shell-job", kind="job", module=shell_job.__name__)
_CHECK_SECONDS = 0.1


class Shell(BaseCell):
    """Runs shell commands in a sandbox. Each starts afresh in the workspace, with no input, and can write only there.
    The user can allow more, such as the network, with `cellhost grant shell`. A command's children end with it."""

    def on_load(self) -> None:
        self._jobs = Jobs()

    def on_unload(self) -> None:
        self._jobs.close()

    def _cmd_run(
        self,
        cmd: str | list[str],
        background: bool = False,
        timeout: Annotated[float, Meta(gt=0, le=1e8)] | None = None,
    ) -> Result:
        """Run a command. Of a long output, only the start and the end are kept.

        Args:
            cmd: A shell line, or a list of a program and its arguments.
            background: Whether to return a `task_id` at once. Use this in place of `&`.
            timeout: Seconds until it is stopped. By default 120, and in the background never.
        """
        if not (cmd.strip() if isinstance(cmd, str) else cmd):
            raise CallError("invalid_arguments", "`cmd` is empty. Give a command.")
        call = self.current_call()
        job = Job(call, cmd, None if background else lambda text: call.report(Progress(text)))
        if background:
            self._start(call, job, timeout)
            return {"success": True, "task_id": job.id, "running": True}
        self._start(call, job, timeout or call.host.snapshot.tools[self.cell_name].info.policy.timeout)
        try:
            self._wait(job)
        finally:
            job.end(cancelled().result)
            job.done.wait()
            self._jobs.forget(job)
        return {key: value for key, value in job.result().items() if key not in ("task_id", "running")}

    def _cmd_list(self) -> Result:
        """List this conversation's commands."""
        jobs = self._jobs.of(self.current_call()).values()
        tasks = [job.status() | {"cmd": shorten(_line(job.cmd), 200)} for job in jobs]
        return {"tasks": tasks, "count": len(tasks)}

    def _cmd_output(self, task_id: str, wait: Annotated[float, Meta(ge=0, le=120)] = 0) -> Result:
        """Give what a command has printed so far.

        Args:
            task_id: What `run` returned.
            wait: The most seconds to wait for it to end.
        """
        job = self._job(task_id)
        self._wait(job, wait)
        return job.result()

    def _cmd_kill(self, task_id: str) -> Result:
        """Stop a command and all that it started.

        Args:
            task_id: What `run` returned.
        """
        job = self._job(task_id)
        message = "It had already ended." if job.done.is_set() else "It was killed."
        job.end(CallError("exception", "The command was stopped by `kill`.", killed=True).result)
        job.done.wait()
        return {"success": True, "task_id": job.id, "message": message}

    def _start(self, call: Call, job: Job, timeout: float | None) -> None:
        with ExitStack() as on_failure:
            sandbox = call.host.open_sandbox(_SOURCE)
            on_failure.callback(sandbox.close)
            if not sandbox.confines:
                question = f"Run this with no sandbox, and so with all of your rights?\n{printable(_line(job.cmd))}\n"
                remedy = "The user can run it by hand, or set a sandbox.backend that confines."
                call.require_approval(Approval(kind="command", question=question, remedy=remedy))
            self._jobs.start(job, sandbox, timeout, call.host.settings.sandbox.max_workers)
            on_failure.pop_all()

    def _wait(self, job: Job, seconds: float = math.inf) -> None:
        """Wait for a job to end, unless the time runs out or the call is cancelled first."""
        call, deadline = self.current_call(), time.monotonic() + seconds
        while not call.cancellation.cancelled and (left := deadline - time.monotonic()) > 0:
            if job.done.wait(min(left, _CHECK_SECONDS)):
                return
            if call.host.snapshot.closed:  # `on_unload` would come only after this call.
                self._jobs.close()

    def _job(self, task_id: str) -> Job:
        if job := self._jobs.of(self.current_call()).get(task_id.strip()):
            return job
        raise CallError("invalid_arguments", f"This conversation has no task {shorten(task_id)!r}. `list` has them.")


def _line(cmd: str | list[str]) -> str:
    return cmd if isinstance(cmd, str) else shlex.join(cmd)
