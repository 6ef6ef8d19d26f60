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
        self._closed = False

    def add(self, job: Job, max_running: int) -> bool:
        """Start a job, or queue it. Says whether it has started."""
        with self._lock:
            if self._closed:
                raise CallError("denied", "The host is closing.")
            if has_room := len(self._running) < max_running:
                threading.Thread(target=self._serve, args=[job], name="cellhost-shell", daemon=True).start()
                self._running.add(job)
            else:
                self._waiting.append(job)
            self._jobs[job.id] = job
            return has_room

    def is_stuck(self, job: Job) -> bool:
        """Whether it waits for background jobs alone, which may never end."""
        with self._lock:
            return job in self._waiting and all(other.is_background for other in self._running)

    def end(self, job: Job, ending: Result) -> None:
        """Return once it has ended. One that was waiting never runs."""
        job.end(ending)
        with self._lock:
            if was_waiting := job in self._waiting:
                self._waiting.remove(job)
        if was_waiting:
            job.run()
            with self._lock:
                self._finish(job)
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

    def _serve(self, job: Job | None) -> None:
        while job:
            job.run()
            with self._lock:
                self._running.remove(job)
                self._finish(job)
                if job := self._waiting.popleft() if self._waiting else None:
                    self._running.add(job)

    def _finish(self, job: Job) -> None:
        if job.is_background:
            self._finished.append(job)
        else:
            del self._jobs[job.id]
        if len(self._finished) > _KEPT_FINISHED:
            del self._jobs[self._finished.popleft().id]
        job.done.set()
