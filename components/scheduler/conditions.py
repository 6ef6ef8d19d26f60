"""What a task was made under, which must hold again whenever it runs."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec import Struct

from cellhost import Call, CellhostError, HostApi, ParentLoop

if TYPE_CHECKING:
    from cellhost import AgentLoop

_HOOKS_THAT_CHANGE_NOTHING = {
    "cellhost_approve",  # A run asks nobody.
    "cellhost_close",
    "cellhost_model_replied",
    "cellhost_registry_changed",
    "cellhost_source_loaded",
}
_TRACING_PLUGIN = "OpenTelemetry"
_NOT_LOOP_OPTIONS = ("base_url", "options")


class Requirements(Struct, frozen=True, omit_defaults=True):
    """What a host must have, since it can't be stored with a task."""

    plugins: tuple[str, ...] = ()
    address: str | None = None
    """Where the model is served. None is wherever the home's settings say."""
    model: str | None = None
    api: str | None = None
    client_options: bool = False
    """Whether the requests had options that may be secret, such as headers, which only a loop can supply."""


class LoopSetup(Struct, frozen=True, omit_defaults=True):
    """What is stored with a task, and given to the loop of each run."""

    options: dict[str, Any] = {}
    """Whatever the loop that made the task had, that the home's settings don't."""
    user_text: str | None = None
    """The hosts and skills that the person had named. None if the prompt is the person's own."""


class Conditions(Struct, frozen=True):
    requirements: Requirements = Requirements()
    setup: LoopSetup = LoopSetup()

    @classmethod
    def of(cls, call: Call) -> Self:
        plugins, loop = tuple(sorted(_acting_plugins(call.host))), call.parent
        if not loop:
            return cls(Requirements(plugins))
        home = call.host.settings.model
        names = (name for name in home.__struct_fields__ if name not in _NOT_LOOP_OPTIONS)
        options = {name: value for name in names if (value := getattr(loop.settings, name)) != getattr(home, name)}
        if loop.system_prompt is not None:
            options["system_prompt"] = loop.system_prompt
        if (can_store := _can_store(loop.request_options)) and loop.request_options:
            options["request_options"] = loop.request_options
        address = None if _same(loop.address, home.base_url) else loop.address
        model, api = options.pop("name", None), options.pop("api", None)
        return cls(Requirements(plugins, address, model, api, not can_store), LoopSetup(options, _named(loop)))


class Loops:
    """Opens the loops for one host's runs, and says why it can't."""

    def __init__(self, host: HostApi) -> None:
        self.lender: ParentLoop | None = None
        """The loop that the program gave to `start_background`."""
        self._host = host
        self._address = lru_cache(256)(lambda requirements, *settings: self.open(Conditions(requirements)).address)

    def open(self, conditions: Conditions, **options: Any) -> "AgentLoop":
        requirements = conditions.requirements
        options |= conditions.setup.options | {"model": requirements.model, "api": requirements.api}
        if lender := self._lender_for(requirements):
            options["client"] = lender.client
            options |= {"request_options": lender.request_options} if requirements.client_options else {}
        loop: AgentLoop = Call(host=self._host, tool="scheduler").agent(**options)
        return loop

    def obstacle(self, requirements: Requirements) -> str | None:
        """Why this host mustn't run a task with these requirements, and what to do about it."""
        lend = "call `host.start_background(agent)` in the program that made it"
        if missing := sorted(set(requirements.plugins) - _acting_plugins(self._host)):
            plugins = f"plugin{'s' * (len(missing) > 1)} {', '.join(missing)}"
            return _waits(f"under the {plugins}, which this host lacks", lend)
        if requirements.client_options and not self._lender_for(requirements):
            return _waits("with request options, such as headers, that aren't stored", lend)
        if address := requirements.address:
            settings = self._host.settings
            state = (msgspec.json.encode(settings.model), settings.variables.get("OPENAI_BASE_URL"), self.lender)
            try:
                here = self._address(requirements, *state)
            except CellhostError as error:
                return _waits(f"with the model at {address}, and this host can't open one ({error})", lend)
            if not _same(here, address):
                cure = f"set `model.base_url` or OPENAI_BASE_URL to that address, or {lend}"
                return _waits(f"with the model at {address}, and this host's is at {here}", cure)
        return None

    def _lender_for(self, requirements: Requirements) -> ParentLoop | None:
        address = requirements.address or self._host.settings.model.base_url
        return self.lender if self.lender and _same(self.lender.address, address) else None


def _waits(made: str, cure: str) -> str:
    return f"It was made {made}. To run it as it is, {cure}. Otherwise delete it, and create it again here."


def _acting_plugins(host: HostApi) -> set[str]:
    """The plugins, other than the defaults, that could stop or change anything in a run."""
    added = (plugin for plugin in host.plugins() if plugin.origin != "default" and plugin.name != _TRACING_PLUGIN)
    return {plugin.name for plugin in added if not _HOOKS_THAT_CHANGE_NOTHING.issuperset(plugin.hooks)}


def _can_store(request_options: dict[str, Any]) -> bool:
    if request_options.keys() & {"extra_headers", "extra_query"}:
        return False
    try:
        return bool(msgspec.json.decode(msgspec.json.encode(request_options)) == request_options)
    except (TypeError, msgspec.MsgspecError):
        return False


def _same(address: str, other: str | None) -> bool:
    return other is not None and address.rstrip("/") == other.rstrip("/")


def _named(loop: ParentLoop) -> str:
    """All of the person's words that allow something: hosts, and skills asked for by name."""
    from .._given_urls import urls_in
    from .._skills.skill import names_asked_for

    text = loop.user_text()
    hosts = {f"{url.scheme}://{url.netloc.decode()}" for url in urls_in(text, bare=True)}
    return " ".join(sorted({*hosts, *(f"${name}" for name in names_asked_for(text))}))
