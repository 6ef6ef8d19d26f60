"""`cellhost serve`, through FastMCP's client."""

import asyncio
import os

import pytest

from cellhost.mcp.access import stdio_entry
from support.mcp_serving import MODES, furnished_on_http


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with furnished_on_http(tmp_path_factory) as home:
        yield home


@pytest.mark.parametrize("revision", MODES)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_with_fastmcp(served, monkeypatch, transport, revision):
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")  # It is read on import.
    import fastmcp
    from fastmcp.client.transports import StdioTransport, StreamableHttpTransport

    async def approve(message, response_type, params, context):
        return {"approve": True}

    async def on_progress(progress, total, message):
        heard.append(message)

    async def session():
        if transport == "stdio":
            entry = stdio_entry(served.path, None) | {"env": {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]}}
            way = StdioTransport(**entry, keep_alive=False, log_file=served.path / "fastmcp.log")
        else:
            way = StreamableHttpTransport(served.url, served.headers)
        async with fastmcp.Client(way, mode=MODES[revision], elicitation_handler=approve) as client:
            assert client.protocol_version == revision
            assert "adder" in [tool.name for tool in await client.list_tools()]
            assert (await client.call_tool("adder", {"a": 1, "b": 2})).data == {"sum": 3, "none": None}
            assert (await client.call_tool("adder", {}, raise_on_error=False)).is_error
            await client.call_tool("slow", {"command": "steps"}, progress_handler=on_progress)
            assert (await client.call_tool("asker")).data == {"result": [True]}

    heard = []
    asyncio.run(session())
    assert heard == ["starting", "working", "working", "working"]
