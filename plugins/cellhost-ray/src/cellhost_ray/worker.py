"""The host's end of a worker that runs on a node."""

import contextlib
import queue
import threading
from concurrent.futures import Future
from typing import Any

import ray
from ray.exceptions import RayError

from cellhost import (
    Call,
    CallError,
    CellhostError,
    CellLog,
    Description,
    NodeWorker,
    Policy,
    Source,
    Worker,
    WorkerGoneError,
)
from cellhost_ray.actor import WorkerActor

_STOP_SECONDS = 6
_THREADS = 5
"""For a call, the waits for its progress and its log, and the ways to end it."""
_Actor: Any = ray.remote(WorkerActor)


class RayWorker(Worker):
    def __init__(
        self,
        source: Source,
        policy: Policy,
        key: str | None,
        name: str,
        resources: dict[str, float],
        wait_seconds: float,
    ) -> None:
        self._resources = resources
        self._wait_seconds = wait_seconds
        self._log = CellLog(name, policy.log_file, policy.secrets)
        self._answers: queue.SimpleQueue[Future[Any] | None] = queue.SimpleQueue()
        self._relay = threading.Thread(target=self._relay_log, name=f"cellhost-ray-log-{name}", daemon=True)
        self._placed = self._lost = False
        custom = dict(resources)
        self._actor = _Actor.options(
            num_cpus=custom.pop("cpus", 0),
            num_gpus=custom.pop("gpus", 0),
            resources=custom,
            scheduling_strategy="SPREAD",
            max_concurrency=_THREADS,
            max_restarts=0,  # Ray must never run a call again.
            max_task_retries=0,
        ).remote(source, policy, key)

    def describe(self) -> Description:
        self._get(self._actor.placed.remote(), self._wait_seconds)
        self._placed = True
        self._relay.start()
        description: Description = self._get(self._actor.describe.remote())
        if len(description.cells) == 1:
            self._log.name = description.cells[0].name[:64]
        return description

    def call(self, key: str, call: Call) -> dict[str, Any]:
        if self._lost:
            raise WorkerGoneError("The cell's Ray node was lost before it could take the call.")
        reporting = call.on_progress is not None
        answer = self._actor.call.remote(NodeWorker.request(key, call), reporting)
        while reporting:
            for progress in self._get(self._actor.progress.remote()):
                if reporting := progress is not None:
                    call.report(progress)
        result: dict[str, Any] = self._get(answer)
        return result

    def interrupt(self) -> bool:
        self._actor.interrupt.remote()
        return True

    def kill(self) -> None:
        self._answers.put(None)  # The caller is freed even if the node can't be reached.
        self._actor.kill.remote()

    def stop(self) -> None:
        if self._placed and not self._lost:
            with contextlib.suppress(RayError):
                ray.get(self._actor.stop.remote(), timeout=_STOP_SECONDS)
                self._relay.join(_STOP_SECONDS)
        ray.kill(self._actor)

    def _get(self, reference: Any, seconds: float | None = None) -> Any:
        reference.future().add_done_callback(self._answers.put)
        try:
            done = self._answers.get(timeout=seconds)
        except queue.Empty:
            wanted = f" with {self._resources}" if self._resources else ""
            raise CallError(
                "crashed",
                f"No Ray node had room for a worker{wanted} within {seconds:g} s. "
                "Add a node, lower the cell's `resources` or `concurrency`, or raise CELLHOST_RAY_WAIT.",
            ) from None
        if done is None:
            raise CallError("crashed", "The cell's worker was stopped.")
        try:
            value = done.result()
        except RayError as error:
            reason = str(error).strip()[-300:]
            raise CallError("crashed", f"The cell's worker was lost on its Ray node. Ray said: {reason}") from None
        if isinstance(value, CellhostError):
            raise value
        return value

    def _relay_log(self) -> None:
        """It also notices the loss of an idle worker, so that the next call goes straight to a new one."""
        with contextlib.suppress(RayError):
            while True:
                for record in ray.get(self._actor.records.remote()):
                    if record is None:
                        return
                    self._log.write(*record)
        self._lost = True
