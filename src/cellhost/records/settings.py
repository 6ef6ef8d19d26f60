"""The shape of settings.yaml."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from cellhost.records.policies import MAX_SECONDS, Grant, Limits
from cellhost.records.variables import Variables

FILE_NAME = "settings.yaml"
STATE_FOLDER = ".cellhost"
NOT_KEYS = ("home", "trusted", "variables", "separate_state")
"""The fields of `Settings` that the host fills in."""

_Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
_Count = Annotated[int, Meta(ge=1)]


class SandboxSettings(Struct, frozen=True):
    backend: str = "auto"
    timeout: _Seconds = 120
    load_timeout: _Seconds = 10
    idle_timeout: _Seconds = 300
    max_workers: _Count = 64
    whitelist: tuple[str, ...] = ()
    grants: dict[str, Grant] = {}


class McpServerSettings(Struct, frozen=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class ModelSettings(Struct, frozen=True):
    """The agent loop's defaults. `AgentLoop` explains each."""

    name: str = "gpt-6.2-sol"
    api: str = "auto"
    base_url: str | None = None
    options: dict[str, Any] = {}
    """Fields for the body of each request. Never its headers or address, so they can't redirect a key."""
    max_steps: _Count = 50
    max_total_tokens: _Count | None = None
    max_history_tokens: _Count = 100_000
    context_tokens: Annotated[int, Meta(ge=1000)] | None = None
    max_result_chars: Annotated[int, Meta(ge=500)] = 40_000
    max_tools: Annotated[int, Meta(ge=2)] = 128
    strict: bool = False
    media: bool = True


class Settings(Struct, frozen=True, kw_only=True):
    """A home's settings. Each field but `NOT_KEYS` is a key of settings.yaml."""

    home: Path
    trusted: bool = False
    """Whether a person has named the home or said that they trust it."""
    variables: Variables = Variables()
    """The host's environment, and then the .env of a trusted home."""
    separate_state: Path | None = None
    """Where state is kept instead, while what the home holds may be a stranger's."""
    enabled_components: tuple[str, ...] = ()
    auto_enable: bool = True
    disabled_components: tuple[str, ...] = ()
    blocked_plugins: tuple[str, ...] = ()
    require_approval: tuple[str, ...] = ()
    workspace: str = "workspace"
    sandbox: SandboxSettings = SandboxSettings()
    limits: Limits = Limits()
    cells: dict[str, dict[str, Any]] = {}
    mcp_servers: dict[str, McpServerSettings] = {}
    model: ModelSettings = ModelSettings()

    @property
    def file(self) -> Path:
        return self.home / FILE_NAME

    @property
    def components_dir(self) -> Path:
        return self.home / "components"

    @property
    def state_dir(self) -> Path:
        return self.separate_state or self.home / STATE_FOLDER

    @property
    def workspace_dir(self) -> Path:
        return (self.home / Path(self.workspace).expanduser()).resolve()

    def whitelists(self, name: str, by_path: bool) -> bool:
        """Whether the whitelist has this source, as `foo`, or `by_path` also as `components/foo.py`."""
        return any(entry == name or (by_path and source_name(entry) == name) for entry in self.sandbox.whitelist)


def source_name(entry: str) -> str:
    """`foo`, from any way to write the path of a cell's file or folder."""
    path = entry.replace("\\", "/").removeprefix("./").removeprefix("components/")
    return path.removesuffix("/__init__.py").removesuffix("/").removesuffix(".py")
