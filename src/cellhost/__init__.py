"""cellhost: save a class, and a model can call it as a tool, confined by the kernel.

Names are imported on first use, so that a worker which wants `BaseCell` loads nothing of the host.
"""

import sys

# `python -m cellhost` puts the current folder first on the import path, and any cell may have written to it.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].split("m")[-1] == "cellhost" and not sys.flags.safe_path:
    del sys.path[0]

from importlib import import_module
from typing import TYPE_CHECKING

from cellhost.version import __version__ as __version__

if TYPE_CHECKING:
    from cellhost.agent import AgentLoop as AgentLoop
    from cellhost.cell import BaseCell as BaseCell
    from cellhost.cell import CommandNotFoundError as CommandNotFoundError
    from cellhost.cell import needs_approval as needs_approval
    from cellhost.errors import CallError as CallError
    from cellhost.errors import CellhostError as CellhostError
    from cellhost.errors import SettingsError as SettingsError
    from cellhost.errors import did_you_mean as did_you_mean
    from cellhost.errors import is_failure as is_failure
    from cellhost.errors import shorten as shorten
    from cellhost.host import Host as Host
    from cellhost.records.approvals import Approval as Approval
    from cellhost.records.attachments import File as File
    from cellhost.records.attachments import Image as Image
    from cellhost.records.calls import Call as Call
    from cellhost.records.calls import HostApi as HostApi
    from cellhost.records.calls import ParentLoop as ParentLoop
    from cellhost.records.cancellation import Cancellation as Cancellation
    from cellhost.records.hooks import hookimpl as hookimpl
    from cellhost.records.media import Media as Media
    from cellhost.records.media import split_media as split_media
    from cellhost.records.models import ModelExchange as ModelExchange
    from cellhost.records.policies import Grant as Grant
    from cellhost.records.policies import Policy as Policy
    from cellhost.records.results import Progress as Progress
    from cellhost.records.settings import Settings as Settings
    from cellhost.records.sources import CellInfo as CellInfo
    from cellhost.records.sources import LoadError as LoadError
    from cellhost.records.sources import RegistryChange as RegistryChange
    from cellhost.records.sources import Source as Source
    from cellhost.records.sources import WatchedFolder as WatchedFolder
    from cellhost.records.specs import CellSpec as CellSpec
    from cellhost.records.specs import CommandSpec as CommandSpec
    from cellhost.records.specs import Description as Description
    from cellhost.records.specs import ParameterSpec as ParameterSpec
    from cellhost.records.specs import ToolSpec as ToolSpec
    from cellhost.sandbox.base import RefusedError as RefusedError
    from cellhost.sandbox.base import Sandbox as Sandbox
    from cellhost.sandbox.base import Worker as Worker
    from cellhost.sandbox.base import WorkerGoneError as WorkerGoneError
    from cellhost.sandbox.command import CommandSandbox as CommandSandbox
    from cellhost.sandbox.log import CellLog as CellLog
    from cellhost.sandbox.node import NodeWorker as NodeWorker
    from cellhost.sandbox.program import Program as Program
    from cellhost.system.display import printable as printable
    from cellhost.system.private_files import make_private_folder as make_private_folder
    from cellhost.system.private_files import private_lock as private_lock
    from cellhost.worker.linux.filters import syscall_filter as syscall_filter


_EXPORTS = {
    "agent": ["AgentLoop"],
    "cell": ["BaseCell", "CommandNotFoundError", "needs_approval"],
    "records.attachments": ["File", "Image"],
    "records.approvals": ["Approval"],
    "records.calls": ["Call", "HostApi", "ParentLoop"],
    "records.cancellation": ["Cancellation"],
    "errors": ["CallError", "CellhostError", "SettingsError", "did_you_mean", "is_failure", "shorten"],
    "records.hooks": ["hookimpl"],
    "host": ["Host"],
    "records.media": ["Media", "split_media"],
    "records.models": ["ModelExchange"],
    "records.policies": ["Grant", "Policy"],
    "records.results": ["Progress"],
    "records.sources": ["CellInfo", "LoadError", "RegistryChange", "Source", "WatchedFolder"],
    "sandbox.base": ["RefusedError", "Sandbox", "Worker", "WorkerGoneError"],
    "sandbox.command": ["CommandSandbox"],
    "sandbox.log": ["CellLog"],
    "sandbox.node": ["NodeWorker"],
    "sandbox.program": ["Program"],
    "system.display": ["printable"],
    "system.private_files": ["make_private_folder", "private_lock"],
    "worker.linux.filters": ["syscall_filter"],
    "records.settings": ["Settings"],
    "records.specs": ["CellSpec", "CommandSpec", "Description", "ParameterSpec", "ToolSpec"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'cellhost' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"cellhost.{_MODULE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
