"""A confined worker on a machine other than the host's, for cluster backends to build on."""

import os
import site
from collections.abc import Callable
from pathlib import Path
from typing import cast

import msgspec
from msgspec.structs import replace

from cellhost.discovery.distributions import installed
from cellhost.errors import CellhostError, Result
from cellhost.records.calls import Call, HostApi
from cellhost.records.policies import Grant, Policy
from cellhost.records.results import Progress
from cellhost.records.settings import SandboxSettings, Settings
from cellhost.records.sources import Source
from cellhost.records.specs import Description
from cellhost.sandbox.forked import ForkServer
from cellhost.sandbox.policy import PolicyMaker
from cellhost.sandbox.readable import python_prefixes
from cellhost.sandbox.remote import encode_request
from cellhost.system.cache import Cache
from cellhost.system.environment import Environment, python_path
from cellhost.system.files import contains
from cellhost.worker.protocol import Request

_decode_request = msgspec.json.Decoder(Request).decode


class NodeWorker:
    """Runs a source under the default sandbox of the machine that this object is made on.

    It mirrors `Worker`, and all that goes in or comes out can be pickled, errors too. The policy's own paths
    (workspace, data folder, grants) are taken as this machine's. The system and Python paths are resolved anew.
    The cell's log goes to this process's `cellhost.cells.<name>` logger, and to no file.
    """

    def __init__(self, source: Source, policy: Policy, key: str | None) -> None:
        self._server = ForkServer()
        try:
            sandbox = self._server.cellhost_open_sandbox(source, _local_policy(source, policy))
            assert sandbox
            self._worker = sandbox.start(key)
        except BaseException:
            self._server.cellhost_close()
            raise

    @staticmethod
    def request(key: str, call: Call) -> bytes:
        """On the host: a call, in the form that `call` takes."""
        return encode_request(key, call)

    def describe(self) -> Description:
        return self._worker.describe()

    def call(self, request: bytes, on_progress: Callable[[Progress], object] | None = None) -> Result:
        asked = _decode_request(request)
        call = Call(
            host=cast(HostApi, None),  # It is far away, and a worker's end of a call never needs it.
            tool=asked.key,
            command=asked.command,
            arguments=asked.arguments,
            session_id=asked.session_id,
            platform_context=asked.platform_context,
            on_progress=on_progress,
        )
        return self._worker.call(asked.key, call)

    def interrupt(self) -> bool:
        return self._worker.interrupt()

    def kill(self) -> None:
        self._worker.kill()

    def stop(self) -> None:
        try:
            self._worker.stop()
        finally:
            self._server.cellhost_close()


def _local_policy(source: Source, policy: Policy) -> Policy:
    for folder in policy.extra_path:
        if not os.path.isdir(folder):
            raise CellhostError(f"The cell's own packages aren't on this node. Share or copy {folder} to each node.")
    grant = Grant(write=tuple(path for path in policy.write if path != policy.data_dir))
    settings = Settings(
        home=Path(policy.home), workspace=policy.workspace, sandbox=SandboxSettings(grants={source.name: grant})
    )
    environment = Environment.at(python_path())
    editable = installed(environment, Cache(Path(), "", read=False)).editable_roots
    # A cluster adds its client's folders to the path, and those are no business of a cell's.
    known = (*python_prefixes(), *site.getsitepackages(), site.getusersitepackages(), *editable)
    path = tuple(
        entry
        for entry in environment.python_path
        if entry in policy.python_path or any(contains(root, os.path.realpath(entry)) for root in known)
    )
    local = PolicyMaker(settings, environment._replace(python_path=path), editable).policy(source, confined=True)
    return replace(
        policy,
        backend=local.backend,
        system=local.system,
        write=local.write,
        workspace=local.workspace,
        data_dir=local.data_dir,
        python_path=local.python_path,
        env=policy.env | {name: text for name, text in local.env.items() if name == "PATH"},
        log_file="",
    )
