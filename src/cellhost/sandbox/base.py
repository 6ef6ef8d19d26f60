"""What a sandbox plugin implements, and the steps that every kind of worker shares."""

import contextlib
import os
from abc import ABC, abstractmethod
from typing import Any

import msgspec

from cellhost.errors import CallError, Result
from cellhost.records import sizes
from cellhost.records.calls import Call
from cellhost.records.policies import Grant, Limits, Policy
from cellhost.records.sources import Source
from cellhost.records.specs import CellSpec, Description
from cellhost.sandbox.program import Program
from cellhost.sandbox.relay import RELAY, RelayedProgram, relay_source
from cellhost.system.private_files import make_private_folder
from cellhost.worker.protocol import Boot, Failure

_decode_result = msgspec.json.Decoder(dict).decode


class Worker(ABC):
    """Something that holds a source's cells loaded. The host makes one call at a time, and times it."""

    @abstractmethod
    def describe(self) -> Description:
        """Wait until the source has loaded, and say what it holds. Called once, before any call."""

    @abstractmethod
    def call(self, key: str, call: Call) -> Result:
        """Run `call.command`. Raise `CallError` for a failure: `crashed` if the worker is lost."""

    @abstractmethod
    def kill(self) -> None:
        """End the worker now, so that a waiting `describe` or `call` raises. Any thread may; mustn't block."""

    def interrupt(self) -> bool:
        """Ask a worker that ran out of time to say where it is, before `kill`. False if it can't; mustn't block."""
        return False

    def stop(self) -> None:
        """End the worker in good order and free what it holds. Always the last call, even after `kill`."""
        self.kill()


class WorkerGoneError(CallError):
    """The worker had died, or lost its folders, before it could read the call, so another may safely run it."""

    def __init__(self, message: str) -> None:
        super().__init__("crashed", message)


class RefusedError(CallError):
    """The sandbox refused the command something. `wanted` is the grant that would allow it, by the worker's word."""

    def __init__(self, message: str, wanted: Grant, **details: Any) -> None:
        super().__init__("denied", message, **details)
        self.wanted = wanted


class Sandbox(ABC):
    """A way to run one revision of one source, or any program, under one policy."""

    confines: bool = False
    """Whether the workers are held to the policy. If not, a person must approve each change to a cell."""

    brokers_connections: bool = False
    """Whether it enforces the policy's `hosts`, `sockets` and `hidden_keys`. If not, such a source won't load."""

    reentrant: bool = False
    """Whether one worker takes any number of calls at once. The host then never times or kills it."""

    startup_seconds: float = 3.0
    """How long a worker may take to come up, on top of the policy's `load_timeout`."""

    @abstractmethod
    def start(self, key: str | None) -> Worker:
        """Start a worker for the cell with this `CellSpec.key`, or for all of them, without waiting for it to load."""

    def start_cell(self, spec: CellSpec) -> Worker:
        """Start a worker for a cell that is described already. Override it to honour `spec.resources`."""
        return self.start(spec.key)

    def start_to_describe(self) -> Worker:
        """Start a worker that will take no call. It may do with less, since a load that fails gets a full one."""
        return self.start(None)

    def start_program(self, command: list[str]) -> Program:
        """Start any program under the policy, in the workspace. One that can't be run exits with 126 or 127.

        By default a worker runs it and relays its streams. Override this where pipes reach into the sandbox.
        """
        return RelayedProgram(self.start(RELAY), command)

    def close(self) -> None:  # noqa: B027 (optional)
        """Called once this revision's last worker has stopped."""


def make_folders(policy: Policy) -> None:
    """Make the folders that a worker writes to. In a read-only home it goes without."""
    with contextlib.suppress(OSError):  # This is first, since the private folders above it may hold the workspace too.
        make_private_folder(policy.data_dir, for_cell=not policy.trusted)
    if not os.path.isdir(policy.workspace):
        with contextlib.suppress(OSError):
            os.makedirs(policy.workspace)


def boot_message(source: Source, policy: Policy, key: str | None) -> Boot:
    if key == RELAY:
        source, key = relay_source(source), None
    return Boot(
        module=source.module,
        key=key or source.class_name,
        root=source.root,
        files=source.files,
        config=policy.config,
        data_dir=policy.data_dir,
        workspace=policy.workspace,
        search_path=policy.extra_path,
        load_timeout=policy.load_timeout,
        limits=policy.limits,
        variables=policy.env if policy.trusted else {},
    )


def decode_result(body: bytes | memoryview, limits: Limits) -> Result:
    try:
        result: Result = _decode_result(body)
    except RecursionError:
        raise sizes.too_deep("The result", limits.nesting) from None
    sizes.check_nesting("The result", result, body, limits.nesting)
    return result


def failure_error(failure: Failure) -> CallError:
    details = {"traceback": failure.traceback} if failure.traceback else {}
    if failure.wanted:
        return RefusedError(failure.message, failure.wanted, **details)
    error = CallError(failure.error_type, failure.message, **details)
    error.details |= failure.details
    return error
