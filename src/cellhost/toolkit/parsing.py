"""Runs the parsers of strangers' files in confined workers, where a hostile file can neither reach nor stall the host.

parser = Parser()  # Keep it, and close it in `on_unload`.
rows = parser.run(self.current_call(), read_rows, data, limit=100)
"""

import os
import threading
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import PurePath
from typing import Any, TypeVar, get_type_hints

import msgspec

from cellhost.errors import CallError, Result, shorten
from cellhost.records.calls import Call
from cellhost.records.cancellation import cancelled
from cellhost.records.sources import Source
from cellhost.sandbox.base import Worker, WorkerGoneError
from cellhost.system import deadlines
from cellhost.toolkit._parser_cell import ParserCell

_MAX_WORKERS = 2
_CHECK_SECONDS = 0.1
_SOURCE = Source(name="file parser", origin="file parser", kind="parser", data_only=True, module=ParserCell.__module__)

_Value = TypeVar("_Value")


class Parser:
    """The workers of one cell in the host. One is kept between calls, so that its imports are paid once."""

    def __init__(self, seconds: float = 30) -> None:
        self._seconds = seconds
        self._room = threading.Semaphore(_MAX_WORKERS)
        self._lock = threading.Lock()
        self._kept: _ParserWorker | None = None
        self._expiry: deadlines.Deadline | None = None
        self._closed = False

    def run(self, call: Call, function: Callable[..., _Value], data: bytes, **options: Any) -> _Value:
        """Give `function(data, **options)`, checked against the function's return annotation.

        The function stands at the top level of an installed module, or of one of the calling cell's files. The
        options and the value travel as JSON. Every failure is a `CallError`.
        """
        own = call.host.cells()[call.tool].source
        source = msgspec.structs.replace(_SOURCE, root=own.root, files=own.files)
        arguments = {"module": _module_in_worker(function, source), "function": function.__name__, "options": options}
        request = Call(
            host=call.host,
            tool=call.tool,
            command="run",
            arguments=arguments | {"data": b64encode(data).decode()},
            cancellation=call.cancellation,
        )
        while not self._room.acquire(timeout=_CHECK_SECONDS):
            call.cancellation.raise_if_cancelled()
        try:
            try:
                result = self._ask(self._swap(None) or _ParserWorker(call, source), request)
            except WorkerGoneError:
                result = self._ask(_ParserWorker(call, source), request)
        finally:
            self._room.release()
        try:
            value: _Value = msgspec.convert(result.get("value"), get_type_hints(function)["return"])
        except msgspec.ValidationError:
            raise CallError("crashed", "The file's parser gave an answer that makes no sense.") from None
        return value

    def close(self) -> None:
        self._closed = True
        if worker := self._swap(None):
            worker.stop()

    def _ask(self, worker: "_ParserWorker", request: Call) -> Result:
        try:
            result = worker.ask(request, self._seconds)
        except BaseException:  # A file that broke the parser may have left it in any state.
            worker.stop()
            raise
        if spare := self._swap(worker, request.host.settings.sandbox.idle_timeout):
            spare.stop()
        return result

    def _swap(self, worker: "_ParserWorker | None", seconds: float = 0) -> "_ParserWorker | None":
        """Keep this worker for so long, and give the one that is left over."""
        with self._lock:
            if worker and self._closed:
                return worker
            if self._expiry:
                self._expiry.cancel()
            self._expiry = deadlines.after(seconds, self._expire) if worker else None
            previous, self._kept = self._kept, worker
            return previous

    def _expire(self) -> None:
        if worker := self._swap(None):
            threading.Thread(target=worker.stop, name="cellhost-parser-stop", daemon=True).start()


class _ParserWorker:
    def __init__(self, call: Call, source: Source) -> None:
        with ExitStack() as on_failure:
            self._sandbox = call.host.open_sandbox(source, call.scope)
            on_failure.callback(self._sandbox.close)
            self._worker: Worker = self._sandbox.start(ParserCell.__name__)
            on_failure.pop_all()
        self._loaded = False
        self._late = False

    def ask(self, request: Call, seconds: float) -> Result:
        deadline = deadlines.after(seconds + (0 if self._loaded else self._sandbox.startup_seconds), self._time_out)
        request.cancellation.add_callback(self._worker.kill)
        try:
            if not self._loaded and (problems := self._worker.describe().problems):
                raise CallError("crashed", problems[0].message)
            self._loaded = True
            return self._worker.call(ParserCell.__name__, request)
        except CallError as error:
            if request.cancellation.cancelled:
                raise cancelled() from None
            if self._late:
                raise CallError("timeout", f"The file was still being parsed after {seconds:g} s.") from None
            if isinstance(error, WorkerGoneError):
                raise
            raise CallError(error.error_type, f"The file can't be read: {shorten(str(error), 500)}") from None
        finally:
            deadline.cancel()
            request.cancellation.remove_callback(self._worker.kill)

    def stop(self) -> None:
        self._worker.kill()
        self._worker.stop()
        self._sandbox.close()

    def _time_out(self) -> None:
        self._late = True
        self._worker.kill()


def _module_in_worker(function: Callable[..., object], source: Source) -> str:
    """In the host, a cell's own files are imported under a name that no worker knows."""
    file = PurePath(function.__code__.co_filename.removeprefix(source.root + os.sep))
    if file.as_posix() not in source.files:
        return function.__module__
    return ".".join(["components", *file.with_suffix("").parts]).removesuffix(".__init__")
