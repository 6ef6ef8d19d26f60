"""A cell's own packages: installed with uv once a person agrees, from wheels only, so nothing of them runs."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cellhost.errors import CallError, CellhostError
from cellhost.records.approvals import Answer, Approval
from cellhost.records.calls import Call
from cellhost.records.sources import Source
from cellhost.settings.grants import cellhost_command
from cellhost.system import deadlines
from cellhost.system.private_files import make_private_folder
from cellhost.system.process_group import ProcessGroup

_INSTALL_SECONDS = 1800
_log = logging.getLogger("cellhost.install")


class Installer:
    def __init__(self, home: Path, ask: Callable[[Approval, Call | None], Answer | None]) -> None:
        self._home = home
        self._ask = ask
        self._failures: dict[str, str] = {}
        self._closed_questions: dict[tuple[object, ...], object] = {}
        """Those that are being asked, or that got a no, which holds so that each save doesn't ask again."""

    def why_missing(self, source: Source, folder: str) -> str:
        packages = ", ".join(source.requirements)
        unapproved = f"It needs packages that a person must approve: {packages}. {self._remedy(source)}"
        return self._failures.get(folder, unapproved)

    def offer(self, source: Source, folders: list[str], call: Call | None) -> bool:
        """Ask whoever answers for this call, and install after a yes. Says whether the source should load again."""
        return bool(folders) and all(os.path.isdir(folder) or self._offer(source, folder, call) for folder in folders)

    def _offer(self, source: Source, folder: str, call: Call | None) -> bool:
        question, claim = (source.origin, folder, call is None, call and call.session_id), object()
        if self._closed_questions.setdefault(question, claim) is not claim:
            return False
        answer = None
        try:
            if answer := self._answer(source, call):
                _log.info("Installing %s for %s", ", ".join(source.requirements), source.origin)
                self._failures.pop(folder, None)
                _install(source.requirements, folder)
        except CellhostError as error:
            self._failures[folder] = str(error)
        finally:
            if answer is not False:
                del self._closed_questions[question]
        return bool(answer)

    def _answer(self, source: Source, call: Call | None) -> Answer | None:
        question = f"{source.origin} needs these packages: {', '.join(source.requirements)}. Install them for it?"
        approval = Approval(kind="install", question=question, remedy=self._remedy(source), tool=source.name)
        try:
            return self._ask(approval, call)
        except CallError:  # As in a scheduled task, where nobody may be asked.
            return None
        except Exception:
            _log.exception("An approver failed")
            return None

    def _remedy(self, source: Source) -> str:
        return f"To install them, the user can run: {cellhost_command(self._home, 'install', source.name)}"


def _install(requirements: tuple[str, ...], folder: str) -> None:
    import tempfile

    try:
        make_private_folder(os.path.dirname(folder))
        with (
            tempfile.TemporaryDirectory(prefix=".installing-", dir=os.path.dirname(folder)) as staging,
            tempfile.TemporaryDirectory() as elsewhere,
        ):
            # uv takes the nearest uv.toml, and the home's or anyone's above could name another index.
            Path(elsewhere, "uv.toml").touch()
            _run_uv(requirements, elsewhere, target := os.path.join(staging, "packages"))
            os.rename(target, folder)
    except OSError as error:
        if not os.path.isdir(folder):  # Otherwise another host was quicker.
            raise CellhostError(f"Its packages couldn't be installed: {error}") from None


def _run_uv(requirements: tuple[str, ...], folder: str, target: str) -> None:
    from uv import find_uv_bin

    from cellhost.registry.pip_settings import uv_options

    flags, environment = uv_options()
    command = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", target, *flags]
    command += ["--only-binary", ":all:", "--compile-bytecode", "--link-mode", "copy", "--", *requirements]
    lines = []
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    uv = ProcessGroup(command, cwd=folder, env=environment, **streams)
    deadline = deadlines.after(_INSTALL_SECONDS, uv.kill)
    with uv.process:
        try:
            for line in uv.process.stdout or ():
                lines.append(line.decode(errors="replace").strip())
                _log.info("%s", lines[-1])
            status = uv.wait(_INSTALL_SECONDS)
        finally:  # Ctrl-C doesn't reach its session.
            deadline.cancel()
            uv.kill()
    if status != 0:
        raise CellhostError(f"Its packages couldn't be installed from wheels. uv said: {' '.join(lines[-12:])}")
