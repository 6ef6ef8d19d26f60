"""The official SDK's stdio server, in its quickest form: async tools, which need no thread, and no output schema."""

import sys

from mcp.server import MCPServer

server = MCPServer("peer", log_level="ERROR")


async def add(a: int, b: int):
    """Add two numbers."""
    return {"sum": a + b}


@server.tool()
async def text(size: int):
    return "x" * size


for index in range(int(sys.argv[1])):
    server.add_tool(add, name=f"add{index}")
server.run()
