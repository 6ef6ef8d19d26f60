"""A cell's own packages: installed with uv once a person agrees, from wheels only, so nothing of them runs."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from cellhost.errors import CellhostError
from cellhost.records.calls import Answer, Approval
from cellhost.records.sources import Source
from cellhost.settings.grants import cellhost_command

_INSTALL_SECONDS = 1800
_log = logging.getLogger("cellhost.install")


class Installer:
    def __init__(self, home: Path, ask: Callable[[Approval], Answer | None]) -> None:
        self._home = home
        self._ask = ask
        self._locks: dict[str, threading.Lock] = {}
        self._declined: set[tuple[str, str]] = set()

    def ensure(self, source: Source, folder: str) -> None:
        with self._locks.setdefault(folder, threading.Lock()):
            if os.path.isdir(folder):
                return
            packages = ", ".join(source.requirements)
            remedy = f"To install them, the user can run: {cellhost_command(self._home, 'install', source.name)}"
            question = f"{source.origin} needs these packages: {packages}. Install them for it?"
            approval = Approval(kind="install", question=question, remedy=remedy, tool=source.name)
            # A no holds while the host lives, so that each save doesn't ask again.
            answer = None if (source.origin, folder) in self._declined else self._ask(approval)
            if not answer:
                self._declined |= {(source.origin, folder)} if answer is False else set()
                raise CellhostError(f"It needs packages that a person must approve: {packages}. {remedy}")
            _log.info("Installing %s for %s", packages, source.origin)
            _install(source.requirements, folder)


def _install(requirements: tuple[str, ...], folder: str) -> None:
    import shutil
    import tempfile

    os.makedirs(os.path.dirname(folder), exist_ok=True)
    staging = tempfile.mkdtemp(prefix=".installing-", dir=os.path.dirname(folder))
    try:
        _run_uv(requirements, staging)
        os.chmod(staging, 0o755)
        os.rename(staging, folder)
    except OSError as error:
        if not os.path.isdir(folder):  # Otherwise another host was quicker.
            raise CellhostError(f"Its packages couldn't be installed: {error}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _run_uv(requirements: tuple[str, ...], target: str) -> None:
    import tempfile

    from uv import find_uv_bin

    command = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", target]
    command += ["--only-binary", ":all:", "--compile-bytecode", "--link-mode", "copy", "--", *requirements]
    lines = []
    # Away from the home, whose uv.toml could name an index that the person didn't agree to.
    with (
        tempfile.TemporaryDirectory() as elsewhere,
        subprocess.Popen(
            command,
            cwd=elsewhere,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as uv,
    ):
        deadline = threading.Timer(_INSTALL_SECONDS, uv.kill)
        deadline.daemon = True
        deadline.start()
        for line in uv.stdout or ():
            lines.append(line.strip())
            _log.info("%s", line.rstrip())
        deadline.cancel()
    if uv.returncode:
        raise CellhostError(f"Its packages couldn't be installed from wheels. uv said: {' '.join(lines[-12:])}")
