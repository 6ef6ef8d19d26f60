"""A 2025-11-25 MCP server on stdio, without the SDK, so that it can send what the SDK never would.

It lists the tools in the JSON file that its argument names, two to a page. A call's `do` says how to answer it.
"""

import json
import os
import sys
import time
from pathlib import Path


def configure(home, tools=({"name": "echo", "inputSchema": {"type": "object"}},), server=None, others=None, **settings):
    """Make this program the home's server `up`."""
    home.write("tools.json", json.dumps(tools))
    server = {"command": sys.executable, "args": ["-S", __file__, "tools.json"]} | (server or {})
    home.settings(json.dumps({"mcp_servers": {"up": server} | (others or {}), **settings}))


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(params):
    arguments = params.get("arguments", {})
    match arguments.get("do"):
        case "reply":
            return {"result": arguments["with"]}
        case "refuse":
            return {"error": arguments["with"]}
        case "large":
            return {"result": {"content": [{"type": "text", "text": "x" * arguments["size"]}]}}
        case "garble":
            print("Starting up, \x1b[2Jplease wait", flush=True)
            return {"result": {"content": [{"type": "text", "text": "\ud800"}]}}
        case "hang":
            return Path("hanging").touch()
        case "die":
            sys.exit("out of cheese")
        case "announce":
            send(method="notifications/tools/list_changed")
        case "progress":
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 2, "message": "half"}
            send(method="notifications/progress", params=progress)
    seen = {"name": params["name"], "arguments": arguments, "pid": os.getpid(), "env": dict(os.environ)}
    return {"result": {"content": [], "structuredContent": seen}}


def answer(method, params):
    match method:
        case "initialize":
            about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "raw", "version": "1"}}
            return {"result": {"protocolVersion": "2025-11-25", **about}}
        case "tools/list":
            tools, start = json.loads(Path(sys.argv[1]).read_text()), int(params.get("cursor", 0))
            more = {"nextCursor": str(start + 2)} if tools[start + 2 :] else {}
            return {"result": {"tools": tools[start : start + 2], **more}}
        case "tools/call":
            return call(params)
        case "notifications/cancelled":
            return Path("cancelled").touch()
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    while Path("hold").exists():
        time.sleep(0.01)
    if quitting := Path("quit").exists():
        Path("quit").unlink()
    for line in sys.stdin:
        request = json.loads(line)
        if (reply := answer(request["method"], request.get("params", {}))) and "id" in request:
            send(id=request["id"], **reply)
        if request["method"] == "tools/list" and quitting:
            os._exit(0)
