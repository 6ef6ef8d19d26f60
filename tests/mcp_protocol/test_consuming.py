import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from mcp import Client

from cellhost import Cancellation, Host, Progress, hookimpl
from cellhost.calls import lookup
from cellhost.cli import main
from cellhost.mcp.server import HostServer
from support import Home, mcp_upstream, wait_until
from support.mcp_serving import has_ended, serving_http
from support.mcp_upstream import answer, configure

ANY = {"type": "object"}
STUCK = {"command": "sh", "args": ["-c", "cat > /dev/null"]}


def tool(name, schema=ANY, **more):
    return {"name": name, "inputSchema": schema, **more}


def connected(home, *arguments, plugins=(), **options):
    configure(home, *arguments, **options)
    host = home.host(plugins=plugins)
    host.wait_for_sources(60)
    wait_until(lambda: offered(host))
    return host


def offered(host):
    functions = [definition["function"] for definition in host.tools()]
    return {function["name"]: function for function in functions if function["name"].startswith("up_")}


def server_error(host):
    messages = [error.message for error in host.errors() if error.source == "MCP server up"]
    return next((message for message in messages if "starting" not in message and "No answer" not in message), None)


def test_tools_take_the_same_pipeline(home):
    seen = []

    class Watch:
        @hookimpl
        def cellhost_after_call(self, call, result):
            seen.append((call.tool, result.get("error_type")))

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    about = "Counts things.\n\n" + "At some length. " * 40 + "The end.\n\nArgs:\n    n: How many."
    host = connected(home, [tool("count", schema, description=about)], plugins=[Watch()])

    assert offered(host)["up_count"]["description"] == about
    assert host.call("up_count", {"n": "7"})["arguments"] == {"n": 7}
    assert "`n`" in host.call("up_count", {"n": "seven"})["error"]
    assert seen == [("up_count", None), ("up_count", "invalid_arguments")]
    assert host.errors() == []


def test_answers_become_results(home):
    host = connected(home, limits={"result_mb": 0.01})
    text, image = {"type": "text", "text": "hi"}, {"type": "image", "data": "AAAA", "mimeType": "image/png"}

    def result_of(reply, do="reply"):
        return host.call("up_echo", {"do": do, "with": reply})

    assert result_of({"content": [text], "structuredContent": {"a": None}}) == {"a": None}
    assert result_of({"content": [text, text]}) == {"result": "hi\nhi"}
    assert result_of({"content": [text, image]}) == {"result": ["hi", image]}
    assert result_of({"content": [text], "isError": True}) == {
        "success": False,
        "error": "hi",
        "error_type": "exception",
    }
    assert result_of({"content": [], "isError": True})["error"]
    assert "bad result" in result_of({"content": 5})["error"]
    assert result_of({"content": [text] * 5000})["error_type"] == "too_large"
    refused = result_of({"code": -32602, "message": "No such branch"}, "refuse")
    assert refused["error_type"] == "invalid_arguments"
    assert "No such branch" in refused["error"]


def test_media_is_kept_beside_structured_content_and_errors(home):
    host = connected(home)
    image, sound = ({"type": kind, "data": "AAAA", "mimeType": f"{kind}/x"} for kind in ("image", "audio"))
    blob = {"type": "resource", "resource": {"uri": "db://a/b.pdf", "mimeType": "application/pdf", "blob": "AAAA"}}

    def result_of(**reply):
        return host.call("up_echo", {"do": "reply", "with": reply})

    assert result_of(content=[image, sound, blob], structuredContent={"n": 1}) == {
        "n": 1,
        "content": [image, sound, blob],
    }
    assert result_of(content=[image], structuredContent={"content": "a"}) == {"content": "a", "content_": [image]}
    assert result_of(content=[image], structuredContent={"shot": image}) == {"shot": image}
    assert result_of(content=[image], isError=True)["content"] == [image]


def test_an_answer_that_cannot_be_read_fails_its_call_alone(home):
    host = connected(home, limits={"result_mb": 0.1})
    server = host.call("up_echo")["pid"]

    tracemalloc.start()
    try:
        assert host.call("up_echo", {"do": "large", "size": 30 << 20})["error_type"] == "too_large"
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    assert "not valid JSON-RPC" in host.call("up_echo", {"do": "garble"})["error"]
    assert host.call("up_echo")["pid"] == server
    assert "Starting up, \\x1b[2Jplease wait" in Path(host.cells()["up_echo"].policy.log_file).read_text()


def test_awkward_schemas_are_sent_flat(home):
    by_id = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    by_name = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
    colour = {"type": "string", "enum": ["red", "blue"]}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        remote = {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"}
        properties = {"a": {"$ref": "#/$defs/Colour"}, "b": {"$ref": "#/$defs/Colour"}, "c": remote}
        tools = [
            tool("find", ANY | {"oneOf": [by_id, by_name]}),
            tool("paint", ANY | {"$defs": {"Colour": colour}, "properties": properties}),
            tool("bare"),
            tool("untyped", {}),
        ]
        host = connected(home, tools)
        schemas = {name: function["parameters"] for name, function in offered(host).items()}

        assert schemas["up_find"] == ANY | {"properties": by_id["properties"] | by_name["properties"], "required": []}
        assert host.call("up_find", {"id": 1})["arguments"] == {"id": 1}
        assert host.call("up_find", {})["error_type"] == "invalid_arguments"
        assert schemas["up_paint"]["properties"] == {"a": colour, "b": colour, "c": {}}
        assert host.call("up_paint", {"a": "red", "c": 1})["arguments"] == {"a": "red", "c": 1}
        assert host.call("up_paint", {"b": "green"})["error_type"] == "invalid_arguments"
        assert schemas["up_bare"]["properties"] == schemas["up_untyped"]["properties"] == {}
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_parameters_may_have_names_that_cells_cannot(home):
    text = {"type": "string"}
    tools = [
        tool("run", ANY | {"properties": {"command": text, "session_id": text}}),
        tool("either", ANY | {"oneOf": [{"properties": {"command": text}, "required": ["command"]}]}),
    ]
    host = connected(home, tools)

    arguments = {"command": "help", "session_id": "tab-1"}
    assert host.call("up_run", arguments, session_id="ours")["arguments"] == arguments
    assert host.call("up_either", {"command": "ls"})["arguments"] == {"command": "ls"}


def test_names_are_legal_distinct_and_stable(home):
    originals = ["files.read", "x" * 69 + "a", "x" * 69 + "b", "读取", "files_read"]
    host = connected(home, [tool(name) for name in originals[:-1]])
    before = {host.call(name)["name"]: name for name in offered(host)}

    home.write("tools.json", json.dumps([tool(name) for name in reversed(originals)]))
    host.call(before["读取"], {"do": "announce"})
    wait_until(lambda: len(offered(host)) == 5)

    assert {host.call(name)["name"]: name for name in offered(host)} == before | {"files_read": "up_files_read"}
    assert all(len(name) <= 64 and name.isascii() and name.isidentifier() for name in offered(host))


def test_bad_tools_are_left_out_and_the_rest_are_followed(home):
    bad = [
        tool("typo", ANY | {"properties": {"n": {"type": "int"}}}),
        tool("listy", {"type": "array"}),
        tool("odd", ANY | {"required": True}),
        tool("broken", ANY | {"properties": {"n": {"anyOf": 5}}}),
        "nonsense",
    ]
    host = connected(home, [tool("echo"), tool("old"), *bad])

    assert sorted(offered(host)) == ["up_echo", "up_old"]
    assert {error.source.split()[-1] for error in host.errors()} == {"typo", "listy", "odd", "broken", "None"}

    home.write("tools.json", json.dumps([tool("echo"), tool("new"), *bad]))
    assert "load_error" not in host.call("up_echo", {"do": "announce"})
    wait_until(lambda: sorted(offered(host)) == ["up_echo", "up_new"])


def test_progress_and_cancellation_pass_through(home):
    host = connected(home)
    heard, cancellation = [], Cancellation()

    host.call("up_echo", {"do": "progress"}, on_progress=heard.append)
    assert heard == [Progress("half", 1, 2)]

    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(host.call, "up_echo", {"do": "hang"}, cancellation=cancellation)
        wait_until((home.path / "hanging").exists)
        assert host.call("up_echo")["name"] == "echo"
        cancellation.cancel()
        assert hanging.result(20)["cancelled"]
    wait_until((home.path / "cancelled").exists)


def test_a_call_is_held_to_its_timeout(home):
    host = connected(home, sandbox={"grants": {"up": {"timeout": 0.2}}})

    assert host.call("up_echo", {"do": "hang"})["error_type"] == "timeout"
    wait_until((home.path / "cancelled").exists)


def test_a_server_gets_only_the_keys_that_it_is_given(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-host")
    monkeypatch.setenv("GIT_TOKEN", "for-the-server")
    home.write(".env", "REGION=north")
    host = connected(home, server={"env": {"TOKEN": "${GIT_TOKEN}", "REGION": "${REGION}"}})

    environment = Path(f"/proc/{host.call('up_echo')['pid']}/environ").read_text().split("\0")
    assert {"TOKEN=for-the-server", "REGION=north"} <= set(environment)
    assert not any(entry.startswith(("OPENAI_API_KEY", "GIT_TOKEN")) for entry in environment)


def test_a_key_that_a_server_echoes_is_masked(home, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", "for-the-server")
    host = connected(home, server={"env": {"TOKEN": "${GIT_TOKEN}"}})

    assert host.call("up_echo")["env"]["TOKEN"] == "[redacted]"
    refusal = host.call("up_echo", {"do": "refuse", "with": {"code": 1, "message": "Bad for-the-server"}})
    assert "Bad [redacted]" in refusal["error"]


def test_a_fork_neither_uses_nor_ends_nor_outlives_its_parents_server(home):
    configure(home, sandbox={"load_timeout": 60})
    program = """
import gc, os, sys
from cellhost import Host

host = Host(sys.argv[1], watch=False)
def server():
    host.wait_for_sources(60)
    return host.call("up_echo")["pid"]

print(server(), flush=True)
if not os.fork():
    print(server(), flush=True)
    host.close()
    gc.collect()
    sys.exit()
os.wait()
print(server(), flush=True)
if not os.fork():
    input()
os._exit(0)
"""
    command = [sys.executable, "-W", "ignore", "-c", program, home.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        parents, childs, parents_again = (int(process.stdout.readline()) for _ in range(3))

        assert parents == parents_again != childs
        wait_until(lambda: has_ended(parents) and has_ended(childs))
        process.stdin.write("\n")


def test_a_server_that_dies_is_started_again(home):
    host = connected(home)
    first = host.call("up_echo")["pid"]

    lost = host.call("up_echo", {"do": "die"})

    assert lost["error_type"] == "crashed"
    assert "out of cheese" in lost["error"]
    assert host.call("up_echo")["pid"] != first
    wait_until(lambda: not host.errors())
    assert "out of cheese" in Path(host.cells()["up_echo"].policy.log_file).read_text()


def test_a_slow_server_delays_nothing(home):
    hold = home.write("hold", "")
    home.cell("local", "def _cmd_hi(self):\n    return 'hi'")
    configure(home)
    host = home.host()

    assert [error.source for error in host.errors()] == ["MCP server up"]
    assert host.call("local") == {"result": "hi"}

    hold.unlink()
    wait_until(lambda: offered(host) and not host.errors())


def test_a_stuck_server_does_not_delay_a_fresh_hosts_call_to_a_healthy_one(home, monkeypatch):
    monkeypatch.setattr(lookup, "_CONNECT_SECONDS", 1000)  # So that waiting for the wrong server never ends.
    configure(home, others={"stuck": STUCK}, sandbox={"load_timeout": 1000, "timeout": 1000})
    host = home.host()

    assert host.call("up_echo")["name"] == "echo"
    assert host.call("misspelt")["error_type"] == "unknown_tool"
    assert [source.name for source in host.sources() if source.pending] == ["stuck"]


def test_only_the_first_listings_wait_for_a_stuck_server(home, monkeypatch):
    monkeypatch.setattr("cellhost.mcp.server._PENDING_SECONDS", 0.1)
    configure(home, server=STUCK)
    host, waits = home.host(), []
    wait = host.wait_for_sources
    monkeypatch.setattr(host, "wait_for_sources", lambda seconds: waits.append(seconds) or wait(seconds))

    async def list_twice():
        async with Client(HostServer(host)) as client:
            await client.list_tools()
            await client.list_tools()

    asyncio.run(list_twice())
    assert waits[1] == 0


def test_check_waits_for_as_long_as_the_settings_allow(home, monkeypatch):
    monkeypatch.setattr(Host.wait_for_sources, "__defaults__", (0,))
    configure(home, sandbox={"load_timeout": 60})

    assert "Faults: 0." in CliRunner().invoke(main, ["--home", str(home.path), "check"]).stdout


def test_a_server_that_ends_as_it_lists_its_tools_is_started_again(home):
    home.write("quit", "")
    host = connected(home)

    wait_until(lambda: host.call("up_echo").get("name") == "echo")


def test_a_servers_children_end_with_it(home):
    script = f'sleep 100 & echo $! > child; exec "{sys.executable}" -S "{mcp_upstream.__file__}" tools.json'
    host = connected(home, server={"command": "sh", "args": ["-c", script]})
    child = int((home.path / "child").read_text())

    assert host.call("up_echo", {"do": "die"})["error_type"] == "crashed"
    wait_until(lambda: has_ended(child))


def test_a_stuck_server_ends_when_its_host_is_killed(home):
    configure(home, server={"command": "sh", "args": ["-c", "echo $$ > pid.new; mv pid.new pid; exec sleep 100"]})
    program = "import sys; from cellhost import Host; host = Host(sys.argv[1], watch=False); input()"

    def is_guarded():
        """The guard starts just after the server, and has its id as an argument."""
        with suppress(OSError):
            server = (home.path / "pid").read_bytes().strip()
            return any(server in path.read_bytes().split(b"\0") for path in Path("/proc").glob("[0-9]*/cmdline"))

    with subprocess.Popen([sys.executable, "-c", program, home.path], stdin=subprocess.PIPE) as process:
        wait_until(is_guarded, 60)
        process.kill()

    wait_until(lambda: has_ended(int((home.path / "pid").read_text())))


def test_a_dead_server_is_an_error_and_is_retried(home):
    configure(home, server={"command": "./late", "args": []})
    host = home.host()

    assert "Can't run './late'" in wait_until(lambda: server_error(host))
    assert "Can't run './late'" in host.call("up_echo")["error"]

    script = home.write("soon", f'#!/bin/sh\nexec "{sys.executable}" "{mcp_upstream.__file__}" tools.json\n')
    script.chmod(0o755)
    script.rename(home.path / "late")
    wait_until(lambda: offered(host) and not host.errors())


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        ({"command": None}, "Set either `command`"),
        ({"url": "http://127.0.0.1/"}, "Set either `command`"),
        ({"headers": {"A": "b"}}, "`headers` go with `url`"),
        ({"command": "sh -c true"}, "Put its arguments in `args`"),
        ({"args": ["-c", "import sys; sys.exit('bad key ' + sys.argv[1])", "${KEY}"]}, "bad key [redacted]"),
        ({"command": None, "args": [], "url": "nowhere/${KEY}"}, "Its `url` can't be reached"),
        ({"command": None, "args": [], "url": "nowhere/?key=typed-secret"}, "Its `url` can't be reached"),
        ({"command": "sh", "args": ["-c", "echo bad $KEY >&2"], "env": {"KEY": "typed-secret"}}, "bad [redacted]"),
        ({"args": ["${CELLHOST_TEST_UNSET}/"]}, "${CELLHOST_TEST_UNSET}, which isn't set"),
    ],
)
def test_errors_name_the_cause_and_no_key(home, monkeypatch, server, expected):
    monkeypatch.setenv("KEY", "very-secret")
    configure(home, server=server)
    host = home.host()

    message = wait_until(lambda: server_error(host))
    assert expected in message
    assert "-secret" not in message
    assert not any(b"-secret" in log.read_bytes() for log in host.settings.state_dir.rglob("*.log"))


def test_servers_follow_the_settings_and_end_with_the_host(home):
    host = connected(home)
    first = host.call("up_echo")["pid"]

    configure(home, server={"env": {"MODE": "new"}})
    host.reload()
    second = wait_until(lambda: (result := host.call("up_echo")).get("env", {}).get("MODE") and result["pid"])
    host.close()

    for pid in (first, second):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_fresh_command_sees_the_tools(home):
    configure(home, sandbox={"load_timeout": 60})

    assert json.loads(home.cli("call", "up_echo", "a=b").stdout)["arguments"] == {"a": "b"}


def test_the_sdk_is_needed_only_for_servers(home):
    program = """
import sys
from cellhost import Host
with Host(sys.argv[1], watch=False) as host:
    assert "mcp" not in sys.modules
    sys.modules["mcp"] = None
    (host.home / "settings.yaml").write_text("mcp_servers: {up: {command: absent}}")
    host.reload()
    host.wait_for_sources(60)
    print(*host.errors())
"""
    done = subprocess.run([sys.executable, "-c", program, home.path], capture_output=True, text=True, timeout=90)

    assert "pip install 'cellhost[mcp]'" in done.stdout, done.stderr


def test_a_modern_server_on_http(home, tmp_path, monkeypatch):
    far = Home(tmp_path / "far", None)
    far.cell("big", "def _cmd_make(self, size: int):\n    self.report_progress()\n    return 'x' * size")
    with serving_http(far) as (url, headers):
        monkeypatch.setenv("AUTHORIZATION", headers["Authorization"])
        server = {"command": None, "args": [], "url": url}
        configure(home, server=server)
        host = home.host()
        assert "401 Unauthorized" in wait_until(lambda: server_error(host))

        configure(home, server=server | {"headers": {"Authorization": "${AUTHORIZATION}"}}, limits={"result_mb": 2})
        host.reload()
        wait_until(lambda: "up_big" in offered(host))
        assert host.call("up_big", {"size": 2_000_000}) == {"result": "x" * 2_000_000}
        for listener in (None, print):  # With one, the answer comes as an event stream.
            assert "was not read" in host.call("up_big", {"size": 4_000_000}, on_progress=listener)["error"]

        far.cell("fresh", "def _cmd_hi(self):\n    return 'hi'")
        wait_until(lambda: "up_fresh" in offered(host))

    wait_until(lambda: server_error(host))
    assert host.call("up_fresh")["error_type"] == "crashed"
    with serving_http(far, port=urlsplit(url).port):
        assert host.call("up_fresh") == {"result": "hi"}
        host.close()


def test_an_older_server_on_http_may_forget_its_session(home):
    sessions = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if request["method"] == "initialize":
                sessions.append(os.urandom(8).hex())
            elif self.headers["Mcp-Session-Id"] not in sessions:
                return self.send_error(404)
            listing = request["method"] == "tools/list"
            reply = (
                {"result": {"tools": [tool("echo")]}} if listing else answer(request["method"], request.get("params"))
            )
            self.send_response(200 if "id" in request else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Mcp-Session-Id", sessions[-1])
            self.end_headers()
            if "id" in request:
                self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        host = connected(home, server={"command": None, "args": [], "url": f"http://127.0.0.1:{server.server_port}"})
        sessions.clear()

        assert host.call("up_echo", {"a": 1})["arguments"] == {"a": 1}
        host.close()
        server.shutdown()


def test_a_server_built_on_the_sdk(home):
    program = """
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("sums")

        @server.tool()
        def divide(a: int, b: int) -> float:
            return a / b

        server.run()
    """
    home.write("sums.py", program)
    host = connected(home, server={"args": ["sums.py"]}, sandbox={"load_timeout": 60})

    assert host.call("up_divide", {"a": 1, "b": 2}) == {"result": 0.5}
    assert host.call("up_divide", {"a": 1, "b": 0})["error_type"] == "exception"
