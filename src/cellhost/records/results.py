"""What a command gives its caller."""

from msgspec import Struct


class Progress(Struct, frozen=True):
    """A command's word on how it is doing."""

    message: str = ""
    done: float | None = None
    total: float | None = None
