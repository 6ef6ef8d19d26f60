"""The Chat Completions API, which most servers speak."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from urllib.parse import quote

from cellhost.models.base import MediaLimits, ModelResponse
from cellhost.models.chat_format import to_chat, with_attachments
from cellhost.models.chat_reader import ChatReader
from cellhost.models.messages import Json, Message
from cellhost.models.openai_model import OpenAIModel


class ChatModel(OpenAIModel):
    messages_field = b"messages"
    media_limits = MediaLimits(MediaLimits().types | {"audio/wav", "audio/mpeg"})

    @cached_property
    def path(self) -> str:
        """An Azure client adds the deployment only to a body that it encodes itself."""
        lacks_deployment = self.is_azure and "/deployments" not in self.client.base_url.path
        return f"/deployments/{quote(self.name, safe='')}" * lacks_deployment + "/chat/completions"

    def body_fields(self, given: Json) -> Json:
        return {"stream_options": {"include_usage": True}} | given

    def arrange(self, messages: Sequence[Message]) -> Iterable[Message]:
        return with_attachments(messages)

    def encode(self, message: Message) -> list[Json]:
        return [to_chat(message)]

    def reader(self, response: ModelResponse) -> ChatReader:
        return ChatReader(response)
