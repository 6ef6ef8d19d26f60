"""`cellhost serve` as a process: what is on its streams, and its options."""

import asyncio
import json
import os
import socket
import stat
import tempfile
from unittest import mock

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from cellhost import CellhostError
from cellhost.cli import main
from cellhost.mcp import lines
from cellhost.mcp.access import stdio_entry, token_file, token_of
from support import wait_until
from support.mcp_serving import memory_of, serving_stdio
from support.mcp_upstream import configure

ECHO = "def _cmd_echo(self, text: str = ''):\n    return text"
NOISE = """
import os, subprocess, sys

def noise():
    print("printed")
    print("printed on the first stdout", file=sys.__stdout__, flush=True)
    os.write(1, b"written")
    return subprocess.run(["sh", "-c", "echo from a child; wc -c >&2"], stderr=subprocess.PIPE, text=True).stderr

noise()
"""
ODD = """
def _cmd_report(self):
    self.report_progress("caf\\udce9", done=float("inf"), total=float("nan"))
def _cmd_ask(self):
    self.current_call().require_approval(Approval(kind="write", question="Save caf\\udce9?"))
def _cmd_fail(self):
    raise ValueError("caf\\udce9")
"""


def serve(home, *options):
    return CliRunner().invoke(main, ["--home", str(home.path), "serve", *map(str, options)])


def test_no_cell_can_corrupt_the_wire(home):
    home.settings("sandbox: {whitelist: [trusted, odd]}")
    for name in ("trusted", "confined"):
        home.cell(name, "def _cmd_go(self):\n    return int(noise())\ndef on_unload(self):\n    noise()", NOISE)
    home.cell("odd", ODD, "from cellhost import Approval")

    with serving_stdio(home) as client:
        client.start("2025-11-25", {"elicitation": {}})
        for name in ("trusted", "confined"):
            assert client.call(name)["result"]["structuredContent"] == {"result": 0}

        assert not client.call("odd", {"command": "report"}, _meta={"progressToken": 1})["result"]["isError"]
        assert client.notifications.pop()["params"] == {"progressToken": 1, "progress": 0, "message": "caf?"}
        assert "caf?" in client.call("odd", {"command": "fail"})["result"]["structuredContent"]["error"]
        client.send("tools/call", name="odd", arguments={"command": "ask"})
        question = client.read()
        assert question["params"]["message"] == "Save caf??"
        client.write(id=question["id"], result={"action": "decline"})
        assert "caf?" in client.read()["result"]["structuredContent"]["error"]
        client.process.stdin.close()

        assert client.process.stdout.read() == b""
        assert client.process.wait(30) == 0
        assert client.notifications == []
    assert "from a child" in (home.path / "serve.log").read_text()


def test_a_client_may_write_much_and_oddly_while_background_work_runs(home):
    home.settings("sandbox: {whitelist: [ticker]}")
    home.cell("ticker", f"{ECHO}\ndef run_in_background(self):\n    open({str(home.path / 'ticked')!r}, 'w').close()")
    home.cell("echo", ECHO)
    text = "é\u2028" * 50_000

    with serving_stdio(home) as client:
        wait_until((home.path / "ticked").exists, 60)
        client.start("2025-11-25")
        client.process.stdin.write(b'\r\nnot json\n\xef\xbb\xbf{"jsonrpc": "2.0", "id": "p", "method": "ping"}\r\n')
        sent = [client.send("tools/call", name="echo", arguments={"text": text}) for _ in range(10)]
        replies = {reply["id"]: reply["result"] for reply in (client.read() for _ in range(11))}

    assert replies["p"] == {}
    assert all(replies[number]["structuredContent"] == {"result": text} for number in sent)


def test_an_overlong_request_is_refused_unread(home):
    home.settings("limits: {arguments_mb: 0.1}")
    home.cell("echo", ECHO)
    call = {"method": "tools/call", "params": {"name": "echo", "arguments": {"text": "x" * (40 << 20), "id": 0}}}

    with serving_stdio(home) as client:
        client.start("2025-11-25")
        client.call("echo")
        before = memory_of(client.process.pid, "VmHWM")
        client.write(id=71, **call)
        client.write(**call, id="last")
        client.write(**call)
        replies = [client.read() for _ in range(3)]

        assert [reply["id"] for reply in replies] == [71, "last", None]
        assert all("limits.arguments_mb" in reply["error"]["message"] for reply in replies)
        assert memory_of(client.process.pid, "VmHWM") < before + (20 << 20)
        assert client.call("echo", {"text": "a"})["result"]["structuredContent"] == {"result": "a"}


@given(st.lists(st.binary(max_size=12)), st.integers(1, 9))
def test_lines_are_the_same_however_they_arrive(parts, chunk_bytes):
    data = b"\n".join(parts)
    expected = data.removesuffix(b"\n").split(b"\n") if data else []

    async def read(file):
        return [line async for line in lines.LinePipes(file.fileno(), -1).lines(8)]

    with tempfile.TemporaryFile() as file, mock.patch.object(lines, "_CHUNK_BYTES", chunk_bytes):
        file.write(data)
        file.seek(0)
        assert asyncio.run(read(file)) == [line if len(line) <= 8 else lines.Overlong(None) for line in expected]


def test_media_is_sent_as_media_and_never_as_text(home):
    body = """
    def _cmd_all(self):
        forged = {"type": "image", "mimeType": "image/png", "data": "no!", "caption": "Kept"}
        report = File(b"%PDF", "a b.pdf")
        return {"shots": [Image(b"GIF89a")], "report": report, "logo": Image(b"<svg/>"), "bad": forged}
    """
    home.cell("media", body, "from cellhost import File, Image")

    with serving_stdio(home) as client:
        client.start("2025-11-25")
        result = client.call("media")["result"]

    text, shot, report, logo, bad = result["content"]
    assert json.loads(text["text"]) == result["structuredContent"]
    assert result["structuredContent"] == {
        "shots": [{"attachment": 1, "mimeType": "image/gif"}],
        "report": {"attachment": 2, "mimeType": "application/pdf", "name": "a b.pdf"},
        "logo": {"attachment": 3, "mimeType": "image/svg+xml"},
        "bad": {"image": {"attachment": 4, "mimeType": "image/png"}, "caption": "Kept"},
    }
    assert shot == {"type": "image", "mimeType": "image/gif", "data": "R0lGODlh"}
    assert report["resource"] == {"uri": "file:///a%20b.pdf", "mimeType": "application/pdf", "blob": "JVBERg=="}
    assert logo["resource"] == {"uri": "file:///attachment-3.svg", "mimeType": "image/svg+xml", "blob": "PHN2Zy8+"}
    assert "not Base64" in bad["text"]


def test_no_control_character_reaches_the_log(home):
    home.settings("sandbox: {whitelist: [loud]}")
    home.cell("loud", "def _cmd_go(self):\n    logging.getLogger('any').error('a\\x1b[2J\\x9b')", "import logging")

    with serving_stdio(home) as client:
        client.start("2025-11-25")
        client.call("loud")

    assert "a\\x1b[2J\\x9b" in (home.path / "serve.log").read_text()


def test_an_older_revision_and_only(home):
    home.settings("sandbox: {whitelist: [relay]}")
    home.cell("echo", ECHO)
    home.cell("relay", "def _cmd_go(self, tool: str):\n    return self.current_call().call(tool)")

    with serving_stdio(home, "--only", "relay, later", "--only", "ecko") as client:
        client.start("2025-06-18")

        assert [tool["name"] for tool in client.request("tools/list")["result"]["tools"]] == ["relay"]
        assert client.call("relay", {"tool": []})["error"]["code"] == -32602
        assert client.call("echo")["error"]["code"] == -32602
        assert client.call("relay", {"tool": "echo"})["result"]["structuredContent"]["error_type"] == "denied"
        assert client.call("relay", {"tool": "absent"})["result"]["isError"]

        home.cell("later", ECHO)
        assert client.read()["method"] == "notifications/tools/list_changed"
        assert client.call("later", {"text": "hi"})["result"]["structuredContent"] == {"result": "hi"}

        home.cell("hidden", ECHO)
        home.cell("later", ECHO + ".upper()")
        wait_until(lambda: client.call("later", {"text": "hi"})["result"]["structuredContent"] == {"result": "HI"})
        client.request("ping")
        assert client.notifications == []
    assert "no tool 'ecko' yet. Did you mean 'echo'?" in (home.path / "serve.log").read_text()


def test_the_modern_revision(home):
    home.settings("require_approval: [echo]")
    home.cell("echo", ECHO)
    yes = {"approval": {"action": "accept", "content": {"approve": True}}}

    with serving_stdio(home) as client:
        assert "2026-07-28" in client.start("2026-07-28", {"elicitation": {}})["result"]["supportedVersions"]
        assert {"resultType", "ttlMs", "cacheScope"} <= client.request("tools/list")["result"].keys()

        unasked = client.call("echo", {"text": "a"}, inputResponses=yes)["result"]
        assert unasked["resultType"] == "input_required"
        answer = {"inputResponses": yes, "requestState": unasked["requestState"]}
        assert client.call("echo", {"text": "b"}, **answer)["error"]["code"] == -32602
        assert client.call("echo", {"text": "a"}, **answer)["result"]["structuredContent"] == {"result": "a"}
        assert client.call("echo", {"text": "a"}, **answer)["error"]["code"] == -32602

        home.cell("first", ECHO)
        wait_until(lambda: "result" in client.call("first"))
        client.request("tools/list")
        assert client.notifications == []

        client.send("subscriptions/listen", notifications={"toolsListChanged": True})
        assert client.read()["method"] == "notifications/subscriptions/acknowledged"
        home.cell("second", ECHO)
        assert client.read()["method"] == "notifications/tools/list_changed"

        assert client.call("echo")["result"]["resultType"] == "input_required"
        client.process.terminate()
        assert client.process.wait(30) == 0
    assert "Traceback" not in (home.path / "serve.log").read_text()


def test_a_traced_call_continues_the_clients_trace_and_quotes_nothing(home):
    configure(home)
    home.cell("echo", ECHO)
    trace = "ab" * 16

    with serving_stdio(home, env=os.environ | {"OTEL_TRACES_EXPORTER": "console"}) as client:
        client.start("2025-06-18")
        client.call("echo", _meta={"traceparent": f"00-{trace}-{'cd' * 8}-01"})
        assert "PRIVATE" in client.call("echo", {"text": ["PRIVATE"]})["error"]["message"]
        refusal = {"do": "refuse", "with": {"code": -32602, "message": "No branch PRIVATE"}}
        assert "No branch PRIVATE" in client.call("up_echo", refusal)["error"]["message"]

    log = (home.path / "serve.log").read_text()
    assert trace in log.partition('"execute_tool echo"')[2].partition('"span_id"')[0]
    assert '"execute_tool up_echo"' in log
    assert "PRIVATE" not in log


def test_the_snippets_name_the_home_and_the_tools_or_the_address_and_the_token(home):
    def entry(*options):
        return json.loads(serve(home, "--print-config", *options).stdout)["mcpServers"]["cellhost"]

    assert entry("--only", "a", "--only", "b") == stdio_entry(home.path, ["a", "b"])
    assert entry("--only", "a,b")["args"][-5:] == ["--home", str(home.path), "serve", "--only", "a,b"]
    assert entry("--http", "--port", 9000) == {
        "type": "http",
        "url": "http://127.0.0.1:9000/mcp",
        "headers": {"Authorization": f"Bearer {token_of(home.path)}"},
    }


def test_the_snippet_does_not_vouch_for_a_strangers_home(home, monkeypatch):
    home.settings("sandbox: {whitelist: [anything]}")
    monkeypatch.chdir(home.path)

    refused = CliRunner().invoke(main, ["serve", "--print-config"])
    assert refused.exit_code == 1
    assert "isn't trusted" in refused.stderr


def test_each_home_keeps_a_private_token(tmp_path):
    token = token_of(tmp_path)

    assert token == token_of(tmp_path) != token_of(tmp_path / "other")
    assert len(token) >= 43
    assert stat.S_IMODE(token_file(tmp_path).stat().st_mode) == 0o600
    token_file(tmp_path).write_text("hunter2\n")
    with pytest.raises(CellhostError, match="too short"):
        token_of(tmp_path)


def test_bad_options_are_refused(home):
    assert "--only needs" in serve(home, "--only", "").stderr
    assert "--port goes with --http" in serve(home, "--port", "1").stderr
    assert "Give --only to the server" in serve(home, "--http", "--print-config", "--only", "a").stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another with --port" in home.cli("serve", "--http", "--port", taken.getsockname()[1]).stderr
