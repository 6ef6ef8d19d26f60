"""The threads that start and stop workers, and that wait for answers in place of an event loop."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue

from cellhost.system import deadlines

Job = Callable[[], object]

_IDLE_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_log = logging.getLogger("cellhost")


class Threads:
    """Runs each job on a thread of its own or, if the system has no more, on the next that is free.

    One thread always stands ready, and starts another before it takes up a job. So to submit is a single step,
    which can neither fail nor be interrupted halfway.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 0
        self._closed = False

    def start(self) -> None:
        """See that a thread stands ready."""
        with self._lock:
            if self._idle:
                return
            self._idle = 1
        try:
            threading.Thread(target=self._serve, name="cellhost-pool", daemon=True).start()
        except RuntimeError:
            with self._lock:
                self._idle -= 1
            deadlines.after(_RETRY_SECONDS, self.start)

    def submit(self, job: Job) -> None:
        self._jobs.put(job)
        if self._closed:
            self.start()

    def close(self) -> None:
        """Keep no thread waiting. Jobs still run, since a call may outlast its host."""
        self._closed = True
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._next_job():
            self.start()
            _run(job)
            del job
            with self._lock:
                self._idle += 1

    def _next_job(self) -> Job | None:
        """None if this thread should end."""
        while True:
            try:
                if not (job := self._jobs.get(timeout=_IDLE_SECONDS)):
                    self._jobs.put(None)  # For the next thread.
            except Empty:
                job = None
            with self._lock:
                if job or self._idle > 1 or (self._closed and self._jobs.qsize() <= 1):
                    self._idle -= 1
                    return job


class LimitedThreads:
    """Runs jobs in their order, on no more than `most` threads at once."""

    def __init__(self, threads: Threads, most: int) -> None:
        self._threads = threads
        self._jobs: deque[Job] = deque()
        self._most = most
        self._lock = threading.Lock()
        self._running = 0

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        self._threads.submit(self._serve)

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._jobs or self._running == self._most:
                    return
                job = self._jobs.popleft()
                self._running += 1
            _run(job)
            with self._lock:
                self._running -= 1


def _run(job: Job) -> None:
    try:
        job()
    except BaseException:
        _log.exception("Work in the background failed")
