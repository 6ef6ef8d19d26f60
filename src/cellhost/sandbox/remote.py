"""A worker in another process, reached over a channel. Nothing that it sends is trusted."""

import contextlib
import os
import select
import signal
from abc import abstractmethod
from typing import NoReturn

import msgspec

from cellhost.errors import CallError, Result
from cellhost.records.calls import Call
from cellhost.records.policies import MEGABYTE, Policy
from cellhost.records.requests import HostRequest
from cellhost.records.results import Progress
from cellhost.records.sources import Source
from cellhost.records.specs import Description
from cellhost.records.values import to_json
from cellhost.sandbox.base import Worker, WorkerGoneError, boot_message, decode_result, failure_error
from cellhost.sandbox.folders import FolderCheck
from cellhost.sandbox.log import WorkerLog
from cellhost.sandbox.stack import split_stack
from cellhost.worker.channel import Channel, FrameTooLargeError
from cellhost.worker.protocol import Failure, Kind

_UNLOAD_SECONDS = 2.0
_EXIT_SECONDS = 2.0
_MAX_DESCRIPTION_BYTES = 8 * MEGABYTE
_NEVER_BLOCKS_BYTES = 4096
_STDERR_CHARACTERS = 2000
_NO_REQUESTS = "This sandbox passes no requests on to the host, so nobody could be asked."
_REQUEST, _RESULT = int(Kind.REQUEST), int(Kind.RESULT)  # An enum's members are slow to look up.
_GARBAGE = (FrameTooLargeError, msgspec.DecodeError, UnicodeError, RecursionError)
_encode = msgspec.json.Encoder().encode
_decode_description = msgspec.json.Decoder(Description).decode
_decode_failure = msgspec.json.Decoder(Failure).decode
_decode_progress = msgspec.json.Decoder(Progress).decode
_decode_request = msgspec.json.Decoder(HostRequest).decode


class RemoteWorker(Worker):
    """Speaks the protocol. A subclass owns the process."""

    def __init__(
        self, source: Source, policy: Policy, key: str | None, fds: tuple[int, int, int], folders: FolderCheck
    ) -> None:
        """`fds` are those to read from and write to, and that of the worker's output."""
        self._boot = boot_message(source, policy, key)
        self._limits = policy.limits
        self._channel = Channel(fds[0], fds[1], max(int(policy.limits.result_mb * MEGABYTE), _MAX_DESCRIPTION_BYTES))
        try:
            self._log = WorkerLog(source.name, policy.log_file, fds[2], policy.secrets)
        except RuntimeError as error:
            self.kill()
            self.stop()
            os.close(fds[2])
            raise CallError("crashed", f"No worker could be started, so the command didn't run: {error}.") from None
        self._folders = folders
        self._sent: Call | None = None
        self._number = 0

    @abstractmethod
    def _hang_up(self) -> None:
        """Give the worker the end of its input."""

    @abstractmethod
    def _exit_status(self, seconds: float) -> int | None:
        """Wait for the exit status, which is negative for a signal. None if it isn't known in time."""

    @abstractmethod
    def _release(self) -> None:
        """Close the descriptors."""

    def _why_killed(self) -> str:
        """The sandbox's own reason, in a sentence, once the exit status is known."""
        return ""

    def describe(self) -> Description:
        try:
            self._channel.send(Kind.BOOT, 0, msgspec.json.encode(self._boot))
            kind, _, body = self._channel.receive()
            if kind != Kind.DESCRIPTION or len(body) > _MAX_DESCRIPTION_BYTES:
                self._lose(garbled=True)
            description = _decode_description(body)
        except (EOFError, OSError, *_GARBAGE) as error:
            self._lose(garbled=isinstance(error, _GARBAGE))
        if len(description.cells) == 1:
            self._log.name = description.cells[0].name[:64]
        return description

    def call(self, key: str, call: Call) -> Result:
        has_asked = False
        try:
            if self._sent is not call:
                self._send(call, encode_request(key, call))
            self._sent = None
            while True:
                kind, number, body = self._channel.receive()
                if number == self._number and kind == _RESULT:
                    self._folders.note_success()
                    return decode_result(body, self._limits)
                if number == self._number and kind == Kind.FAILURE:
                    raise failure_error(_decode_failure(body))
                if kind == _REQUEST:
                    has_asked = True
                    self._answer(number, _decode_request(body), call)
                elif kind != Kind.PROGRESS:
                    self._lose(garbled=True)
                elif number == self._number and call.on_progress:
                    call.report(_decode_progress(body))
        except (BrokenPipeError, ConnectionResetError):  # Either means that the last frame sent went unread.
            if has_asked:
                self._lose(garbled=False)
            raise WorkerGoneError("The worker died before it could take the call.") from None
        except (EOFError, OSError, *_GARBAGE) as error:
            self._lose(garbled=isinstance(error, _GARBAGE))

    def answers_within(self, seconds: float, key: str, call: Call) -> bool:
        """Send a small call, and say whether its whole answer has come. `call` then collects it."""
        if not hasattr(select, "poll") or len(request := encode_request(key, call)) > _NEVER_BLOCKS_BYTES:
            return False
        self._send(call, request)
        poller = select.poll()
        poller.register(self._channel.read_fd, select.POLLIN)
        if poller.poll(seconds * 1000):
            with contextlib.suppress(EOFError):
                self._channel.fill()
        return self._channel.buffered_kind() == _RESULT

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._hang_up()
        if self._exit_status(_UNLOAD_SECONDS) is None:
            self.kill()
            self._exit_status(_EXIT_SECONDS)
        self._release()

    def _send(self, call: Call, request: bytes) -> None:
        if path := self._folders.replaced(call):
            raise WorkerGoneError(f"{path} was deleted or replaced before the worker could take the call.")
        self._number = (self._number + 1) & 0xFFFFFFFF
        self._channel.send(_REQUEST, self._number, request)
        self._sent = call

    def _answer(self, number: int, request: HostRequest, call: Call) -> None:
        answer = call.on_request(request) if call.on_request else CallError("denied", _NO_REQUESTS)
        if isinstance(answer, CallError):
            self._channel.send(Kind.FAILURE, number, to_json(Failure("denied", str(answer))))
        else:
            self._channel.send(_RESULT, number, to_json(answer))

    def _lose(self, garbled: bool) -> NoReturn:
        status = None if garbled else self._exit_status(_EXIT_SECONDS)
        self.kill()
        if garbled:
            cause = "sent something that isn't an answer, and was stopped."
        elif reason := self._why_killed():
            cause = f"was killed. {reason}"
        elif status is None:
            cause = "was lost."
        else:
            cause = f"exited with status {status}." if status >= 0 else f"was killed by {_signal_name(-status)}."
        output, stack = split_stack(self._log.last_words(), self._boot)
        details = {"stderr": output.strip()[-_STDERR_CHARACTERS:], "traceback": stack}
        told = {key: text for key, text in details.items() if text}
        raise CallError("crashed", f"The cell's worker {cause}", **told) from None


def encode_request(key: str, call: Call) -> bytes:
    """A `Request`, as a tuple. Checked arguments are plain data, but the context is the caller's own."""
    request = (key, call.command, call.arguments, call.session_id, call.platform_context)
    if call.platform_context:
        return to_json(request)
    try:
        return _encode(request)
    except (TypeError, UnicodeError):  # A hook has changed the arguments.
        return to_json(request)


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
