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

from cellhost import AgentLoop, Host
from cellhost.agent import ModelError

NO_ANSWER = "The model didn't answer."


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    with Host(os.environ.get("CHAT_HOME", ".")) as host:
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
                    yield b"data: %b\n\n" % msgspec.json.encode(event)
        except ModelError as error:
            logging.error("%s", error)
            yield b"data: %b\n\n" % msgspec.json.encode({"type": "error", "error": NO_ANSWER})

    return StreamingResponse(lines(), media_type="text/event-stream")
