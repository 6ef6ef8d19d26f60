"""What the chat services' APIs have in common: typed replies, refusals with a code, and sending only once.

The cells import this module as they load, so it leaves the HTTP library alone until a request is made.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from cellhost import CallError, CellhostError, shorten

if TYPE_CHECKING:
    from cellhost.toolkit.http import Http, HttpError, HttpResponse

MIB = 2**20

_Shape = TypeVar("_Shape")
_SLOWEST_BYTES_A_SECOND = 100_000


class Refusal(CellhostError):
    """The service says that it hasn't done what was asked. `causes` explains the codes that it documents."""

    def __init__(
        self, response: "HttpResponse", code: int, text: str, causes: Mapping[int, str], trace: str | None = None
    ) -> None:
        details = [f"code {code}", shorten(response.redact(text), 300), trace and f"trace {trace}"]
        said = f"{response.service} refused the request ({', '.join(filter(None, details))})."
        super().__init__(f"{said} {causes.get(code, '')}".rstrip())
        self.response = response
        self.code = code


def read(response: "HttpResponse", shape: type[_Shape]) -> _Shape:
    """A JSON reply as a `msgspec.Struct`. Numbers may arrive as strings."""
    try:
        return msgspec.json.decode(response.content, type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise unexpected(response, f"in an unexpected form ({error})") from None
    except (ValueError, RecursionError):
        raise unexpected(response, "with a reply that isn't JSON") from None


def unexpected(response: "HttpResponse", how: str = "in an unexpected form") -> "HttpError":
    """An error for a reply that says neither yes nor no. A success isn't quoted, as it may hold a new token."""
    from cellhost.toolkit.http import HttpError

    if not response.ok:
        return response.error(f" {how}")
    return HttpError(f"{response.service} answered HTTP {response.status} {how}.", status=response.status)


def peek(response: "HttpResponse", shape: type[_Shape]) -> _Shape:
    """Like `read`, but gives the shape's defaults for a reply that doesn't fit it."""
    with suppress(CellhostError):
        return read(response, shape)
    return shape()


def transfer_seconds(size: int) -> float:
    """How long to allow for a request that carries this many bytes."""
    return 60 + size // _SLOWEST_BYTES_A_SECOND


def path_part(name: str, value: object) -> str:
    """An id that can go in a URL's path without changing which call it is."""
    if not re.fullmatch(r"[\w-]{1,256}", text := str(value).strip(), re.ASCII):
        message = f"`{name}` must be an id of letters, digits, - and _, and {shorten(text)!r} isn't."
        raise CallError("invalid_arguments", message)
    return text


def send_once(http: "Http", send: Callable[[], Any], *, has_key: bool = False, duplicate: int | None = None) -> None:
    """Make the request that puts a message in a chat, and never let the message arrive twice.

    Args:
        send: Makes the request as one that isn't repeatable, and raises unless the reply is a success.
        has_key: Whether the service knows a repeat by a key in the request. Only then is a lost reply retried.
        duplicate: The code with which the service refuses a repeat of a message that has arrived.
    """
    from cellhost.toolkit.http import DeliveryUnknown, HttpError

    doubt: HttpError | None = None
    for tries in range(3 if has_key else 1):
        if tries:
            http.pause(http.backoff * tries)
        try:
            send()
            return
        except CellhostError as error:
            unreadable = isinstance(error, HttpError) and error.status is not None and error.status < 300
            if isinstance(error, HttpError) and (unreadable or isinstance(error, DeliveryUnknown)):
                doubt = error
            elif doubt is None:
                raise
            elif isinstance(error, Refusal) and error.code == duplicate:
                return
            else:  # That this try failed says nothing of the one before.
                break
    assert doubt is not None
    raise CallError(doubt.error_type, f"{doubt} The file may have arrived: ask before sending it again.")
