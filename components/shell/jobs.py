"""The queue of shell commands, and the record of those that have ended."""

import threading
from collections import deque

from cellhost import Call, CallError
from cellhost.toolkit.rights import Rights

from .job import Job, Result

_KEPT_FINISHED = 200


class Jobs:
    """A job that waits costs no thread. A caller sees only its own jobs, in its own session."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: dict[str, Job] = {}
        self._running: set[Job] = set()
        self._waiting: deque[Job] = deque()
        self._finished: deque[Job] = deque()
        self._max_running = 0
        self._closed = False

    def add(self, job: Job, max_running: int) -> bool:
        """Queue a job, and say whether it starts at once.

        A thread takes its job from the queue, so that Ctrl-C at any line here leaves a job that `end` can find.
        """
        with self._lock:
            if self._closed:
                raise CallError("denied", "The host is closing.")
            self._max_running = max_running
            self._waiting.append(job)
            self._jobs[job.id] = job
            has_room = len(self._running) + len(self._waiting) <= max_running
        if has_room:
            threading.Thread(target=self._serve, name="cellhost-shell", daemon=True).start()
        return has_room

    def is_stuck(self, job: Job) -> bool:
        """Whether it waits for background jobs alone, which may never end."""
        with self._lock:
            return job in self._waiting and sum(other.is_background for other in self._running) >= self._max_running

    def end(self, job: Job, ending: Result) -> None:
        """Return once it has ended. One that was waiting never runs."""
        job.end(ending)
        with self._lock:
            was_added = job.id in self._jobs
            if was_waiting := job in self._waiting:
                self._waiting.remove(job)
        if was_waiting:
            job.run()
            with self._lock:
                self._finish(job)
        elif was_added:
            job.done.wait()

    def of(self, caller: Call) -> dict[str, Job]:
        rights = Rights.of(caller)
        with self._lock:
            jobs = list(self._jobs.values())
        return {job.id: job for job in jobs if job.session_id == caller.session_id and rights.covers(job.rights)}

    def close(self) -> None:
        ending = CallError("crashed", "The command was stopped, as the shell tool was unloaded.").result
        with self._lock:
            self._closed = True
            jobs = [*self._waiting, *self._running]
        for job in jobs:
            job.end(ending)
        for job in jobs:
            self.end(job, ending)

    def _serve(self) -> None:
        while job := self._take():
            job.run()
            with self._lock:
                self._running.remove(job)
                self._finish(job)

    def _take(self) -> Job | None:
        with self._lock:
            if not self._waiting or len(self._running) >= self._max_running:
                return None
            self._running.add(job := self._waiting.popleft())
            return job

    def _finish(self, job: Job) -> None:
        if job.is_background:
            self._finished.append(job)
        else:
            self._jobs.pop(job.id, None)
        if len(self._finished) > _KEPT_FINISHED:
            del self._jobs[self._finished.popleft().id]
        job.done.set()
