"""A plugin that makes OpenTelemetry spans of loads, calls and model requests, by the GenAI conventions.

It is not among the defaults, so a host that doesn't ask for it runs none of this.
"""

import os
import sys
from collections.abc import Generator, Mapping
from time import time_ns
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from cellhost.errors import CellhostError, Result, is_failure, shorten
from cellhost.records.calls import Call
from cellhost.records.hooks import hookimpl
from cellhost.records.models import ModelExchange
from cellhost.records.sources import LoadError, Source
from cellhost.records.values import to_json
from cellhost.version import __version__

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

_INSTALL = "Install it with: pip install 'cellhost[otel]'"
_OPENAI_APIS = ("", "chat", "responses")
"""The conventions name a provider by its API, whoever serves it."""
_MAX_CONTENT_CHARS = 8192


class OpenTelemetry:
    """Pass one in `Host(plugins=[...])`.

    Args:
        tracer_provider: By default the global one.
        capture_content: Whether spans hold arguments, results and error messages, any of which may be private.
    """

    def __init__(self, tracer_provider: "TracerProvider | None" = None, *, capture_content: bool = False) -> None:
        try:
            from opentelemetry import context, trace
        except ImportError:
            raise CellhostError(f"Tracing needs OpenTelemetry. {_INSTALL}") from None
        self._context, self._trace = context, trace
        self._tracer = trace.get_tracer("cellhost", __version__, tracer_provider)
        self._capture_content = capture_content
        self._open: dict[Call, tuple[Span, Any]] = {}

    @hookimpl(wrapper=True, tryfirst=True)
    def cellhost_before_call(self, call: Call) -> Generator[None, Result | None, Result | None]:
        """The span is made current, so that what a cell in the host starts becomes its child."""
        span = self._start_call(call)
        self._open[call] = span, self._context.attach(self._trace.set_span_in_context(span))
        return (yield)

    @hookimpl(wrapper=True, tryfirst=True)
    def cellhost_after_call(self, call: Call, result: Result) -> Generator[None, Result | None, Result | None]:
        """The span tells of the result as other plugins leave it, which may be redacted."""
        # A call that was refused for its name or its arguments has no span yet.
        span, token = self._open.pop(call, None) or (self._start_call(call), None)
        try:
            replacement = yield
            self._record_result(span, result if replacement is None else replacement)
            return replacement
        except Exception:
            self._fail(span, "exception")
            raise
        finally:
            if token:
                self._context.detach(token)
            span.end()

    @hookimpl
    def cellhost_source_loaded(self, source: Source, errors: tuple[LoadError, ...], seconds: float) -> None:
        attributes = {"cellhost.source.origin": source.origin, "cellhost.source.kind": source.kind}
        span = self._start(f"load {source.name}", attributes, seconds)
        if errors:
            self._fail(span, errors[0].stage, errors[0].message)
        span.end()

    @hookimpl
    def cellhost_model_replied(self, exchange: ModelExchange) -> None:
        server = urlsplit(exchange.base_url)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai" if exchange.api in _OPENAI_APIS else exchange.api,
            "gen_ai.conversation.id": exchange.session_id,
            "gen_ai.request.model": exchange.model,
            "gen_ai.response.id": exchange.response_id,
            "gen_ai.response.model": exchange.response_model,
            "gen_ai.response.finish_reasons": [exchange.finish_reason] if exchange.finish_reason else None,
            "gen_ai.usage.input_tokens": exchange.input_tokens,
            "gen_ai.usage.output_tokens": exchange.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": exchange.cached_tokens,
            "gen_ai.usage.reasoning.output_tokens": exchange.reasoning_tokens,
            "server.address": server.hostname,
            "server.port": server.port or {"http": 80, "https": 443}.get(server.scheme),
        }
        span = self._start(f"chat {exchange.model}", attributes, exchange.seconds, kind="CLIENT")
        if exchange.error_type:
            self._fail(span, exchange.error_type)
        span.end()

    def _start_call(self, call: Call) -> "Span":
        # A name that no tool has is a model's own text, and would make any number of span names.
        tool = call.tool if call.host.cell(call.tool) else None
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool or shorten(str(call.tool), 64),
            "gen_ai.tool.type": "function",
            "gen_ai.conversation.id": call.session_id,
            "gen_ai.tool.call.arguments": self._content(call.arguments) if call.arguments else None,
            "cellhost.command": call.command or None,
        }
        return self._start(f"execute_tool {tool}" if tool else "execute_tool", attributes)

    def _record_result(self, span: "Span", result: Result) -> None:
        if is_failure(result):
            kind = result.get("error_type")
            self._fail(span, shorten(kind, 64) if isinstance(kind, str) else "_OTHER", result.get("error"))
        elif content := self._content(result):
            span.set_attribute("gen_ai.tool.call.result", content)

    def _start(
        self, name: str, attributes: Mapping[str, Any], seconds_ago: float = 0, kind: str = "INTERNAL"
    ) -> "Span":
        return self._tracer.start_span(
            name,
            kind=self._trace.SpanKind[kind],
            attributes={key: value for key, value in attributes.items() if value is not None},
            start_time=time_ns() - int(seconds_ago * 1e9),
        )

    def _fail(self, span: "Span", kind: str, message: object = None) -> None:
        """A message often quotes the arguments, so it counts as content."""
        span.set_attribute("error.type", kind)
        shown = shorten(str(message), _MAX_CONTENT_CHARS) if message and self._capture_content else None
        span.set_status(self._trace.StatusCode.ERROR, shown)

    def _content(self, value: object) -> str | None:
        return shorten(to_json(value).decode(), _MAX_CONTENT_CHARS) if self._capture_content else None


def plugins_from_environment() -> list[OpenTelemetry]:
    """For the command line: the plugin, with a global exporter, if the standard variables ask for one."""
    has_endpoint = _variable("OTEL_EXPORTER_OTLP_ENDPOINT") or _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    exporter = _variable("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    if exporter == "none" or _variable("OTEL_SDK_DISABLED") == "true":
        return []
    try:
        _export_to(exporter)
    except (ImportError, CellhostError) as error:  # The variables may be meant for another program.
        reason = f"OpenTelemetry is missing. {_INSTALL}" if isinstance(error, ImportError) else error
        print(f"Warning: tracing is off. {reason}", file=sys.stderr)
        return []
    capture = _variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") in ("true", "span_only", "span_and_event")
    return [OpenTelemetry(capture_content=capture)]


def _export_to(exporter: str) -> None:
    """The provider sends what is left when the process exits."""
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return  # `opentelemetry-instrument` has set one up.
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    if exporter != "console" and (exporter != "otlp" or protocol not in ("", "http/protobuf")):
        raise CellhostError(
            "cellhost exports to `console`, or to `otlp` by http/protobuf. For others, run it under "
            "opentelemetry-instrument."
        )
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "cellhost"}))
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(
        BatchSpanProcessor(ConsoleSpanExporter(out=sys.stderr) if exporter == "console" else OTLPSpanExporter())
    )
    trace.set_tracer_provider(provider)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
