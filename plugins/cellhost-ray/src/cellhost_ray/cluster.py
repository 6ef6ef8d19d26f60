"""Connects this process to Ray. Without an address it starts a private Ray, which ends with this process."""

import atexit
import logging
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

from cellhost import CellhostError

_connecting = threading.Lock()  # Ray has one connection a process, whatever the number of hosts.
_connected_pid: int | None = None


def connect() -> None:
    global _connected_pid
    if _connected_pid not in (None, os.getpid()):
        raise CellhostError(
            "Ray's connection doesn't survive a fork. Open the host after the fork, or start processes with `spawn`."
        )
    _connected_pid = os.getpid()
    with _connecting:
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            return
        address = os.environ.get("RAY_ADDRESS", "local")
        if address == "local":
            address = _start_local()
        import ray

        try:
            # The host's standard output may be a protocol's, so Ray mustn't print the nodes' output to it.
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            raise CellhostError(f"Ray at {address} can't be reached. Check RAY_ADDRESS. Ray said: {error}") from None


def private_settings() -> dict[str, str]:
    """The variables that keep a Ray to this machine and this user. Ray reads them when it is imported."""
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this is what keeps Ray on loopback.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # Or a head would report that reporting is off.
        # A cell with the network can reach Ray's ports, and without a token could have Ray run anything.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def prepare_home(folder: Path) -> None:
    """Ray's head asks the clouds' metadata services where it is, statistics or not, unless HOME has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")


def _leave_to_parent(head: "subprocess.Popen[str]") -> None:
    """A fork neither keeps the private Ray alive by its input, nor waits for it at exit."""
    atexit.unregister(head.communicate)
    if head.stdin:
        head.stdin.close()


def _start_local() -> str:
    if "ray" in sys.modules:
        raise CellhostError(
            "Ray is imported but not connected, so it is too late to set up a private one. "
            "Call ray.init() before opening the host, or set RAY_ADDRESS."
        )
    settings = private_settings()
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        head = subprocess.Popen(
            [sys.executable, "-P", "-m", "cellhost_ray.local"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=complaints,
            text=True,
            env=os.environ | settings,
            start_new_session=True,
        )
        assert head.stdout
        if not (address := head.stdout.readline().strip()):
            head.communicate()
            complaints.seek(0)
            raise CellhostError(f"A local Ray didn't start: {complaints.read()[-1000:]}")
    atexit.register(head.communicate)
    os.register_at_fork(after_in_child=partial(_leave_to_parent, head))
    os.environ.update(settings)
    return address
