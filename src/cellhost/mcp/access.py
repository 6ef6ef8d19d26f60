"""What a client needs in order to reach `cellhost serve`: a command line, or an address and a token."""

import os
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cellhost.errors import CellhostError
from cellhost.system.files import digest
from cellhost.system.private_files import open_private, private_lock, user_state_dir

LOOPBACK = "127.0.0.1"
_TOKEN_BYTES = 32


def address(port: int) -> str:
    return f"http://{LOOPBACK}:{port}/mcp"


def token_file(home: Path) -> Path:
    """Outside the home, so that it is never committed, and no downloaded home can bring a known one."""
    return user_state_dir() / "mcp-tokens" / digest(os.fsencode(home))


def token_of(home: Path) -> str:
    """Made at first use, and then kept, so that clients' settings outlast a restart."""
    file = token_file(home)
    try:
        with private_lock(file.with_suffix(".lock")), open_private(file, "a+b") as stored:
            stored.seek(0)
            if not (token := stored.read().decode(errors="replace").strip()):
                stored.write((token := secrets.token_urlsafe(_TOKEN_BYTES)).encode())
    except OSError as error:
        raise CellhostError(f"Can't keep the token in {file}: {error.strerror}. Set XDG_STATE_HOME.") from None
    if len(token) < _TOKEN_BYTES:
        raise CellhostError(f"The token in {file} is too short to be safe. Delete the file, and a new one is made.")
    return token


def stdio_entry(home: Path, only: Sequence[str] | None, workspace: Path | None = None) -> dict[str, Any]:
    """Clients have their own PATH and folder. `-P` keeps that folder's files from being imported."""
    limit = ["--only", ",".join(only)] if only else []
    folders = ["--home", str(home), *(["--workspace", str(workspace)] if workspace else [])]
    return {"command": sys.executable, "args": ["-P", "-m", "cellhost", *folders, "serve", *limit]}


def http_entry(home: Path, port: int) -> dict[str, Any]:
    return {"type": "http", "url": address(port), "headers": {"Authorization": f"Bearer {token_of(home)}"}}
