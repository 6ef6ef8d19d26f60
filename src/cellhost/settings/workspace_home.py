"""The home that a workspace gets when none is named. It lies outside, so nothing in the workspace can shape it."""

import json
import os
from pathlib import Path

from cellhost.errors import CellhostError
from cellhost.records.settings import FILE_NAME
from cellhost.system.files import digest
from cellhost.system.private_files import write_private


def checked_workspace(named: str | os.PathLike[str]) -> Path:
    """Absolute, but with its links, so that the host can check who may change them."""
    path = Path(named).expanduser().absolute()
    if not path.is_dir():
        raise CellhostError(f"The workspace must be a folder that exists, and {path} isn't one.")
    return path


def home_for(workspace: Path) -> Path:
    """Each workspace has its own, so that what one project was granted or remembers never serves another."""
    from platformdirs import user_data_path

    real = workspace.resolve()
    # Not under "cellhost", which on macOS and Windows is the user's state folder, where no cell may lie.
    home = user_data_path("cellhost-homes").resolve() / f"{real.name[:40]}-{digest(os.fsencode(real))[:16]}"
    if home.is_relative_to(real):
        raise CellhostError(f"{real} can't be a workspace, since it would hold its own home. Name a project's folder.")
    if not (home / FILE_NAME).exists():  # With this key, the home alone leads to the workspace, as in a remedy.
        text = f"workspace: {json.dumps(str(real), ensure_ascii=False)}\n"
        write_private(home / FILE_NAME, text.encode(errors="backslashreplace"), durable=False)
    return home
