"""A person's answers about homes. One that is found in the current folder may be a stranger's."""

import contextlib
import os
from operator import attrgetter
from pathlib import Path

import msgspec

from cellhost.records.settings import Settings
from cellhost.settings.widening import widening_keys
from cellhost.system.files import digest
from cellhost.system.private_files import user_state_dir, write_private

_TRUSTED = "trusted"
_ALWAYS_AGREED = (
    "sandbox.backend",
    "sandbox.whitelist",
    "sandbox.grants",
    "cells",
    "mcp_servers",
    "model.base_url",
    "blocked_plugins",
    "workspace",
)
"""How every stored agreement begins. To change this would void them all."""


def recalls(home: Path, answer: str = _TRUSTED) -> bool:
    return os.path.exists(_marker(home, answer))


def remember(home: Path, answer: str = _TRUSTED) -> None:
    write_private(_marker(home, answer), os.fsencode(f"{answer}: {home}\n"), durable=False)


def forget(home: Path) -> None:
    """Take back the trust, and each agreement to a single change."""
    for marker in (user_state_dir() / "answers").glob("*"):
        answer, _, folder = os.fsdecode(marker.read_bytes()).partition(": ")
        if folder == f"{home}\n" and answer.startswith((_TRUSTED, "agreed")):
            marker.unlink(missing_ok=True)


def unagreed_keys(settings: Settings) -> list[str]:
    """The keys that widen rights, unless a person has agreed to them one by one."""
    keys = widening_keys(settings)
    return [] if keys and recalls(settings.home, _agreement(settings)) else keys


def keep_trusting(before: Settings, after: Settings) -> None:
    """A change that the user made through cellhost is their yes to that change, and to no later one."""
    if unagreed_keys(after) and not unagreed_keys(before):
        with contextlib.suppress(OSError):
            remember(after.home, _agreement(after))


def _agreement(settings: Settings) -> str:
    values = [attrgetter(key)(settings) for key in _ALWAYS_AGREED]
    values += [(key, attrgetter(key)(settings)) for key in widening_keys(settings) if key not in _ALWAYS_AGREED]
    return f"agreed to {digest(msgspec.json.encode(values))}"


def _marker(home: Path, answer: str) -> Path:
    return user_state_dir() / "answers" / digest(os.fsencode(home), answer.encode())
