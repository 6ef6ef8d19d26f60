"""Runs the calls of one reply together."""

import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter

from cellhost.agent.calls import Wanted
from cellhost.agent.events import CallFinished, CallStarted, Emit
from cellhost.errors import CallError, Result
from cellhost.models import waiting
from cellhost.records.calls import Cancellation, cancelled
from cellhost.records.values import to_json
from cellhost.registry.snapshot import Snapshot

_UNFINISHED = CallError(
    "crashed", "The run was interrupted before this call ended. It may or may not have taken effect."
).result
_ORDER_MATTERS = ("component", "file", "memory")
"""These are quick, and a model expects its second edit to see its first."""
_GRACE_SECONDS = 1


class Batch:
    """At any moment it has one result for each call, so its messages can be stored at any moment.

    Args:
        perform: Runs a call.
        describe: Gives a result as the model reads it.
    """

    def __init__(
        self,
        reply: bytes,
        calls: list[Wanted],
        perform: Callable[[Wanted], Result],
        describe: Callable[[Result], str],
        emit: Emit,
    ) -> None:
        self.on_change: Callable[[bytes], object] | None = None
        self._calls = calls
        self._perform = perform
        self._describe = describe
        self._emit = emit
        self._reply = reply
        self._results = {call.id: _result_message(call, to_json(_UNFINISHED).decode()) for call in calls}
        self._started: set[str] = set()
        self._finished: dict[str, CallFinished] = {}
        self._lock = threading.RLock()

    @property
    def messages(self) -> bytes:
        return b",".join([self._reply, *self._results.values()])

    def run(self, snapshot: Snapshot, helper: waiting.Waiter) -> list[CallFinished]:
        try:
            helper.run(lambda: self._run_lanes(snapshot, helper.cancellation), _GRACE_SECONDS)
        except waiting.RunCancelledError:  # A cell in the host can't be stopped, only left behind.
            with self._lock:
                for call in self._calls:
                    self._finish(call, _UNFINISHED if call.id in self._started else cancelled().result, 0)
        return [self._finished[call.id] for call in self._calls]

    def _run_lanes(self, snapshot: Snapshot, cancellation: Cancellation) -> None:
        lanes: dict[str | int, list[Wanted]] = {}
        for position, call in enumerate(self._calls):
            lanes.setdefault(call.tool if _runs_in_order(snapshot, call.tool) else position, []).append(call)
        first, *others = lanes.values()
        running = [waiting.start(partial(self._run_lane, lane, cancellation)) for lane in others]
        self._run_lane(first, cancellation)
        for lane in running:
            lane.result()

    def _run_lane(self, calls: list[Wanted], cancellation: Cancellation) -> None:
        for call in calls:
            self._start(call)
            started = perf_counter()
            result = cancelled().result if cancellation.cancelled else call.refusal or self._perform(call)
            self._finish(call, result, perf_counter() - started)

    def _start(self, call: Wanted) -> None:
        with self._lock:
            if call.id not in self._started:
                self._started.add(call.id)
                self._emit(CallStarted(call.id, call.tool, call.arguments))

    def _finish(self, call: Wanted, result: Result, seconds: float) -> None:
        message = _result_message(call, self._describe(result))
        with self._lock:
            if call.id in self._finished:
                return
            self._start(call)
            self._finished[call.id] = finished = CallFinished(call.id, call.tool, call.arguments, result, seconds)
            self._results[call.id] = message
            if self.on_change:
                self.on_change(self.messages)
            self._emit(finished)


def _result_message(call: Wanted, content: str) -> bytes:
    return to_json({"role": "tool", "tool_call_id": call.id, "content": content})


def _runs_in_order(snapshot: Snapshot, name: str) -> bool:
    """A lone worker takes calls one by one anyway, and threads would race for their places in its queue."""
    if name in _ORDER_MATTERS or not (tool := snapshot.tools.get(name)):
        return True
    own_sandbox = tool.info.source.sandbox
    return not (tool.info.policy.trusted or tool.info.spec.concurrency > 1 or (own_sandbox and own_sandbox.reentrant))
