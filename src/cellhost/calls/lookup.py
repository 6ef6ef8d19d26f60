"""Finds the tool that a call names, or says why there is none."""

from functools import partial
from itertools import islice

from cellhost.calls.waiting import CallWaiter
from cellhost.errors import CallError, did_you_mean, shorten
from cellhost.records.calls import Call
from cellhost.registry.registry import Registry
from cellhost.registry.snapshot import Tool

_CONNECT_SECONDS = 10


async def await_tool(registry: Registry, call: Call, waiter: CallWaiter) -> Tool:
    """A missing tool may come, once its source has started or a person has agreed to its packages."""
    if call.tool not in registry.snapshot.tools and (call.allowed_tools is None or call.tool in call.allowed_tools):
        if registry.may_bring(call.tool):
            await waiter.step(call, partial(registry.wait_for_sources, _CONNECT_SECONDS, call.tool))
        if registry.lacks_packages(call.tool):
            await waiter.step(call, partial(registry.install_for, call))
    return find_tool(registry, call)


def find_tool(registry: Registry, call: Call) -> Tool:
    allowed = call.allowed_tools
    if tool := registry.snapshot.tools.get(call.tool):
        if allowed is None or call.tool in allowed:
            return tool
        raise CallError("denied", f"{call.tool} is not among the tools allowed here.")
    raise CallError("unknown_tool", _why_missing(registry, call))


def _why_missing(registry: Registry, call: Call) -> str:
    """It tells nothing of the tools that the caller may not use."""
    snapshot = registry.snapshot
    if snapshot.closed:
        return "The host is closed."
    name, allowed = shorten(str(call.tool)), call.allowed_tools
    if allowed is None or call.tool in allowed:
        if failure := snapshot.failure_of(call.tool):
            return f"{name} didn't load: {failure}"
        if registry.is_switched_off(call.tool):
            return f"{name} is switched off in settings.yaml."
    names = [other for other in snapshot.tools if allowed is None or other in allowed]
    if of_cell := [other for other in names if snapshot.tools[other].info.spec.name == call.tool]:
        return f"There is no tool {name!r}. That cell is served as: {shorten(', '.join(of_cell), 500)}."
    message = f"There is no tool {name!r}.{did_you_mean(name, names)}"
    if snapshot.failures and allowed is None:  # A file's name needn't be its tool's.
        message += " It may be in a source that didn't load: " + " ".join(
            shorten(str(error), 300) for error in islice(snapshot.failures.values(), 3)
        )
    return message
