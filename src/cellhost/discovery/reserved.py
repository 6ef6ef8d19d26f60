"""The built-ins' names, which are reserved whether or not a plugin finds them."""

from cellhost.records.sources import Source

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


def builtin_source(name: str, entry: str = "") -> Source:
    """The source of a built-in, as yet without its code."""
    return Source(name=name, origin=f"built-in {name}", kind="builtin", rank=0, built_in=True, state_name=name)
