"""Files to and from Feishu (Lark), through its open platform."""

import json
import mimetypes
from collections.abc import Callable
from email.message import Message
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import msgspec
from msgspec import Struct

from cellhost import CallError, CellhostError
from cellhost.toolkit.config import BaseUrl

from ._chat.api import MIB, Refusal, path_part, peek, read, send_once, transfer_seconds, unexpected
from ._chat.cell import ChatFilesCell, ChatSettings
from ._chat.downloads import Downloads
from ._chat.tokens import TokenCache, TokenRejected

if TYPE_CHECKING:
    from cellhost.toolkit.http import Http, HttpResponse

BAD_TOKEN = (99991661, 99991663)
TOO_FREQUENT = (99991400, 230020)
ID_TYPES = {"oc_": "chat_id", "ou_": "open_id", "on_": "union_id"}
CAUSES = {
    **dict.fromkeys((10003, 10014), "The user should check cells.feishu_files.app_id and app_secret."),
    **dict.fromkeys((230006, 234007), "The app's bot feature is off."),
    **dict.fromkeys(TOO_FREQUENT, "There were too many requests. Try again later."),
    230013: "That user is out of the bot's reach.",
    230034: "There is no such recipient.",
    230110: "The message has been deleted.",
    234003: "That file isn't in that message.",
    234004: "The bot isn't in that chat.",
    234006: "The file is too large.",
    234037: "The file is too large to download.",
    99991672: "The app lacks a permission, which the user can add in the developer console.",
}


class Settings(ChatSettings, frozen=True, kw_only=True):
    app_id: str
    app_secret: str
    base_url: BaseUrl = "https://open.feishu.cn"
    token_url: BaseUrl | None = None


class Envelope(Struct):
    code: int | None = None
    msg: str = ""


class Token(Struct):
    tenant_access_token: str
    expire: float


class Keys(Struct):
    file_key: str = ""
    image_key: str = ""


class Uploaded(Struct):
    data: Keys


class Pending(Struct):
    """An item of `pending_files` in the call's `platform_context`."""

    file_key: str | None = None
    image_key: str | None = None
    filename: str | None = None
    msg_id: str | None = None
    platform: str | None = None


class FeishuFiles(ChatFilesCell[Settings]):
    """Sends workspace files to a Feishu (Lark) chat, and downloads the files that users send."""

    cell_name = "feishu_files"
    platform = "feishu"
    service = "Feishu"
    settings_type = Settings
    credentials = {"app_id": "FEISHU_APP_ID", "app_secret": "FEISHU_APP_SECRET"}

    def __init__(self) -> None:
        self._tokens = TokenCache(margin=600)

    def _cmd_download(
        self, file_key: str, filename: str | None = None, folder: str = "", message_id: str | None = None
    ) -> dict[str, Any]:
        """Download one file or image into downloads/feishu in the workspace.

        Args:
            file_key: Its key, which starts with file_ or img_.
            filename: The name to save it under, in place of its own.
            folder: A subfolder of the download folder.
            message_id: The message that holds it, if that isn't the current one.
        """
        if not message_id:
            holders = (item.msg_id for item in self._pending() if file_key in (item.file_key, item.image_key))
            message_id = next(holders, None)
        return self._download(self.downloads(folder), file_key, message_id, filename)

    def _cmd_download_pending(self, folder: str = "") -> dict[str, Any]:
        """Download the files that the user has just sent, with no need of their keys.

        Args:
            folder: A subfolder of the download folder.
        """
        downloads, files, errors = self.downloads(folder), [], []
        for item in self._pending():
            key = item.file_key or item.image_key or ""
            try:
                saved = self._download(downloads, key, item.msg_id, item.filename)
                files.append(saved | {"original_filename": item.filename})
            except CellhostError as error:
                if self.current_call().cancellation.cancelled:
                    raise
                errors.append(f"{item.filename or key}: {error}")
        if errors:
            raise CallError("exception", " ".join(errors), files=files)
        if not files:
            raise CellhostError("No file is waiting in this chat. Ask the user to send it, or `download` it by key.")
        return files[-1] | {"files": files}

    def _cmd_send_file(self, file_path: str, target_id: str | None = None) -> dict[str, Any]:
        """Send a file of at most 30 MB.

        Args:
            file_path: A file in the workspace.
            target_id: Leave it out to send to this chat. Another chat (oc_…) or user (ou_…) may need approval.
        """
        return self._send("file", file_path, target_id, 30 * MIB)

    def _cmd_send_image(self, image_path: str, target_id: str | None = None) -> dict[str, Any]:
        """Send an image of at most 10 MB, which is shown in the chat.

        Args:
            image_path: An image in the workspace.
            target_id: Leave it out to send to this chat. Another chat (oc_…) or user (ou_…) may need approval.
        """
        return self._send("image", image_path, target_id, 10 * MIB, "`send_file` takes 30 MB.")

    def _pending(self) -> list[Pending]:
        try:
            items = msgspec.convert(self.chat.get("pending_files") or [], list[Pending])
        except msgspec.ValidationError as error:
            raise CellhostError(f"`pending_files` in platform_context is malformed: {error}.") from None
        return [item for item in items if item.platform in (None, self.platform)]

    def _download(self, downloads: Downloads, key: str, message_id: str | None, name: str | None) -> dict[str, Any]:
        key = path_part("file_key", key)
        kind = "image" if key.startswith("img_") else "file"
        if message_id := message_id or self.chat.get("msg_id"):
            path = f"messages/{path_part('message_id', message_id)}/resources/{key}?type={kind}"
        else:  # With no message, only what the bot itself uploaded can be had.
            path = f"{kind}s/{key}"
        http = self.http(self.settings.app_secret)
        with self.scratch() as content:
            try:
                response = self._authorized(http, path, partial(self.fetch, http, into=content))
                if not response.ok:  # Only the status tells, as the user's file may itself be JSON.
                    _checked(response)
            except Refusal as refusal:
                advice = "" if message_id else " A file that a user sent needs `message_id`."
                raise CellhostError(f"{refusal}{advice}") from None
            return downloads.keep(content, name or _given_name(response, key))

    def _send(self, kind: str, path: str, target_id: str | None, limit: int, advice: str = "") -> dict[str, Any]:
        to = self.recipient(target_id)
        if not (id_type := ID_TYPES.get(to[:3])):
            raise CallError("invalid_arguments", f"A Feishu recipient starts with oc_, ou_ or on_, unlike {to[:80]!r}.")
        http = self.http(self.settings.app_secret)
        with self.outgoing(path, to, limit, advice) as outgoing:
            fields = (
                {"file_type": "stream", "file_name": outgoing.name} if kind == "file" else {"image_type": "message"}
            )
            files, seconds = {kind: (outgoing.name, outgoing.file)}, transfer_seconds(outgoing.size)
            response = self._post(http, f"{kind}s", data=fields, files=files, seconds=seconds, repeatable=True)
        if not (key := getattr(read(response, Uploaded).data, f"{kind}_key")):
            raise unexpected(response, f"with no {kind}_key")
        message: dict[str, Any] = {"msg_type": kind, "content": json.dumps({f"{kind}_key": key}), "uuid": uuid4().hex}
        in_topic = outgoing.is_reply and self.chat.get("thread_id")
        if in_topic and (message_id := self.chat.get("msg_id")):  # Only a reply can join a topic.
            call, message["reply_in_thread"], note = f"messages/{path_part('msg_id', message_id)}/reply", True, ""
        else:
            call, message["receive_id"] = f"messages?receive_id_type={id_type}", to
            note = "It went outside the topic, since platform_context has no msg_id to reply to." if in_topic else ""
        send_once(http, lambda: self._post(http, call, json=message), has_key=True)
        return outgoing.sent(note)

    def _post(self, http: "Http", path: str, **options: Any) -> "HttpResponse":
        return _checked(self._authorized(http, path, partial(http.request, "POST", **options)))

    def _authorized(self, http: "Http", path: str, request: Callable[..., "HttpResponse"]) -> "HttpResponse":
        def with_token(token: str) -> "HttpResponse":
            http.redactor.add(token)
            url = f"{self.settings.base_url}/open-apis/im/v1/{path}"
            response = request(url, headers={"Authorization": f"Bearer {token}"}, busy=_asked_wait)
            if peek(response, Envelope).code in BAD_TOKEN:
                raise TokenRejected(_refusal(response))
            return response

        return self._tokens.use(lambda: self._new_token(http), with_token)

    def _new_token(self, http: "Http") -> tuple[str, float]:
        settings = self.settings
        url = f"{settings.token_url or settings.base_url}/open-apis/auth/v3/tenant_access_token/internal"
        body = {"app_id": settings.app_id, "app_secret": settings.app_secret}
        token = read(_checked(http.request("POST", url, json=body, repeatable=True, busy=_asked_wait)), Token)
        return token.tenant_access_token, token.expire


def _checked(response: "HttpResponse") -> "HttpResponse":
    if (code := read(response, Envelope).code) == 0 and response.ok:
        return response
    raise _refusal(response) if code else unexpected(response)


def _refusal(response: "HttpResponse") -> Refusal:
    answer = read(response, Envelope)
    return Refusal(response, answer.code or 0, answer.msg, CAUSES, response.headers.get("x-tt-logid"))


def _asked_wait(response: "HttpResponse") -> float | None:
    if response.status != 429 and peek(response, Envelope).code not in TOO_FREQUENT:
        return None
    seconds = response.headers.get("x-ogw-ratelimit-reset", "")
    return int(seconds) if seconds.isdecimal() else response.retry_after or 0


def _given_name(response: "HttpResponse", key: str) -> str:
    headers = Message()
    headers["Content-Disposition"] = response.headers.get("content-disposition", "attachment")
    kind = response.headers.get("content-type", "").partition(";")[0]
    extension = mimetypes.guess_extension(kind) if kind.startswith("image/") else None
    return headers.get_filename() or key + (extension or "")
