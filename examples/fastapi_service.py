"""A chat service for many users at once, on one host.

    pip install fastapi uvicorn
    CHAT_TOKENS='{"a-long-secret": "user-1"}' CHAT_TOOLS=hash_tool uvicorn --app-dir examples fastapi_service:app
    curl localhost:8000/chat/work -H 'Authorization: Bearer a-long-secret' --json '{"text": "Hash /etc/hostname"}'

Each user has conversations of their own. The host's workspace, memory and cells are common to all of them, so
CHAT_TOOLS should name only tools that keep nothing private.
"""

import json
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Any

import msgspec
from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from cellhost import AgentLoop, Host, hookimpl, is_failure
from cellhost.agent import CallFinished, CallStarted, Event, ModelError, RunResult, TextDelta

NO_ANSWER = "The model didn't answer."


class KeepFaultsPrivate:
    """The model could repeat whatever it reads, so a fault's details go to the log and not to the model."""

    @hookimpl
    def cellhost_after_call(self, call, result):
        if result.get("error_type") not in ("exception", "crashed", "timeout"):
            return None
        logging.error("%s failed: %s", call.tool, result)
        return {"success": False, "error": f"{call.tool} failed on the server.", "error_type": result["error_type"]}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    with Host(os.environ.get("CHAT_HOME", "."), plugins=[KeepFaultsPrivate()]) as host:
        agent = AgentLoop(host, tools=os.environ["CHAT_TOOLS"].split(","), max_steps=10, max_total_tokens=50_000)
        yield {"agent": agent, "users": json.loads(os.environ["CHAT_TOKENS"])}


app = FastAPI(lifespan=lifespan)


def session_id(name: str, request: Request, login: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    """The user is part of the id, so nobody can name another's conversation."""
    for token, user in request.state.users.items():
        if secrets.compare_digest(token.encode(), login.credentials.encode()):
            return json.dumps([user, name])
    raise HTTPException(401, "Unknown token.")


Session = Annotated[str, Depends(session_id)]
Text = Annotated[str, Body(embed=True, min_length=1, max_length=20_000)]


def for_the_browser(event: Event) -> dict[str, Any] | None:
    """Results, progress and notices stay on the server, since they can hold tracebacks, paths and addresses."""
    match event:
        case TextDelta():
            return {"type": "text", "text": event.text}
        case CallStarted():
            return {"type": "call_started", "id": event.id, "tool": event.tool}
        case CallFinished():
            return {"type": "call_finished", "id": event.id, "tool": event.tool, "failed": is_failure(event.result)}
        case RunResult():
            return {"type": "run_result", "text": event.text, "stop_reason": event.stop_reason}
    return None


@app.post("/chat/{name}")
async def chat(request: Request, session: Session, text: Text):
    try:
        result = await request.state.agent.arun(text, session_id=session)
    except ModelError as error:
        logging.error("%s", error)
        raise HTTPException(502, NO_ANSWER) from error
    return {"text": result.text, "stop_reason": result.stop_reason}


@app.post("/chat/{name}/events")
async def chat_events(request: Request, session: Session, text: Text):
    """Server-sent events. A client that hangs up cancels its run."""

    async def lines() -> AsyncIterator[bytes]:
        try:
            async with aclosing(request.state.agent.astream(text, session_id=session)) as events:
                async for event in events:
                    if shown := for_the_browser(event):
                        yield b"data: %b\n\n" % msgspec.json.encode(shown)
        except ModelError as error:
            logging.error("%s", error)
            yield b"data: %b\n\n" % msgspec.json.encode({"type": "error", "error": NO_ANSWER})

    return StreamingResponse(lines(), media_type="text/event-stream")
