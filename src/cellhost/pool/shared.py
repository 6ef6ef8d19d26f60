"""A worker that takes any number of calls at once, such as a cell in the host. It is neither timed nor killed."""

from collections.abc import Callable
from functools import partial

from cellhost.cell import running
from cellhost.errors import Result
from cellhost.pool.base import QueuedCall, check_loaded
from cellhost.pool.supervisor import Supervisor
from cellhost.pool.threads import Job, LimitedThreads
from cellhost.records.calls import Call
from cellhost.records.cancellation import cancelled
from cellhost.records.specs import Description
from cellhost.sandbox.base import Sandbox, Worker

_MAX_THREADS = 256


class SharedWorker:
    """Starts the worker with the first call, unless it was started to describe the source."""

    def __init__(self, supervisor: Supervisor, sandbox: Sandbox, on_described: Callable[[Description], None]) -> None:
        self.supervisor = supervisor
        self.worker: Worker | None = None
        self.retired = False
        self.users: set[object] = set()
        self.threads = LimitedThreads(supervisor.threads, _MAX_THREADS)
        self._starts = LimitedThreads(supervisor.threads, 1)
        self._sandbox = sandbox
        self._on_described = on_described

    def start_for(self, queued: QueuedCall, class_name: str) -> None:
        self._starts.submit(partial(self._start, queued, class_name))

    def release(self, user: object) -> None:
        self.users.discard(user)
        if self.retired:
            with self.supervisor.lock:
                self.supervisor.review_soon()

    def _start(self, queued: QueuedCall, class_name: str) -> None:
        self.users.add(self)
        try:
            if queued in self.users and not self.worker:
                self._on_described(self._load(class_name))
            queued.admit()
        except BaseException as error:
            queued.admit(error)
        finally:
            self.release(self)

    def _load(self, class_name: str) -> Description:
        worker = self._sandbox.start(None)
        try:
            check_loaded(class_name, description := worker.describe())
        except BaseException:
            worker.stop()
            raise
        self.worker = worker
        return description


class SharedCall(QueuedCall):
    def __init__(self, shared: SharedWorker, class_name: str, call: Call) -> None:
        self._shared = shared
        self._supervisor = shared.supervisor
        self._class_name = class_name
        self._call = call

    def join(self) -> bool:
        shared = self._shared
        with self._supervisor.lock:
            if shared.retired:
                return False
            shared.users.add(self)
        self.ready = shared.worker is not None
        if not self.ready:
            shared.start_for(self, self._class_name)
        self._call.cancellation.add_callback(self.admit)
        return True

    def run(self) -> Result:
        try:
            self.wait()
            if self._call.cancellation.cancelled:
                raise cancelled(began=False)
            assert self._shared.worker
            return self._shared.worker.call(self._class_name, self._call)
        finally:
            self._leave()

    def _submit(self, job: Job) -> None:
        """A call from a command can't wait for a thread, since that command may hold the last."""
        at_once = self._call.cancellation.cancelled or running.get()
        (self._supervisor.threads if at_once else self._shared.threads).submit(job)

    def _leave(self) -> None:
        self._call.cancellation.remove_callback(self.admit)
        self._shared.release(self)
