"""`cellhost serve`, through the SDK's client."""

import asyncio
import json
from contextlib import ExitStack, asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from support import wait_until
from support.mcp_serving import LEGACY, MODERN, MODES, furnish, furnished_on_http, has_ended, memory_of, serve_command

ACCEPT = {"Accept": "application/json, text/event-stream"}
CLIENT = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": CLIENT}
revisions = pytest.mark.parametrize("revision", [LEGACY, MODERN])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with furnished_on_http(tmp_path_factory) as home:
        yield home


@asynccontextmanager
async def over_http(served, revision, **options):
    async with (
        httpx2.AsyncClient(headers=served.headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(served.url, http_client=http), mode=MODES[revision], **options) as client,
    ):
        assert client.protocol_version == revision
        yield client


def answering(action, **content):
    async def callback(context, params):
        assert params.message == "Send it?"
        return types.ElicitResult(action=action, content=content or None)

    return callback


async def check_results(client):
    listed = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert listed["adder"].description == "Adds."
    assert listed["adder"].input_schema["required"] == ["a", "b"]

    good = await client.call_tool("adder", {"a": 1, "b": 2})
    assert not good.is_error
    assert good.structured_content == json.loads(good.content[0].text) == {"sum": 3, "none": None}

    bad = await client.call_tool("adder", {"a": [], "b": 2})
    assert bad.is_error
    assert bad.structured_content["error_type"] == "invalid_arguments"

    with pytest.raises(MCPError, match="Did you mean 'adder'") as unknown:
        await client.call_tool("addr")
    assert unknown.value.code == -32602


async def check_progress_and_cancellation(client):
    heard = asyncio.Queue()

    async def on_progress(*report):
        heard.put_nowait(report)

    await client.call_tool("slow", {"command": "steps"}, progress_callback=on_progress)
    assert [await heard.get() for _ in range(4)] == [
        (0, None, "starting"),
        (1, 2, "working"),
        (1.001, 2, "working"),
        (2, 2, "working"),
    ]

    hanging = asyncio.create_task(client.call_tool("slow", {"command": "hang"}, progress_callback=on_progress))
    worker = int((await heard.get())[2])
    hanging.cancel()
    await asyncio.to_thread(wait_until, lambda: has_ended(worker))
    assert (await client.call_tool("slow", {"command": "steps"})).structured_content == {"result": "finished"}


async def check_changes(client, home, told, name):
    def save():
        home.cell(name, "def _cmd_hi(self):\n    return 'hi'")

    assert client.server_capabilities.tools.list_changed
    if client.protocol_version == MODERN:
        async with client.listen(tools_list_changed=True) as events:
            save()
            await anext(events)
    else:
        save()
        while not isinstance(await told.get(), types.ToolListChangedNotification):
            pass
    assert name in [tool.name for tool in (await client.list_tools()).tools]
    assert (await client.call_tool(name)).structured_content == {"result": "hi"}


@revisions
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_with_the_sdk(request, home, transport, revision):
    home = furnish(home) if transport == "stdio" else request.getfixturevalue("served")

    async def session():
        told = asyncio.Queue()
        options = {"message_handler": told.put, "elicitation_callback": answering("accept", approve=True)}
        program, *arguments = serve_command(home)
        on_stdio = Client(StdioServerParameters(command=program, args=arguments), mode=MODES[revision], **options)
        async with (
            asyncio.timeout(90),
            on_stdio if transport == "stdio" else over_http(home, revision, **options) as client,
        ):
            assert client.protocol_version == revision
            await check_results(client)
            await check_progress_and_cancellation(client)
            await check_changes(client, home, told, f"new_{revision[:4]}")

            (home.path / "workspace/runs").write_text("")
            assert (await client.call_tool("asker", {"times": 2})).structured_content == {"result": [True, True]}
            assert (home.path / "workspace/runs").read_text() == "x"

    asyncio.run(session())


@revisions
@pytest.mark.parametrize(
    ("callback", "expected"),
    [
        (answering("accept", approve=True, always=True), '["always"]'),
        (answering("accept", approve=False, always=True), "The user said no"),
        (answering("accept", approve="no"), "The user said no"),
        (answering("accept"), "The user said no"),
        (answering("decline", approve=True), "The user said no"),
        (answering("cancel"), "The user said no"),
        (None, "Nobody could be asked"),
    ],
)
def test_only_a_plain_yes_approves(served, revision, callback, expected):
    async def session():
        async with over_http(served, revision, elicitation_callback=callback) as client:
            return await client.call_tool("asker")

    assert expected in asyncio.run(session()).content[0].text


@revisions
def test_memory_comes_back_when_stalled_clients_leave(served, revision):
    def stall(http, streams):
        headers = {"MCP-Protocol-Version": revision, "Mcp-Method": "tools/call", "Mcp-Name": "large"}
        params = {"name": "large"}
        if revision == MODERN:
            prefix = "io.modelcontextprotocol/"
            params["_meta"] = {f"{prefix}protocolVersion": revision, f"{prefix}clientCapabilities": {}}
        else:
            headers["Mcp-Session-Id"] = http.post(served.url, json=INITIALIZE).headers["Mcp-Session-Id"]
            http.post(served.url, json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
        body = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
        chunks = streams.enter_context(http.stream("POST", served.url, json=body, headers=headers)).iter_raw()
        next(chunk for chunk in chunks if b"xxxx" in chunk)
        return chunks

    before = memory_of(served.server_pid)
    with httpx2.Client(headers=served.headers | ACCEPT, timeout=60, trust_env=False) as http, ExitStack() as streams:
        _stalled = [stall(http, streams) for _ in range(5)]
        assert memory_of(served.server_pid) > before + (40 << 20)

    wait_until(lambda: memory_of(served.server_pid) < before + (20 << 20))


def test_http_wants_the_token_and_no_foreign_origin(served):
    def status(**headers):
        headers |= ACCEPT
        return httpx2.post(served.url, json=INITIALIZE, headers=headers, timeout=60, trust_env=False).status_code

    token = served.headers["Authorization"].split()[1]
    assert served.url.startswith("http://127.0.0.1:")
    assert status(**served.headers) == 200
    assert status() == status(Authorization="Bearer") == status(Authorization=f"Bearer {token[:-1]}") == 401
    assert status(Authorization="Bearer é".encode()) == 401
    assert status(**served.headers, Origin="https://example.com") == status(**served.headers, Origin="null") == 403
    assert status(**served.headers, Host="example.com") == 421
    assert not any(token.encode() in file.read_bytes() for file in served.path.rglob("*") if file.is_file())
