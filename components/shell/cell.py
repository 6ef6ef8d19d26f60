"""The commands of `shell`."""

import math
import shlex
import time
from contextlib import closing
from typing import Annotated

from msgspec import Meta

from cellhost import Approval, BaseCell, Call, CallError, Settings, printable, shorten
from cellhost.toolkit.remedies import Remedies

from .git_guard import GitGuard
from .job import SOURCE, Job, Result, Timeout
from .jobs import Jobs

_CHECK_SECONDS = 0.1
_MAX_QUESTIONS = 5
_CANCELLED = CallError("denied", "The call was cancelled.", cancelled=True).result


class Shell(BaseCell):
    """Runs shell commands in a sandbox. Each starts afresh in the workspace, with no input, and can write only there.
    The user can allow more, such as the network, with `cellhost grant shell`. A command's children end with it.
    It can't open the workspace's .env files."""

    def on_load(self) -> None:
        self._jobs = Jobs()
        self._guard = GitGuard(self.workspace, self.data_dir)

    def on_unload(self) -> None:
        self._jobs.close()
        self._guard.close()

    def _cmd_run(
        self,
        cmd: str | list[str],
        background: bool = False,
        timeout: Annotated[float, Meta(gt=0, le=1e8)] | None = None,
    ) -> Result:
        """Run a command. A long output is cut, and `output_file` has the whole.

        Args:
            cmd: A shell line, or a list of a program and its arguments.
            background: Whether to return a `task_id` at once. Use this in place of `&`.
            timeout: Seconds until it is stopped, within the user's limit. By default 120, and in the background never.
        """
        if not (cmd.strip() if isinstance(cmd, str) else cmd):
            raise CallError("invalid_arguments", "`cmd` is empty. Give a command.")
        call = self.current_call()
        with closing(call.host.open_sandbox(SOURCE)) as sandbox:
            guard = self._guard if sandbox.confines else None
        if not guard:
            question = f"Run this with no sandbox, and so with all of your rights?\n{printable(_line(cmd))}\n"
            remedy = "The user can run it by hand, or set a sandbox.backend that confines."
            call.require_approval(Approval(kind="command", question=question, remedy=remedy))
        remedies, max_running = Remedies(call, _line(cmd)), call.host.settings.sandbox.max_workers
        for questions_left in reversed(range(_MAX_QUESTIONS + 1)):
            job = Job(call, cmd, guard, _timeout(call, timeout, background), background, remedies.once)
            if background:
                queued = {} if self._jobs.add(job, max_running) else {"queued": True}
                return {"success": True, "task_id": job.id, "running": True} | queued
            try:
                self._jobs.add(job, max_running)
                self._wait(job)
            finally:
                self._jobs.end(job, _CANCELLED)
            result, may_ask = _with_remedy(job, remedies)
            if not (may_ask and questions_left and remedies.ask()):
                break
        return {key: value for key, value in result.items() if key not in ("task_id", "running")}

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
        return _with_remedy(job, Remedies(self.current_call(), _line(job.cmd)))[0]

    def _cmd_kill(self, task_id: str) -> Result:
        """Stop a command and all that it started.

        Args:
            task_id: What `run` returned.
        """
        job = self._job(task_id)
        message = "It had already ended." if job.done.is_set() else "It was killed."
        self._jobs.end(job, CallError("exception", "The command was stopped by `kill`.", killed=True).result)
        return {"success": True, "task_id": job.id, "message": message}

    def _wait(self, job: Job, seconds: float = math.inf) -> None:
        """Wait for a job to end, unless the time runs out or the call is cancelled first."""
        call, deadline = self.current_call(), time.monotonic() + seconds
        while not call.cancellation.cancelled and (left := deadline - time.monotonic()) > 0:
            if job.done.wait(min(left, _CHECK_SECONDS)):
                return
            if not call.host.cell(call.tool):  # The host is closing, and `on_unload` waits for this call.
                self._jobs.close()
            if not job.is_background and self._jobs.is_stuck(job):
                message = "Background commands fill sandbox.max_workers, so this one wasn't run. Wait, or kill one."
                self._jobs.end(job, CallError("denied", message).result)

    def _job(self, task_id: str) -> Job:
        if job := self._jobs.of(self.current_call()).get(task_id.strip()):
            return job
        raise CallError("invalid_arguments", f"This conversation has no task {shorten(task_id)!r}. `list` has them.")


def _with_remedy(job: Job, remedies: Remedies) -> tuple[Result, bool]:
    """Its result, and whether a refusal may be why it failed. One that succeeded gets only a note."""
    result = job.result()
    code, printed = result["exit_code"], result.get("stderr", "")
    if code is None or not job.is_confined:
        return result, False
    if not (advice := remedies.find(job.source, f"{result['output']}\n{printed}" if code else printed, job.wanted)):
        return result, False
    if code:
        return result | {"error_type": "denied", "error": f"{result['error']} {advice}"}, True
    return result | {"note": f"{result.get('note', '')} {advice}".lstrip()}, False


def _timeout(call: Call, asked: float | None, background: bool) -> Timeout | None:
    """A time that the user has set is a limit. Without one, the default is only a default."""
    settings = call.host.settings
    default, grant = Settings(home=settings.home).sandbox.timeout, settings.sandbox.grants.get("shell")
    limit = (grant and grant.timeout) or (settings.sandbox.timeout if settings.sandbox.timeout != default else None)
    if limit and not (asked and asked < limit):
        remedy = (
            "That is the user's limit. Split the work, or ask them to run `cellhost grant shell --timeout SECONDS`."
        )
        return Timeout(limit, remedy)
    if background:
        return Timeout(asked, "Give a longer `timeout`, or none.") if asked else None
    return Timeout(asked or default, "Give a longer `timeout`, or set `background`.")


def _line(cmd: str | list[str]) -> str:
    return cmd if isinstance(cmd, str) else shlex.join(cmd)
