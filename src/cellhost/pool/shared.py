"""A worker that takes any number of calls at once, such as a cell in the host. It is neither timed nor killed."""

from collections.abc import Callable
from functools import partial

from cellhost.cell import running
from cellhost.errors import Result
from cellhost.pool.base import QueuedCall, Runner, Workers, check_loaded
from cellhost.pool.supervisor import Supervisor
from cellhost.pool.threads import Job, LimitedThreads
from cellhost.records.calls import Call
from cellhost.records.cancellation import cancelled
from cellhost.records.specs import CellSpec, Description
from cellhost.sandbox.base import Sandbox, Worker

_MAX_THREADS = 256


class SharedWorker(Workers):
    """Starts the worker with the first call, unless it was started to describe the source."""

    def __init__(self, supervisor: Supervisor, sandbox: Sandbox, on_described: Callable[[Description], None]) -> None:
        self.supervisor = supervisor
        self.worker: Worker | None = None
        self.retired = False
        self.holders: set[object] = set()
        """The calls, and the start, that the worker must outlast."""
        self.threads = LimitedThreads(supervisor.threads, _MAX_THREADS)
        self._starts = LimitedThreads(supervisor.threads, 1)
        self._sandbox = sandbox
        self._on_described = on_described

    def describe(self, keep_worker: bool) -> Description:
        """The worker always stays, since it takes up no room."""
        self.worker = self._sandbox.start(None)
        return self.worker.describe()

    def runner(self, spec: CellSpec) -> Runner:
        return partial(SharedCall, self, spec.key)

    def retire(self) -> None:
        self.retired = True
        self.supervisor.clean_up(lambda: not self.holders, self._close)

    def start_for(self, queued: QueuedCall, key: str) -> None:
        self._starts.submit(partial(self._start, queued, key))

    def release(self, holder: object) -> None:
        self.holders.discard(holder)
        if self.retired:
            with self.supervisor.lock:
                self.supervisor.review_soon()

    def _start(self, queued: QueuedCall, key: str) -> None:
        self.holders.add(self)
        try:
            if queued in self.holders and not self.worker:
                self._on_described(self._load(key))
            queued.admit()
        except BaseException as error:
            queued.admit(error)
        finally:
            self.release(self)

    def _load(self, key: str) -> Description:
        worker = self._sandbox.start(None)
        try:
            check_loaded(key, description := worker.describe())
        except BaseException:
            worker.stop()
            raise
        self.worker = worker
        return description

    def _close(self) -> None:
        try:
            if self.worker:
                self.worker.stop()
        finally:
            self._sandbox.close()


class SharedCall(QueuedCall):
    def __init__(self, shared: SharedWorker, key: str, call: Call) -> None:
        self._shared = shared
        self._supervisor = shared.supervisor
        self._key = key
        self._call = call

    def join(self) -> bool:
        shared = self._shared
        with self._supervisor.lock:
            if shared.retired:
                return False
            shared.holders.add(self)
        self.ready = shared.worker is not None
        if not self.ready:
            shared.start_for(self, self._key)
        self._call.cancellation.add_callback(self.admit)
        return True

    def run(self) -> Result:
        try:
            self.wait()
            if self._call.cancellation.cancelled:
                raise cancelled(began=False)
            assert self._shared.worker
            return self._shared.worker.call(self._key, self._call)
        finally:
            self._leave()

    def _submit(self, job: Job) -> None:
        """A call from a command can't wait for a thread, since that command may hold the last."""
        at_once = self._call.cancellation.cancelled or running.get()
        (self._supervisor.threads if at_once else self._shared.threads).submit(job)

    def _leave(self) -> None:
        self._call.cancellation.remove_callback(self.admit)
        self._shared.release(self)
