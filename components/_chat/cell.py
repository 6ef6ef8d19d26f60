"""The base of the cells that move files between the workspace and a chat service."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeVar

import msgspec

from cellhost import Approval, BaseCell, CallError, CellhostError, shorten
from cellhost.toolkit.config import read_config
from cellhost.toolkit.paths import Root, safe_filename

from .._file_guards import ask_before_env_file
from .api import MIB, transfer_seconds
from .downloads import Downloads

if TYPE_CHECKING:
    from cellhost.toolkit.http import Http, HttpResponse

_CHAT_KEYS = {"group": ["group_id"], "guild": ["channel_id"], "private": ["user_id"], "c2c": ["user_id"]}
"""Which id names the chat, for each `message_type`."""


class ChatSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys that every chat cell's settings have."""

    allowed_recipients: tuple[str | int, ...] = ()
    max_download_mb: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 200
    retry_delay: Annotated[float, msgspec.Meta(ge=0, le=30)] = 0.5


_Settings = TypeVar("_Settings", bound=ChatSettings)


class Outgoing(msgspec.Struct, frozen=True):
    """A file that may be sent, and its recipient. `file` is a private copy, so it can't change on the way."""

    file: IO[bytes]
    name: str
    size: int
    to: str
    is_reply: bool
    """Whether it goes to the chat that the call came from."""

    def head(self) -> bytes:
        """The first bytes, which tell its format."""
        return os.pread(self.file.fileno(), 16, 0)

    def sent(self, *notes: str) -> dict[str, Any]:
        """`notes` say how it arrived, wherever that differs from what was asked."""
        return {"success": True, "message": " ".join(filter(None, [f"Sent {self.name} to {self.to}.", *notes]))}


class ChatFilesCell(BaseCell, Generic[_Settings]):
    """Decides what may be sent and to whom, and where downloads go. A subclass speaks its service's protocol."""

    platform: ClassVar[str]
    """The service's name in `platform_context` and under downloads/."""
    service: ClassVar[str]
    """The service's name in messages."""
    settings_type: type[_Settings]

    def _cmd_list(self, folder: str = "") -> dict[str, Any]:
        """List the files that have been downloaded, newest first.

        Args:
            folder: A subfolder of the download folder.
        """
        return self.downloads(folder).listing()

    @cached_property
    def settings(self) -> _Settings:
        return read_config(self, self.settings_type)

    @property
    def chat(self) -> Mapping[str, Any]:
        """This call's `platform_context`. Another service's ids mean nothing here, so its context counts as none."""
        context = self.current_call().platform_context or {}
        return context if str(context.get("platform") or self.platform).lower() == self.platform else {}

    @property
    def chat_id(self) -> str | None:
        """The chat that this call came from. In a group that is the group, and never the member who wrote."""
        chat = self.chat
        keys = _CHAT_KEYS.get(chat.get("message_type") or "", ["group_id", "channel_id", "user_id"])
        return next((str(chat[key]) for key in ("target_id", *keys) if chat.get(key)), None)

    def http(self, *secrets: str | None) -> "Http":
        """A client for this call, which keeps these secrets out of errors and logs."""
        from cellhost.toolkit.http import Http
        from cellhost.toolkit.redaction import Redactor

        return Http(
            self.service,
            redactor=Redactor(*secrets),
            cancellation=self.current_call().cancellation,
            backoff=self.settings.retry_delay,
        )

    def guarded(self, http: "Http", allow_private: bool | tuple[str, ...]) -> "Http":
        """A client for a URL that the caller chose."""
        from cellhost.toolkit.addresses import Guard

        return replace(http, guard=Guard(allow_private, setting=f"cells.{self.cell_name}.allow_private"))

    def ask_before_opening(self, url: str, allowed_hosts: bool | Sequence[str]) -> None:
        """A model can put what it has read into the address of a download."""
        from .._consent import Consent

        Consent(self.current_call(), self.cell_name, allowed_hosts).to_open(url)

    def uploader(self, http: "Http", url: str, allow_private: bool | tuple[str, ...], *own_urls: str | None) -> "Http":
        """A client for an upload URL that the service handed back. Only the hosts of `own_urls` go unguarded."""
        from cellhost.toolkit.http import web_url

        try:
            target = web_url(url)
        except CallError:
            raise CellhostError(f"{self.service} gave an upload address that isn't an http or https URL.") from None
        http.redactor.add(target.query.decode())
        is_own = target.host in (web_url(own).host for own in own_urls if own)
        return http if is_own else self.guarded(http, allow_private)

    def downloads(self, folder: str = "") -> Downloads:
        return Downloads(Root(self.workspace), f"downloads/{self.platform}", folder)

    def scratch(self) -> IO[bytes]:
        """A file with no name, of which nothing is left once it is closed."""
        return TemporaryFile(dir=self.data_dir)

    def fetch(self, http: "Http", url: str, into: IO[bytes], **options: Any) -> "HttpResponse":
        """Download to a scratch file, within `max_download_mb`."""
        limit = int(self.settings.max_download_mb * MIB)
        try:
            return http.request("GET", url, into=into, max_bytes=limit, seconds=transfer_seconds(limit), **options)
        except CallError as error:
            if error.error_type != "too_large":
                raise
            raise CallError(
                "too_large", f"{error} The user can raise cells.{self.cell_name}.max_download_mb."
            ) from None

    def recipient(self, named: str | int | None) -> str:
        """Whom a send is for: the one named, or else this chat."""
        if to := ("" if named is None else str(named).strip()) or self.chat_id:
            return to
        raise CallError(
            "invalid_arguments", f"This call didn't come from a {self.service} chat, so name the recipient."
        )

    @contextmanager
    def outgoing(self, path: str, to: str, max_bytes: int, advice: str = "") -> Iterator[Outgoing]:
        """Check a workspace file and its recipient, asking a person if need be, before anything is uploaded."""
        shown = repr(shorten(path, 200))
        with Root(self.workspace).open(path) as original, self.scratch() as copy:
            if (size := os.fstat(original.fileno()).st_size) <= max_bytes:
                shutil.copyfileobj(original, copy)
                copy.flush()
                size = copy.tell()
            if size > max_bytes:
                limit = f"the limit for {self.service} is {max_bytes / MIB:g} MB"
                raise CallError("too_large", f"{shown} has {size:,} bytes, and {limit}. {advice}".rstrip())
            if not size:
                raise CallError("invalid_arguments", f"{shown} is empty, and an empty file can't be sent.")
            real = Root(self.workspace).folder / Root(self.workspace).resolve(path)
            ask_before_env_file(self.current_call(), path, real, "send")
            is_reply = to == self.chat_id
            if not is_reply and to not in map(str, self.settings.allowed_recipients):
                self._ask(f"{str(Root(self.workspace).resolve(path))!r} ({size:,} bytes)", to)
            copy.seek(0)
            yield Outgoing(copy, safe_filename(PurePath(path).name), size, to, is_reply)

    def _ask(self, file: str, to: str) -> None:
        question = f"Send {file} to {to!r} on {self.service}?"
        remedy = f"The user can add that id to cells.{self.cell_name}.allowed_recipients in settings.yaml."
        self.current_call().require_approval(Approval(kind="recipient", question=question, remedy=remedy))
