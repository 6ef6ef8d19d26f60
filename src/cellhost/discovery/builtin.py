"""The default plugin that finds the built-in cells and the reserved tools."""

from pathlib import Path

from cellhost.discovery.scanner import FolderScanner, Rules
from cellhost.records.hooks import hookimpl
from cellhost.records.policies import Limits
from cellhost.records.sources import Source
from cellhost.system.cache import Cache
from cellhost.system.environment import PACKAGE_DIR

_SAME_NAME = (
    "feishu_files",
    "qq_files",
    "scheduler",
    "skill_installer",
    "skill_manager",
    "sub_agent",
    "telegram_files",
    "web_fetch",
    "web_search",
    "weixin_files",
)
BUILTIN_CELLS = {"component_builder": "component"} | {name: name for name in _SAME_NAME}
"""Each built-in cell's tool name, by the name of its file."""
RESERVED_TOOLS = ("file", "memory", "shell")
BUILTIN_SOURCES = {*BUILTIN_CELLS, *RESERVED_TOOLS}


def builtin_dir() -> Path:
    """The wheel has the built-in cells inside the package. A checkout has them at its top."""
    in_wheel = Path(PACKAGE_DIR, "components")
    return in_wheel if in_wheel.is_dir() else Path(PACKAGE_DIR).parents[1] / "components"


def builtin_source(name: str, entry: str = "") -> Source:
    """The source of a built-in, as yet without its code."""
    return Source(name=name, origin=f"built-in {name}", kind="builtin", rank=0, built_in=True, state_name=name)


class BuiltinDiscovery:
    def __init__(self, cache: Cache) -> None:
        self._root = builtin_dir()
        self._scanner = FolderScanner("builtin", builtin_source, cache)

    @hookimpl
    def cellhost_discover(self, changed: frozenset[Path] | None) -> list[Source]:
        found = self._scanner.scan(self._root, changed, Rules(Limits().source_mb))
        return [source for source in found if source.name in BUILTIN_SOURCES]
