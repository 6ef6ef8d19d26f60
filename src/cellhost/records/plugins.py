"""What a host says of each of its plugins."""

from typing import NamedTuple


class PluginInfo(NamedTuple):
    name: str
    origin: str
    hooks: tuple[str, ...]
    blocked: bool = False
