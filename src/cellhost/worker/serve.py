"""A worker's life: read the boot message, load, describe, then answer requests until the host hangs up."""

import builtins
import faulthandler
import io
import math
import os
import signal
import sys
import threading
import traceback
from collections.abc import Awaitable
from functools import cache, partial
from itertools import takewhile
from types import FrameType
from typing import Any, NoReturn, TextIO

import msgspec

from cellhost.cell import Running
from cellhost.errors import CallError, CellhostError, Result, shorten
from cellhost.records.requests import HostRequest
from cellhost.records.results import Progress
from cellhost.records.specs import Description
from cellhost.records.values import to_json
from cellhost.worker.channel import Channel
from cellhost.worker.confined_call import ConfinedCall
from cellhost.worker.importer import PACKAGE
from cellhost.worker.logs import forward_logs
from cellhost.worker.protocol import Boot, Failure, Kind, Request
from cellhost.worker.runtime import Runtime

if sys.platform != "win32":
    from cellhost.worker.starvation import CpuMeter

_decode_boot = msgspec.json.Decoder(Boot).decode
_decode_request = msgspec.json.Decoder(Request).decode
_MAX_PROGRESS_MESSAGE = 4000
_REQUEST, _RESULT = int(Kind.REQUEST), int(Kind.RESULT)
_INSTALLED = tuple(
    folder + os.sep for folder in (sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(__file__)))
)


def serve(channel: Channel) -> NoReturn:
    """Never returns, since a cell's threads and exit handlers mustn't keep a dismissed worker alive."""
    status = 1
    try:
        _RequestLoop(channel).run()
        status = 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        _dump_stack(stop)
    except BaseException as error:
        traceback.print_exception(error, limit=0, chain=False)
        _dump_stack(error)
    finally:
        os._exit(status & 0xFF)


def _dump_stack(error: BaseException) -> None:
    """In faulthandler's form, so that the host reads every death alike."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    lines = "".join(f'  File "{frame.filename}", line {frame.lineno} in {frame.name}\n' for frame in frames)
    os.write(2, f"Stack (most recent call first):\n{lines}".encode("ascii", "backslashreplace"))


class _RequestLoop:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._sending = threading.Lock()
        self._asking = threading.Lock()
        self._open_call: int | None = None
        """The number of the call whose command may still ask the host."""
        self._requests_sent = 0
        self._forked = False
        self._boot = _decode_boot(channel.receive()[2])
        self._runtime = Runtime(self._boot, PACKAGE, _wait)

    def run(self) -> None:
        self._send(Kind.DESCRIPTION, 0, to_json(self._load()))
        while True:
            try:
                kind, number, body = self._channel.receive()
            except (EOFError, ConnectionError):
                return self._runtime.unload()
            if kind != _REQUEST:  # An answer that the last command stopped waiting for.
                continue
            request, self._open_call = _decode_request(body), number
            call = ConfinedCall(request.session_id, request.platform_context, partial(self._ask_host, number))
            outcome = self._runtime.run(request, Running(partial(self._report, number), None, call))
            with self._asking:  # A thread that the command has left behind may be reading the wire.
                self._open_call = None
            if isinstance(outcome, Failure):
                self._send(Kind.FAILURE, number, to_json(outcome))
            else:
                self._send(_RESULT, number, outcome)

    def _load(self) -> Description:
        sys.path[:0] = self._boot.search_path
        sys.dont_write_bytecode = True
        sys.stdout, sys.stderr = (_text_stream(1), _text_stream(2))
        if sys.version_info >= (3, 14):  # A C stack would push the cell's last words out of the error.
            faulthandler.enable(all_threads=False, c_stack=False)
        else:
            faulthandler.enable(all_threads=False)
        if sys.platform != "win32":
            faulthandler.register(signal.SIGVTALRM, all_threads=False, chain=True)  # The host's "where are you?"
            os.register_at_fork(after_in_child=self._drop_wire)
        forward_logs(self._boot.module.partition(".")[0])
        if not self._boot.files:  # An installed cell may use Cellium's import path too.
            builtins.__import__ = self._runtime.importer.import_for_cell
        newest = next(reversed(sys.modules))  # To touch every name would copy the pages shared with the fork server.
        self._set_alarm(self._boot.load_timeout)
        description = self._runtime.load()
        self._set_alarm(0)
        added = set(takewhile(newest.__ne__, reversed(sys.modules)))
        return msgspec.structs.replace(description, imported=self._editable_files(added))

    def _drop_wire(self) -> None:
        """A forked child mustn't write to the wire, or hold it open after the worker has died."""
        if not self._forked:
            self._forked = True
            self._asking, self._open_call = threading.Lock(), None
            with open(os.devnull, "r+b") as nothing:
                for fd in (self._channel.read_fd, self._channel.write_fd):
                    os.dup2(nothing.fileno(), fd, inheritable=False)

    def _editable_files(self, modules: set[str]) -> tuple[str, ...]:
        files = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in sorted(modules))
        tracked = (*_INSTALLED, self._boot.root + os.sep) if self._boot.files else _INSTALLED
        return tuple(file for file in files if isinstance(file, str) and not file.startswith(tracked))

    def _set_alarm(self, seconds: float) -> None:
        """The host would kill a stuck load anyway. The alarm comes first, to tell where it was stuck."""
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, partial(self._give_up, CpuMeter()) if seconds else signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, seconds)

    def _give_up(self, meter: "CpuMeter", _: int, frame: FrameType | None) -> NoReturn:
        message = (
            f"Still loading after {self._boot.load_timeout:g} s. "
            "Move slow work into a command, or raise sandbox.load_timeout."
        )
        problem = self._runtime.explainer.problem_at(self._runtime.stage, message, traceback.extract_stack(frame))
        problem = msgspec.structs.replace(problem, starved=meter.was_starved(self._boot.load_timeout))
        self._send(Kind.DESCRIPTION, 0, to_json(Description(problems=(problem,))))
        os._exit(1)

    def _report(self, number: int, message: str, done: float | None, total: float | None) -> None:
        done, total = (_amount(done), _amount(total))
        self._send(Kind.PROGRESS, number, to_json(Progress(shorten(str(message), _MAX_PROGRESS_MESSAGE), done, total)))

    def _ask_host(self, call_number: int, request: HostRequest) -> Result:
        with self._asking:
            if call_number != self._open_call:
                raise CellhostError("The host can be asked only until the command returns, and not from a fork.")
            self._requests_sent += 1
            self._send(_REQUEST, self._requests_sent, to_json(request))
            kind, number, body = self._channel.receive()
            while number != self._requests_sent:  # A signal's handler has cut an earlier wait short.
                kind, number, body = self._channel.receive()
            if kind == _RESULT:
                return msgspec.json.decode(body, type=Result)
            failure = msgspec.json.decode(body, type=Failure)
        raise CallError(failure.error_type, failure.message)

    def _send(self, kind: int, number: int, body: bytes) -> None:
        if not self._forked:
            with self._sending:
                self._channel.send(kind, number, body)
        elif kind != Kind.PROGRESS:  # A child that the cell forked has returned from the command too.
            os._exit(0)


def _amount(value: float | None) -> float | None:
    """JSON has no infinity, so an endless total is an unknown one."""
    return float(value) if value is not None and math.isfinite(float(value)) else None


def _text_stream(fd: int) -> TextIO:
    """Unbuffered, so that a crash loses none of what was printed."""
    return io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "replace", write_through=True)


@cache
def _event_loop() -> Any:
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def _wait(awaitable: Awaitable[Any]) -> Any:
    return _event_loop().run_until_complete(awaitable)
