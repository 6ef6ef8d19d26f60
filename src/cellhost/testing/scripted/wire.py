"""What the scripted model needs to know of an API."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from cellhost.testing.scripted.script import Json, Reply


class Wire(Protocol):
    def problems(self, request: Json) -> list[str]:
        """Why the provider would refuse the request."""

    def body(self, reply: Reply, request: Json) -> Json:
        """The reply in one piece."""

    def chunks(self, reply: Reply, request: Json) -> Iterator[Json]:
        """The reply as a stream."""

    def events(self, chunks: Iterable[Json], request: Json) -> Iterator[str]:
        """A stream as server-sent events."""

    def results(self, request: Json) -> list[Any]:
        """The content of each tool result: text, or a list of parts."""

    def image_urls(self, request: Json) -> list[str]:
        """The address of each image, in order."""
