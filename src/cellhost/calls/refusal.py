"""Turns a sandbox's refusal into advice, or, if a person agrees, into a grant and a new attempt."""

from collections.abc import Callable

from cellhost.errors import CallError, Result
from cellhost.records.calls import Approval, Call
from cellhost.records.policies import Grant
from cellhost.records.sources import CellInfo
from cellhost.registry.registry import Registry
from cellhost.sandbox.base import RefusedError
from cellhost.settings.grants import combined, in_words

_MAX_QUESTIONS = 5


def after_refusal(
    registry: Registry, cell: CellInfo, call: Call, error: RefusedError, run_again: Callable[[], Result]
) -> Result:
    """The command has run up to its refusal, so it runs again only when a person says so."""
    granted = once = Grant()
    for _ in range(_MAX_QUESTIONS):
        remedy = registry.remedy(cell.source, error.wanted, granted) if cell.confined else None
        if remedy is None:
            raise CallError("exception", str(error), **error.details)
        denial = CallError("denied", f"{str(error).rstrip('.')}. {remedy.advice}", **error.details)
        if remedy.grant is None:
            raise denial
        question = f"{cell.source.origin} was refused {in_words(remedy.grant)}. Allow it, and run the call again?"
        answer = call.host.ask(Approval(kind="grant", question=question, remedy=remedy.advice, can_remember=True), call)
        if not answer:
            raise denial
        granted = combined(granted, remedy.grant)
        if answer == "always":
            call.host.grant(cell.source.name, remedy.grant, remember=True)
        else:
            once = combined(once, remedy.grant)
        try:
            return run_again() if once == Grant() else _run_once_with(registry, cell, call, once)
        except RefusedError as next_error:
            error = next_error
    raise error


def _run_once_with(registry: Registry, cell: CellInfo, call: Call, grant: Grant) -> Result:
    """In a worker of its own, so that no other call has the right."""
    loaded = registry.load_with(cell.source, grant)
    try:
        for tool in loaded.tools:
            if tool.info.name == cell.name and (turn := tool.runner.enter(call)):
                return turn.run()
        raise CallError("crashed", " ".join(["The cell didn't load again.", *map(str, loaded.errors)]))
    finally:
        loaded.retire()
