"""The Chat Completions API, which most servers speak."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from urllib.parse import quote

from cellhost.models.base import MediaLimits, ModelError, ModelRequest, ModelResponse
from cellhost.models.chat_format import to_chat, with_attachments
from cellhost.models.chat_reader import ChatReader
from cellhost.models.messages import Json, Message
from cellhost.models.openai_model import OpenAIModel
from cellhost.models.waiting import Waiter

_USER_AFTER_TOOL = re.compile(r"\buser\b.{0,20}after.{0,20}\btool\b|roles must alternate", re.IGNORECASE)


class ChatModel(OpenAIModel):
    messages_field = b"messages"
    media_limits = MediaLimits(MediaLimits().types | {"audio/wav", "audio/mpeg"})
    _must_answer_results = False
    """Mistral takes no user's message straight after a result."""

    @cached_property
    def path(self) -> str:
        """An Azure client adds the deployment only to a body that it encodes itself."""
        lacks_deployment = self.is_azure and "/deployments" not in self.client.base_url.path
        return f"/deployments/{quote(self.name, safe='')}" * lacks_deployment + "/chat/completions"

    def body_fields(self, given: Json) -> Json:
        return {"stream_options": {"include_usage": True}} | given

    def arrange(self, messages: Sequence[Message]) -> Iterable[Message]:
        role = ""
        for message in with_attachments(messages):
            if self._must_answer_results and (role, message.role) == ("tool", "user"):
                yield Message("assistant", "I have the results.")
            yield message
            role = message.role

    def send(self, request: ModelRequest, response: ModelResponse, waiter: Waiter) -> None:
        is_known = self._must_answer_results
        try:
            self.post(request, response, waiter)
        except ModelError as error:
            if is_known or not _USER_AFTER_TOOL.search(str(error)):
                raise
            self._must_answer_results = True
            self.post(request, response, waiter)

    def encode(self, message: Message) -> list[Json]:
        return [to_chat(message)]

    def reader(self, response: ModelResponse) -> ChatReader:
        return ChatReader(response)
