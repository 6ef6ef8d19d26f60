"""Where the host and its plugins keep answers between starts."""

from typing import Protocol, TypeVar

import msgspec

_Value = TypeVar("_Value")


class CacheApi(Protocol):
    """Holds one value for each name, as JSON. A key must cover all that its value depends on."""

    def get(self, name: str, key: str, decoder: "msgspec.json.Decoder[_Value]") -> _Value | None:
        """The value that was put under this name, if it was put with this key."""

    def put(self, name: str, key: str, value: object) -> None: ...
