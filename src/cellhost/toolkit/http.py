"""HTTP for cells: capped in size and time, retried only where that is safe, and with errors that hold no secret.

    http = Http("Example", redactor=Redactor(token), cancellation=self.current_call().cancellation)
    sent = http.request("POST", f"{base}/messages", json=message).raise_for_status().json()
    Http("The file's server", guard=Guard()).request("GET", url, into=file, max_bytes=limit).raise_for_status()

This module loads httpx2, so import it inside a command.
"""

import io
import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import lru_cache
from ssl import SSLCertVerificationError, SSLContext
from typing import IO, Any, ClassVar, Self

import httpx2
import tenacity

from cellhost.errors import CallError, ErrorType, shorten
from cellhost.records.cancellation import Cancellation, cancelled
from cellhost.toolkit._transport import Cutoff, GuardedTransport
from cellhost.toolkit.addresses import AddressRefused, Guard
from cellhost.toolkit.redaction import Redactor

_CONNECT_SECONDS = 10
_ERROR_BODY_BYTES = 2**16


class HttpError(CallError):
    """A request that failed. `status` is the HTTP status, if a reply came."""

    def __init__(self, message: str, error_type: ErrorType = "exception", *, status: int | None = None) -> None:
        super().__init__(error_type, message)
        self.status = status


class NotSent(HttpError):
    """No connection was made, so the server has done nothing."""


class Interrupted(HttpError):
    """The request left, and no whole reply came."""


class DeliveryUnknown(HttpError):
    """A request that mustn't be repeated may or may not have been acted on."""


@dataclass(frozen=True, repr=False)
class HttpResponse:
    """A finished response, of any status."""

    service: str
    url: str
    """Where the redirects ended. It may hold a secret."""
    status: int
    headers: httpx2.Headers
    content: bytes
    """The decompressed body: empty if it went `into` a file, and only the start of an error's."""
    size: int
    redact: Redactor = field(compare=False)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def error(self, problem: str = "") -> HttpError:
        """An error that gives the status and the start of the body."""
        status = f"HTTP {self.status} {httpx2.codes.get_reason_phrase(self.status)}".rstrip()
        body = shorten(" ".join(self.redact(self.content[:_ERROR_BODY_BYTES].decode(errors="replace")).split()), 200)
        wait = f" It asks for a wait of {seconds:.0f} s." if (seconds := self.retry_after) else ""
        return HttpError(f"{self.service} answered {status}{problem}: {body or '(no body)'}{wait}", status=self.status)

    def raise_for_status(self) -> Self:
        if not self.ok:
            raise self.error()
        return self

    def json(self) -> dict[str, Any]:
        """The body as a JSON object, whatever the status. Anything else, such as a proxy's page, is an error."""
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(self.content), dict):
                return value
        raise self.error(" with a reply that isn't a JSON object")

    @property
    def retry_after(self) -> float | None:
        """The seconds that the Retry-After header asks for."""
        value = self.headers.get("retry-after", "")
        with suppress(ValueError):
            return max(0.0, float(value))
        with suppress(ValueError, OverflowError):
            return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
        return None


def _rate_limited(reply: HttpResponse) -> float | None:
    """The standard way in which a server says "not done, ask again": 429, perhaps with Retry-After."""
    return (reply.retry_after or 0.0) if reply.status == 429 else None


def web_url(text: str) -> httpx2.URL:
    """Parse an http or https URL, and refuse any other kind."""
    try:
        url = httpx2.URL(text)
        if url.scheme and url.scheme not in ("http", "https"):
            raise AddressRefused(f"Only http and https URLs are opened, not {shorten(url.scheme, 20)}: ones.")
        if url.scheme and url.host and "%" not in url.host and 0 <= (url.port or 0) < 2**16:
            return url
    except (httpx2.InvalidURL, UnicodeError):
        pass
    raise HttpError("That is not a valid URL. Give a whole one, as in https://example.com/page.", "invalid_arguments")


@dataclass(frozen=True, repr=False)
class Http:
    """Makes requests to one service. It keeps no connection or cookie, so it is thread-safe and needs no closing."""

    MAX_REDIRECTS: ClassVar[int] = 10

    service: str
    """The other side's name in messages."""
    guard: Guard | None = None
    """Give one for any URL that the user didn't configure. Unless it allows everything, proxies go unused."""
    redactor: Redactor = field(default_factory=Redactor)
    cancellation: Cancellation = field(default_factory=Cancellation)
    backoff: float = 0.5
    """The seconds before the second try. Each later wait is twice as long."""
    longest_wait: float = 30
    """A server that asks for a longer wait isn't tried again."""

    def request(
        self,
        method: str,
        url: str,
        *,
        repeatable: bool | None = None,
        tries: int = 3,
        seconds: float = 60,
        max_bytes: int = 10 * 2**20,
        into: IO[bytes] | None = None,
        busy: Callable[[HttpResponse], float | None] = _rate_limited,
        **options: Any,
    ) -> HttpResponse:
        """Give the last reply, whatever its status. Only a GET follows redirects.

        Args:
            repeatable: Whether doing it twice is harmless; by default, true of all but POST and PATCH. Such a request
                is tried again after a 5xx or a broken connection, where any other raises `DeliveryUnknown`.
            tries: How often to try in all. A request that was never sent, or met a busy server, is always tried again.
            seconds: The limit on each try, from connecting to the last byte.
            max_bytes: The limit on the decompressed body.
            into: An empty, seekable file that takes a successful reply's body.
            busy: For a reply that means "not done, ask again", gives the seconds to wait (0 if unsaid); else None.
            options: `params`, `headers`, `json`, `data`, `files` or `content` (bytes), as httpx2 takes them.
        """
        may_repeat = method not in ("POST", "PATCH") if repeatable is None else repeatable
        waits = tenacity.wait_exponential(self.backoff)

        def asked_wait(reply: HttpResponse) -> float | None:
            wait = busy(reply)
            return (reply.retry_after or 0.0) if wait is None and reply.status >= 500 else wait

        def attempt() -> HttpResponse:
            try:
                reply = self._try(method, url, seconds, max_bytes, into, options)
            except Interrupted as error:
                raise (error if may_repeat else _unknown(error)) from None
            if not may_repeat and reply.status >= 500 and busy(reply) is None:
                raise _unknown(reply.error())
            return reply

        def wait(state: tenacity.RetryCallState) -> float:
            asked = asked_wait(state.outcome.result()) if state.outcome and not state.outcome.failed else 0
            return max(asked or 0, min(waits(state), self.longest_wait))

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((NotSent, Interrupted))
            | tenacity.retry_if_result(lambda reply: asked_wait(reply) is not None),
            wait=wait,
            stop=lambda state: state.attempt_number >= tries or state.upcoming_sleep > self.longest_wait,
            sleep=self.pause,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        with self.redactor.in_http_logs():
            return retrying(attempt)

    def pause(self, seconds: float) -> None:
        """Wait, unless the call is cancelled."""
        if self.cancellation.wait(seconds):
            raise cancelled()

    def _client(self, seconds: float) -> httpx2.Client:
        tls = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        # A proxy would resolve the name itself, out of the guard's sight. With a transport, httpx2 uses none.
        transport = GuardedTransport(self.guard, verify=tls) if self.guard and not self.guard.allows_all else None
        timeout = httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        return httpx2.Client(transport=transport, verify=tls, timeout=timeout)

    def _try(
        self, method: str, url: str, seconds: float, max_bytes: int, into: IO[bytes] | None, options: Mapping[str, Any]
    ) -> HttpResponse:
        with Cutoff(seconds, self.cancellation) as cutoff, self._client(seconds) as client:
            try:
                request = client.build_request(method, web_url(url), extensions={"trace": cutoff.trace}, **options)
                for _ in range(self.MAX_REDIRECTS + 1):  # httpx2 would read each redirect's body, however large.
                    with closing(client.send(request, stream=True)) as response:
                        if method != "GET" or response.next_request is None:
                            return self._read(response, max_bytes, into, cutoff)
                    request = response.next_request
                    self._check_redirect(request.url)
            except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
                raise self._explain(error, cutoff, seconds) from None
        raise HttpError(f"{self.service} redirected more than {self.MAX_REDIRECTS} times.")

    def _check_redirect(self, url: httpx2.URL) -> None:
        try:
            web_url(str(url))
        except HttpError:
            raise HttpError(f"{self.service} redirected to a URL that isn't valid.") from None

    def _read(self, response: httpx2.Response, max_bytes: int, into: IO[bytes] | None, cutoff: Cutoff) -> HttpResponse:
        memory = io.BytesIO()
        body = into if into is not None and response.is_success else memory
        body.seek(0)
        body.truncate()
        too_large = HttpError(f"{self.service} sent more than the limit of {max_bytes:,} bytes.", "too_large")
        announced = response.headers.get("content-length", "")
        if response.is_success and announced.isdecimal() and int(announced) > max_bytes:
            raise too_large
        size = 0
        for chunk in response.iter_bytes():
            cutoff.check()
            size += len(chunk)
            if response.is_success and size > max_bytes:
                raise too_large
            body.write(chunk)
            if not response.is_success and size > _ERROR_BODY_BYTES:
                break
        cutoff.check()  # A body of no stated length would seem to have ended in good order.
        return HttpResponse(
            service=self.service,
            url=str(response.url),
            status=response.status_code,
            headers=response.headers,
            content=memory.getvalue(),
            size=size,
            redact=self.redactor,
        )

    def _explain(self, error: Exception, cutoff: Cutoff, seconds: float) -> CallError:
        if self.cancellation.cancelled:
            return cancelled()
        timed_out = cutoff.reached or isinstance(error, httpx2.TimeoutException)
        kind: ErrorType = "timeout" if timed_out else "exception"
        cause = "it timed out" if timed_out else self.redactor(str(error)).rstrip(".") or type(error).__name__
        if isinstance(error, httpx2.LocalProtocolError):  # Its text would quote the header, escaped.
            return HttpError(
                f"The request to {self.service} has a header with a line break or stray space. Check keys."
            )
        if _is_bad_certificate(error):
            return HttpError(f"{self.service} has a certificate that can't be trusted: {cause}.")
        if not cutoff.request_left or isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            return NotSent(f"{self.service} could not be reached: {cause}.", kind)
        if timed_out:
            return Interrupted(f"{self.service} did not finish its reply within {seconds:g} s.", kind)
        return Interrupted(f"{self.service} gave no whole reply: {cause}.")


@lru_cache(maxsize=1)
def _tls(*trusted: str | None) -> SSLContext:
    """Loading the certificates costs more than most requests do, so it is done again only if their place changes."""
    return httpx2.create_ssl_context()


def _is_bad_certificate(error: BaseException | None) -> bool:
    while error and not isinstance(error, SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _unknown(error: HttpError) -> DeliveryUnknown:
    message = f"{error} It is unknown whether the request was delivered."
    return DeliveryUnknown(message, error.error_type, status=error.status)
