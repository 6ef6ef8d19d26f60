"""Runs the `run_in_background` of each cell in the host, and again whenever the cell is reloaded."""

import logging
import threading
from typing import TYPE_CHECKING

from cellhost.errors import CallError
from cellhost.pool.runners import Runner, Turn
from cellhost.records.calls import Call
from cellhost.records.specs import BACKGROUND

if TYPE_CHECKING:
    from cellhost.host import Host

_STOP_SECONDS = 5
_log = logging.getLogger("cellhost")


class Background:
    def __init__(self, host: "Host") -> None:
        self._host = host
        self._lock = threading.Lock()
        self._running: dict[Runner, tuple[Call, threading.Thread]] = {}
        self._stopped = False

    def update(self, *_: object) -> None:
        with self._lock:
            tools = () if self._stopped else self._host.snapshot.offered.values()
            wanted = {
                tool.runner: tool.info for tool in tools if tool.info.spec.background and tool.info.policy.trusted
            }
            for runner in self._running.keys() - wanted.keys():
                self._running.pop(runner)[0].cancellation.cancel()
            for runner in wanted.keys() - self._running.keys():
                call = Call(host=self._host, tool=wanted[runner].name, command=BACKGROUND)
                if turn := runner.enter(call):
                    thread = threading.Thread(target=_run, args=(call, turn), name=f"cellhost-{call.tool}", daemon=True)
                    self._running[runner] = (call, thread)
                    thread.start()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            threads = [thread for _, thread in self._running.values()]
        self.update()
        for thread in threads:
            thread.join(_STOP_SECONDS)


def _run(call: Call, turn: Turn) -> None:
    try:
        turn.run()
    except CallError as error:
        if not call.cancellation.cancelled:
            _log.error("%s stopped its background work: %s\n%s", call.tool, error, error.details.get("traceback", ""))
