"""What the two APIs of the openai package share: options, the frame of a request, and its failures."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import httpx2
import msgspec
import openai

from cellhost.errors import CellhostError
from cellhost.models import connection
from cellhost.models.base import Model, ModelRequest, ModelResponse
from cellhost.models.failures import BadReplyError, explain
from cellhost.models.messages import Json, Message
from cellhost.models.waiting import Waiter
from cellhost.records.values import to_json

_CLIENT_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")
_SET_BY_THE_LOOP = {"model", "messages", "input", "tools"}


class OpenAIModel(Model):
    """It encodes the options, each message and each list of tools once.

    Args:
        body: Fields for the body of each request.
        options: Keywords of the client's `create()`, which win over `body`.
    """

    client: connection.Client
    messages_field: ClassVar[bytes]

    def __init__(
        self, name: str, api: str, client: connection.Client, body: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        url = client.base_url
        super().__init__(name, api, f"{url.scheme}://{url.netloc.decode()}{url.path.rstrip('/')}")
        self.client = client
        self.is_azure = isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI)
        given = {key: value for key, value in options.items() if not isinstance(value, openai.NotGiven | openai.Omit)}
        self._client_options = {ours: given.pop(theirs) for theirs, ours in _CLIENT_OPTIONS.items() if theirs in given}
        self._client_options["security"] = {"bearer_auth": True}  # Never the admin key.
        fields = self.body_fields(_checked({**body, **(given.pop("extra_body", None) or {}), **given}))
        self._when_streamed = _members({"stream": True, "stream_options": fields.pop("stream_options", None)})
        self._with_tools = _members({key: fields.pop(key, None) for key in _NEED_TOOLS})
        self._always = _members({"model": name, **fields})
        self._latest_tools: tuple[Sequence[Json], bytes] = ((), b"")

    @property
    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def body_fields(self, given: Json) -> Json:
        """The user's fields with this API's defaults. One that is None is left out."""

    @abstractmethod
    def encode(self, message: Message) -> list[Json]: ...

    @abstractmethod
    def reader(self, response: ModelResponse) -> connection.ResponseReader: ...

    def encode_tool(self, definition: Json) -> Json:
        return definition

    def arrange(self, messages: Sequence[Message]) -> Iterable[Message]:
        return messages

    def send(self, request: ModelRequest, response: ModelResponse, waiter: Waiter) -> None:
        self.post(request, response, waiter)

    def post(self, request: ModelRequest, response: ModelResponse, waiter: Waiter, more: bytes = b"") -> None:
        """`more` has further members for the body, each after a comma."""
        system = [to_json({"role": "system", "content": request.system})] if request.system else []
        body = b'{"%b":[%b]%b%b%b%b}' % (
            self.messages_field,
            b",".join([*system, *map(self._encoded, self.arrange(request.messages))]),
            self._tools(request.tools),
            self._always,
            more,
            self._when_streamed if request.stream else b"",
        )
        keywords = {"path": self.path, "content": body, "stream": request.stream, "options": self._client_options}
        try:
            connection.post(self.client, keywords, self.reader(response), waiter)
        except (openai.APIError, httpx2.HTTPError, BadReplyError) as error:
            list_models = partial(connection.model_names, self.client, waiter)
            raise explain(error, self.address, self.client.api_key or "", self.name, list_models) from None

    def _encoded(self, message: Message) -> bytes:
        kept: dict[str, bytes] = vars(message)
        if self.api not in kept:
            kept[self.api] = to_json(self.encode(message))[1:-1]
        return kept[self.api]

    def _tools(self, tools: Sequence[Json]) -> bytes:
        latest, encoded = self._latest_tools
        if tools is not latest:
            definitions = msgspec.json.encode([*map(self.encode_tool, tools)])
            encoded = b',"tools":%b%b' % (definitions, self._with_tools) if tools else b""
            self._latest_tools = (tools, encoded)
        return encoded


def _checked(fields: Json) -> Json:
    if taken := sorted(fields.keys() & _SET_BY_THE_LOOP):
        raise CellhostError(f"The loop sets `{taken[0]}` itself. Take it out of the request options.")
    for key, value in fields.items():
        try:
            fields[key] = msgspec.to_builtins(value, enc_hook=_plain)
        except (TypeError, NotImplementedError):
            remedy = " For a typed answer, pass the type to the run, as in `run(…, output=T)`."
            raise CellhostError(f"The request option `{key}` isn't JSON data.{remedy * ('format' in key)}") from None
    fields.pop("stream", None)
    return fields


def _plain(value: object) -> object:
    if isinstance(value, openai.BaseModel):
        return value.to_dict()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def _members(fields: Mapping[str, Any]) -> bytes:
    """The fields that have a value, as more members of an open JSON object."""
    return b"".join(b",%b:%b" % (to_json(key), to_json(value)) for key, value in fields.items() if value is not None)
