"""Runs the `run_in_background` of each cell in the host, and again whenever the cell is reloaded."""

import logging
import threading
from collections.abc import Callable

from cellhost.errors import CallError
from cellhost.pool.base import Runner
from cellhost.records.calls import Call
from cellhost.records.secrets import Secrets
from cellhost.records.specs import BACKGROUND
from cellhost.registry.registry import Registry

_STOP_SECONDS = 5
_log = logging.getLogger("cellhost")


class Background:
    def __init__(self, registry: Registry, secrets: Secrets) -> None:
        self._registry = registry
        self._secrets = secrets
        self._lock = threading.Lock()
        self._running: dict[Runner, tuple[Call, threading.Thread]] = {}
        self._new_call: Callable[[str], Call] | None = None

    def start(self, new_call: Callable[[str], Call]) -> None:
        """`new_call` makes the call under which the tool of a given name does its work."""
        self._new_call = new_call
        self.update()

    def update(self, *_: object) -> None:
        with self._lock:
            new_call, tools = self._new_call, self._registry.snapshot.offered.values() if self._new_call else ()
            wanted = {
                tool.runner: tool.info for tool in tools if tool.info.spec.background and tool.info.policy.trusted
            }
            ended = [self._running.pop(runner)[0] for runner in self._running.keys() - wanted.keys()]
            for runner in wanted.keys() - self._running.keys():
                assert new_call
                call = new_call(wanted[runner].name)
                call.command = BACKGROUND
                thread = threading.Thread(target=self._run, args=(runner, call), name=f"cellhost-{call.tool}")
                thread.daemon = True
                thread.start()
                self._running[runner] = (call, thread)
        for call in ended:
            call.cancellation.cancel()

    def stop(self) -> None:
        with self._lock:
            self._new_call = None
            threads = [thread for _, thread in self._running.values()]
        self.update()
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(_STOP_SECONDS)

    def _run(self, runner: Runner, call: Call) -> None:
        try:
            runner(call).join_and_run()
        except CallError as error:
            if not call.cancellation.cancelled:
                reason = self._secrets.mask(f"{error}\n{error.details.get('traceback', '')}")
                _log.error("%s stopped its background work: %s", call.tool, reason)
