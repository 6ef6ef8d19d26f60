"""A home found in the current folder may be a stranger's. Settings that widen rights wait for a yes."""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cellhost.records.policies import Grant
from cellhost.settings.model import Settings
from cellhost.system.files import digest

REMEDY = "If you trust this folder, run `cellhost trust` in it, or name it with --home."
_TRUSTED = "trusted"


def trust_store() -> Path:
    """Where a person's answers are kept: outside every home, so that a home can't vouch for itself."""
    from platformdirs import user_state_path

    return user_state_path("cellhost") / "answers"


def recalls(home: Path, answer: str = _TRUSTED) -> bool:
    return _marker(home, answer).exists()


def remember(home: Path, answer: str = _TRUSTED) -> None:
    trust_store().mkdir(parents=True, exist_ok=True)
    _marker(home, answer).write_bytes(os.fsencode(f"{answer}: {home}\n"))


def forget(home: Path) -> None:
    _marker(home, _TRUSTED).unlink(missing_ok=True)


def vouches_for(settings: Settings) -> bool:
    """Whether a person trusts this home, or has agreed one by one to all that it widens."""
    return recalls(settings.home) or recalls(settings.home, _agreed(settings))


def keep_trusting(before: Settings, after: Settings) -> None:
    """A change that the user made through cellhost is their yes to that change, and to no later one."""
    if withhold(after)[1] and (not withhold(before)[1] or recalls(before.home, _agreed(before))):
        with contextlib.suppress(OSError):
            remember(after.home, _agreed(after))


def _agreed(settings: Settings) -> str:
    sandbox, model = settings.sandbox, settings.model
    widening: list[object] = [sandbox.backend, sandbox.whitelist, sandbox.grants, settings.cells, settings.mcp_servers]
    widening += [model.base_url, settings.blocked_plugins, settings.workspace]
    return f"agreed to {digest(msgspec.json.encode(widening))}"


def withhold(settings: Settings) -> tuple[Settings, list[str]]:
    """The settings less those that widen rights or redirect a key, and the keys that were left out."""
    default = Settings(home=settings.home)
    sandbox = settings.sandbox
    workspace_is_inside = settings.workspace_dir.is_relative_to(settings.home)
    risky = {
        "sandbox.backend": sandbox.backend != default.sandbox.backend,
        "sandbox.whitelist": sandbox.whitelist,
        "sandbox.grants": any(grant != Grant() for grant in sandbox.grants.values()),
        "cells": any(settings.cells.values()),
        "mcp_servers": settings.mcp_servers,
        "model.base_url": settings.model.base_url,
        "blocked_plugins": settings.blocked_plugins,
        "workspace": settings.workspace != default.workspace or not workspace_is_inside,
    }
    safe = replace(
        settings,
        sandbox=replace(sandbox, backend=default.sandbox.backend, whitelist=(), grants={}),
        cells={},
        mcp_servers={},
        model=replace(settings.model, base_url=None),
        blocked_plugins=(),
        workspace=default.workspace,
    )
    return safe, [key for key, value in risky.items() if value]


def links_out(settings: Settings) -> list[Path]:
    """The home's own paths that a symlink leads elsewhere. Writing through one would reach the user's files."""
    state = settings.state_dir
    candidates = [settings.home / "workspace", settings.file, settings.components_dir, state]
    for folder, subfolders, files in os.walk(state):
        candidates += [path for name in subfolders + files if (path := Path(folder, name)).is_symlink()]
        relative = Path(folder).relative_to(state).parts
        if relative[:1] == ("data",) and len(relative) == 2 and relative[1] != "builtin":
            subfolders.clear()  # What a confined cell keeps in its data folder is never followed by the host.
    return [path for path in candidates if path.is_symlink() and not path.resolve().is_relative_to(settings.home)]


def linked_cells(settings: Settings) -> list[Path]:
    """The links at the top of components/ that lead out of the home."""
    entries = os.scandir(settings.components_dir) if settings.components_dir.is_dir() else ()
    links = (Path(entry.path) for entry in entries if entry.is_symlink() and not entry.name.startswith("."))
    return [link for link in links if not Path(os.path.realpath(link)).is_relative_to(settings.home)]


def _marker(home: Path, answer: str) -> Path:
    return trust_store() / digest(os.fsencode(home), answer.encode())
