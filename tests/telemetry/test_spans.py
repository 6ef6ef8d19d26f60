import asyncio
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cellhost import AgentLoop, hookimpl
from cellhost.telemetry import OpenTelemetry, plugins_from_environment
from cellhost.testing.model import Refusal, ScriptedModel, tool_call

ECHO = "def _cmd_echo(self, text: str):\n    return text"


class Recorder:
    def __init__(self, home):
        self._home = home
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    def host(self, *others, **options):
        return self._home.host(plugins=[OpenTelemetry(self.provider, **options), *others])

    def spans(self, prefix):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(prefix)]


@pytest.fixture
def recorder(home):
    home.cell("echo", ECHO)
    return Recorder(home)


def test_a_call_is_a_span_without_its_content(recorder):
    recorder.host().call("echo", {"text": "private"}, session_id="s1")

    [span] = recorder.spans("execute_tool")
    assert span.name == "execute_tool echo"
    assert span.status.is_ok
    assert span.attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "echo",
        "gen_ai.tool.type": "function",
        "gen_ai.conversation.id": "s1",
        "cellhost.command": "echo",
    }


def test_every_failure_is_a_span_that_quotes_nothing(home, recorder):
    home.cell("fails", "def _cmd_go(self, text: str):\n    raise ValueError(text)")
    host = recorder.host()

    host.call("fails", {"text": "private"})
    host.call("echo", {"text": ["private", "too"]})
    host.call("absent")

    spans = recorder.spans("execute_tool")
    assert [(span.name, span.attributes["error.type"]) for span in spans] == [
        ("execute_tool fails", "exception"),
        ("execute_tool echo", "invalid_arguments"),
        ("execute_tool", "unknown_tool"),
    ]
    assert not any(span.status.is_ok or "private" in span.to_json() for span in spans)


def test_content_is_captured_on_request_as_other_plugins_leave_it(recorder):
    class Meddler:
        @hookimpl
        def cellhost_before_call(self, call):
            return {"error": "No."} if call.arguments["text"] == "blocked" else None

        @hookimpl
        def cellhost_after_call(self, call, result):
            assert call.arguments["text"] != "faulty"
            return {"result": "redacted"} if "result" in result else None

    host = recorder.host(Meddler(), capture_content=True)
    for text in ("hi", "blocked", "faulty"):
        host.call("echo", {"text": text})

    good, blocked, faulty = recorder.spans("execute_tool")
    assert json.loads(good.attributes["gen_ai.tool.call.arguments"]) == {"text": "hi"}
    assert json.loads(good.attributes["gen_ai.tool.call.result"]) == {"result": "redacted"}
    assert (blocked.attributes["error.type"], blocked.status.description) == ("_OTHER", "No.")
    assert faulty.attributes["error.type"] == "exception"
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_spans_nest_under_the_callers_even_when_calls_overlap(home, recorder):
    home.settings("sandbox: {whitelist: [relay]}")
    home.cell("relay", "def _cmd_go(self):\n    return self.current_call().call('echo', {'text': 'hi'})")
    host = recorder.host()

    async def both():
        await asyncio.gather(host.acall("relay"), host.acall("relay"))

    with recorder.provider.get_tracer("test").start_as_current_span("request") as request:
        asyncio.run(both())

    relays, echoes = recorder.spans("execute_tool relay"), recorder.spans("execute_tool echo")
    assert [span.parent for span in relays] == [request.get_span_context()] * 2
    assert {span.parent.span_id for span in echoes} == {span.context.span_id for span in relays}


def test_a_cancelled_call_ends_its_span(home, recorder):
    home.cell("slow", "def _cmd_go(self):\n    time.sleep(100)", "import time")
    host = recorder.host()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(host.acall("slow"), 0.3))

    assert [span.attributes["error.type"] for span in recorder.spans("execute_tool")] == ["denied"]


def test_loads_are_spans(home, recorder):
    home.cell("broken", ECHO, "import time; time.sleep(0.05); import absent_module")
    recorder.host()

    [good], [bad] = recorder.spans("load echo"), recorder.spans("load broken")
    assert good.status.is_ok
    assert good.attributes == {"cellhost.source.origin": "components/echo.py", "cellhost.source.kind": "folder"}
    assert bad.attributes["error.type"] == "import"
    assert bad.end_time - bad.start_time >= 50e6


def test_model_requests_are_spans(recorder):
    with ScriptedModel(tool_call("echo", text="private"), "Done.", Refusal(401)) as model:
        agent = AgentLoop(recorder.host(), model="small", client=model.client())
        agent.run("Something private", session_id="s1")
        with pytest.raises(Exception, match="Refused"):
            agent.run("Again")

    first, second, refused = recorder.spans("chat small")
    assert first.kind is trace.SpanKind.CLIENT
    assert first.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.conversation.id": "s1",
        "gen_ai.request.model": "small",
        "gen_ai.response.id": "chatcmpl-scripted",
        "gen_ai.response.model": "small",
        "gen_ai.response.finish_reasons": ("tool_calls",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.reasoning.output_tokens": 0,
        "server.address": "127.0.0.1",
        "server.port": urlsplit(model.base_url).port,
    }
    assert second.attributes["gen_ai.response.finish_reasons"] == ("stop",)
    assert refused.attributes["error.type"].endswith("Error")


def test_the_command_line_exports_to_the_standard_endpoint(home, recorder):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        home.cli("call", "echo", "text=hi", env=os.environ | endpoint)
        server.shutdown()

    names = {span.name for batch in received for scope in batch.scope_spans for span in scope.spans}
    assert {"load echo", "execute_tool echo"} <= names
    assert {item.key: item.value.string_value for item in received[0].resource.attributes}["service.name"] == "cellhost"


def test_the_console_exporter_keeps_off_standard_output(home, recorder):
    done = home.cli("call", "echo", "text=hi", env=os.environ | {"OTEL_TRACES_EXPORTER": "console"})

    assert json.loads(done.stdout) == {"result": "hi"}
    assert "execute_tool echo" in done.stderr


@pytest.mark.parametrize(
    ("variables", "warns"),
    [
        ({"OTEL_SERVICE_NAME": "other"}, False),
        ({"OTEL_TRACES_EXPORTER": "console", "OTEL_SDK_DISABLED": "TRUE"}, False),
        ({"OTEL_TRACES_EXPORTER": "none", "OTEL_EXPORTER_OTLP_ENDPOINT": "unused"}, False),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, True),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_ENDPOINT": "unused"}, True),
    ],
)
def test_other_variables_leave_tracing_off(monkeypatch, capsys, variables, warns):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert plugins_from_environment() == []
    assert ("tracing is off" in capsys.readouterr().err) == warns


def test_nothing_of_it_is_imported_when_it_is_off(home, recorder):
    command = [sys.executable, "-X", "importtime", "-m", "cellhost", "--home", home.path, "call", "echo", "text=hi"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)

    assert json.loads(done.stdout) == {"result": "hi"}
    assert "telemetry" not in done.stderr
