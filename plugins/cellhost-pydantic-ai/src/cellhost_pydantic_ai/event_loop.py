"""The event loop on which all requests run.

An SDK's connections belong to the loop that opened them, while runs come from any thread and any loop.
"""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Sequence

from pydantic_ai.models import Model

from cellhost import CellhostError

_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process id. A child keeps its parent's, since closing that would close the parent's connections."""
_claims: dict[int, int] = {}
"""For the `id` of each provider in use, the process that has its connections."""


def running() -> asyncio.AbstractEventLoop:
    """This process's loop."""
    if not (loop := _loops.get(os.getpid())):
        loop, started = asyncio.new_event_loop(), threading.Event()
        loop.call_soon(started.set)
        threading.Thread(target=_serve, args=(loop,), name="cellhost-pydantic-ai", daemon=True).start()
        started.wait()
        if (first := _loops.setdefault(os.getpid(), loop)) is not loop:  # A lock could be held across a fork.
            loop.call_soon_threadsafe(loop.stop)
            return first
    return loop


def claim(client: object) -> None:
    """Refuse a client whose connections a parent process shares, as each would read the other's replies."""
    if id(client) not in _claims:
        weakref.finalize(client, _claims.pop, id(client), None)
    if _claims.setdefault(id(client), os.getpid()) != os.getpid():
        raise CellhostError(
            "This `client` was in use before the process forked. Make it after the fork, or give the model by name."
        )


def closer(models: Sequence[Model]) -> Callable[[], None]:
    """A function that closes the models' connections, from any thread. In a forked child it does nothing."""
    pid = os.getpid()

    def close() -> None:
        if os.getpid() == pid and (loop := _loops.get(pid)):
            asyncio.run_coroutine_threadsafe(_close(models), loop)

    return close


async def _close(models: Sequence[Model]) -> None:
    for model in models:
        async with model:  # Leaving it closes the HTTP client that its provider made.
            pass


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
