"""What a sandbox plugin implements."""

from abc import ABC, abstractmethod

import msgspec

from cellhost.context import Call
from cellhost.errors import CallError, Result
from cellhost.records import Policy, Source
from cellhost.worker import values
from cellhost.worker.protocol import Boot, Description, Failure, Limits

_decode_result = msgspec.json.Decoder(dict).decode


class Worker(ABC):
    """Something that holds a source's cells loaded. The host makes one call at a time, and times it."""

    @abstractmethod
    def describe(self) -> Description:
        """Wait until the source has loaded, and say what it holds. Called once, before any call."""

    @abstractmethod
    def call(self, class_name: str, call: Call) -> Result:
        """Run `call.command`. Raise `CallError` for a failure: `crashed` if the worker is lost."""

    @abstractmethod
    def kill(self) -> None:
        """End the worker now, so that a waiting `describe` or `call` raises. Any thread may; mustn't block."""

    def stop(self) -> None:
        """End the worker in good order and free what it holds. Always the last call, even after `kill`."""
        self.kill()


class WorkerGoneError(CallError):
    """The worker had died before it could read the call, so another may safely run it."""

    def __init__(self, message: str) -> None:
        super().__init__("crashed", message)


class Sandbox(ABC):
    """A way to run one revision of one source under one policy."""

    confines: bool = False
    """Whether the workers are held to the policy. If not, a person must approve each change to a cell."""

    reentrant: bool = False
    """Whether one worker takes any number of calls at once. The host then never times or kills it."""

    @abstractmethod
    def start(self, class_name: str | None) -> Worker:
        """Start a worker for one class, or for all of them, without waiting for it to load."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Called once this revision's last worker has stopped."""


def boot_message(source: Source, policy: Policy, class_name: str | None) -> Boot:
    return Boot(
        module=source.module,
        class_name=class_name or source.class_name,
        root=source.root,
        files=source.files,
        config=policy.config,
        data_dir=policy.data_dir,
        workspace=policy.workspace,
        load_timeout=policy.load_timeout,
        limits=policy.limits,
    )


def decode_result(body: bytes, limits: Limits) -> Result:
    try:
        result: Result = _decode_result(body)
    except RecursionError:
        raise values.too_deep("The result", limits.nesting) from None
    values.check_nesting("The result", result, body, limits.nesting)
    return result


def failure_error(failure: Failure) -> CallError:
    details = {"traceback": failure.traceback} if failure.traceback else {}
    return CallError(failure.error_type, failure.message, **details)
