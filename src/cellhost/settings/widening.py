"""The keys of the settings that widen rights, redirect a key or raise a limit."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cellhost.records.policies import Grant
from cellhost.records.settings import NOT_KEYS, Settings

_HARMLESS = (
    "enabled_components",
    "auto_enable",
    "disabled_components",
    "require_approval",
    "model.name",
    "model.strict",
    "model.media",
    "model.context_tokens",
)
"""Every other key widens, so one that is added later waits for trust unless it is named here."""
_LIMITS = ("limits.", "model.max_", "sandbox.max_", "sandbox.timeout", "sandbox.load_timeout", "sandbox.idle_timeout")
"""How the keys begin that widen only when they are above their defaults."""


def widening_keys(settings: Settings) -> list[str]:
    """The keys whose values here allow more than the defaults do."""
    default = Settings(home=settings.home)
    return [key for key in _keys(default) if _widens(key, attrgetter(key)(settings), attrgetter(key)(default))]


def without_widening(settings: Settings) -> Settings:
    default = Settings(home=settings.home)
    for key in widening_keys(settings):
        settings = _with(settings, key, attrgetter(key)(default))
    return settings


def _keys(section: Struct, prefix: str = "") -> Iterator[str]:
    for name in section.__struct_fields__:
        if isinstance(value := getattr(section, name), Struct):
            yield from _keys(value, f"{prefix}{name}.")
        elif (key := prefix + name) not in (*NOT_KEYS, *_HARMLESS):
            yield key


def _widens(key: str, value: Any, default: Any) -> bool:
    if key.startswith(_LIMITS):
        return default is not None and bool(value > default)
    if key in ("cells", "sandbox.grants"):  # An entry may be empty, as one is after its rights were revoked.
        return any(entry not in ({}, Grant()) for entry in value.values())
    return bool(value != default)


def _with(section: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    return replace(section, **{name: _with(getattr(section, name), rest, value) if rest else value})
