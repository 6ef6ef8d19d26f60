"""Files to and from QQ, through the bot API v2."""

import base64
import hashlib
import secrets
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from cellhost import CallError, CellhostError
from cellhost.toolkit.config import BaseUrl

from ._chat.api import MIB, Refusal, path_part, peek, read, send_once, transfer_seconds
from ._chat.cell import ChatFilesCell, ChatSettings, Outgoing
from ._chat.downloads import digest
from ._chat.tokens import TokenCache, TokenRejected

if TYPE_CHECKING:
    from cellhost.toolkit.http import Http, HttpResponse

IMAGE, FILE = 1, 4
MAX_FILE = 200 * MIB
MAX_SHOWN_IMAGE = 20 * MIB
MAX_INLINE = 5_000_000
HEAD_BYTES = 10_002_432

BAD_TOKEN = 11244
DUPLICATE = 40054005
PART_NOT_READY = 40093001
TRY_AGAIN = (100001, 850027, 40034004, PART_NOT_READY, 50055002)
REPLY_WINDOW_CLOSED = (304103, 40034005, 40034024, 40034128)
CAUSES = {
    **dict.fromkeys((10004, 100007, 100016), "The user should check cells.qq_files.app_id and app_secret."),
    **dict.fromkeys((429, *TRY_AGAIN), "QQ is busy. Try again later."),
    304080: "QQ didn't accept the uploaded file.",
    850018: "The bot is muted there.",
    850019: "QQ doesn't take that format. An image must be PNG or JPEG; use `send_file` for others.",
    850031: "The file is too large.",
    40034100: "The bot has used up its quota of messages that aren't replies.",
    40034105: "The bot may only reply, so the user must write to it first.",
    DUPLICATE: "QQ has had this message before, so the file may have arrived: ask before sending it again.",
    40054013: "That user refuses the bot's messages.",
    40093002: "The bot has used up today's upload volume.",
}


class Settings(ChatSettings, frozen=True, kw_only=True):
    app_id: str | int
    app_secret: str
    base_url: BaseUrl = "https://api.bot.qq.com"
    token_url: BaseUrl | None = None
    allow_private: bool | tuple[str, ...] = False
    allowed_hosts: bool | tuple[str, ...] = False


class Envelope(Struct):
    err_code: int = 0
    code: int = 0
    message: str = ""

    @property
    def error(self) -> int:
        return self.err_code or self.code


class Token(Struct):
    access_token: str
    expires_in: float


class Part(Struct):
    index: int
    presigned_url: str
    block_size: int = 0


class RetryPolicy(Struct, kw_only=True):
    retry_timeout: float = 300
    retry_delay: float = 1


class Plan(RetryPolicy):
    upload_id: str
    parts: list[Part]
    block_size: int = 5 * MIB
    upload_config: RetryPolicy | None = None


class Media(Struct):
    file_info: str


class Sent(Struct):
    id: str


class QQFiles(ChatFilesCell[Settings]):
    """Sends workspace files to a QQ chat, and downloads the files that users send."""

    cell_name = "qq_files"
    platform = "qq"
    service = "QQ"
    settings_type = Settings
    credentials = {"app_id": "QQ_BOT_APP_ID", "app_secret": "QQ_BOT_APP_SECRET"}

    def __init__(self) -> None:
        self._tokens = TokenCache(margin=50)  # QQ issues a new token only in the old one's last minute.

    def _cmd_download(self, url: str, filename: str | None = None, folder: str = "") -> dict[str, Any]:
        """Download an attachment into downloads/qq in the workspace.

        Args:
            url: The attachment's URL, from the user's message.
            filename: The name to save it under.
            folder: A subfolder of the download folder.
        """
        downloads, http = self.downloads(folder), self.guarded(self.http(), self.settings.allow_private)
        self.ask_before_opening(url, self.settings.allowed_hosts)
        with self.scratch() as content:
            self.fetch(http, url, content).raise_for_status()
            return downloads.keep(content, filename or unquote(urlsplit(url).path))

    def _cmd_send_file(
        self, file_path: str, target_id: str | None = None, is_group: bool | None = None
    ) -> dict[str, Any]:
        """Send a file of at most 200 MB.

        Args:
            file_path: A file in the workspace.
            target_id: Leave it out to send to this chat. Another openid may need the user's approval.
            is_group: Whether target_id is a group's. Leave it out for this chat.
        """
        return self._send(FILE, file_path, target_id, is_group)

    def _cmd_send_image(
        self, image_path: str, target_id: str | None = None, is_group: bool | None = None
    ) -> dict[str, Any]:
        """Send a PNG or JPEG image, which is shown in the chat.

        Args:
            image_path: An image in the workspace.
            target_id: Leave it out to send to this chat. Another openid may need the user's approval.
            is_group: Whether target_id is a group's. Leave it out for this chat.
        """
        return self._send(IMAGE, image_path, target_id, is_group)

    def _send(self, file_type: int, path: str, target_id: str | None, is_group: bool | None) -> dict[str, Any]:
        to = path_part("target_id", self.recipient(target_id))
        chat = f"{'groups' if self._is_group(to, is_group) else 'users'}/{to}"
        http = self.http(self.settings.app_secret)
        with self.outgoing(path, to, MAX_FILE) as outgoing:
            about = {"file_type": file_type, "file_name": outgoing.name}
            if outgoing.size <= MAX_INLINE:
                source = {"file_data": base64.b64encode(outgoing.file.read()).decode()}
            else:
                source = {"upload_id": self._upload_parts(http, chat, outgoing, about)}
        media = read(self._post(http, f"{chat}/files", about | source | {"srv_send_msg": False}), Media)
        self._deliver(http, chat, media, self.chat.get("msg_id") if outgoing.is_reply else None)
        is_demoted = file_type == IMAGE and outgoing.size > MAX_SHOWN_IMAGE
        return outgoing.sent("QQ delivers an image of over 20 MB as a file." if is_demoted else "")

    def _is_group(self, to: str, said: bool | None) -> bool:
        if to != self.chat_id:
            return bool(said)
        kind = self.chat.get("message_type") or ("group" if self.chat.get("group_id") else None)
        if kind == "guild":
            raise CellhostError("QQ's file calls serve direct chats and groups, and this chat is a guild's channel.")
        if kind and said not in (None, kind == "group"):
            message = "`is_group` doesn't fit this chat. Leave it out, or name another recipient in `target_id`."
            raise CallError("invalid_arguments", message)
        return kind == "group" or bool(said)

    def _upload_parts(self, http: "Http", chat: str, outgoing: Outgoing, about: dict[str, Any]) -> str:
        file = outgoing.file
        head = hashlib.md5(file.read(HEAD_BYTES)).hexdigest()
        facts = {"file_size": str(outgoing.size), "md5": digest(file, "md5"), "sha1": digest(file, "sha1")}
        plan = read(self._post(http, f"{chat}/upload_prepare", about | facts | {"md5_10m": head}), Plan)
        file.seek(0)
        for part in sorted(plan.parts, key=lambda part: part.index):  # They may count from 0 or from 1.
            data = file.read(part.block_size or plan.block_size)
            self._put(http, part.presigned_url, data)
            done = {"part_index": part.index, "block_size": str(len(data)), "md5": hashlib.md5(data).hexdigest()}
            self._finish_part(http, chat, {"upload_id": plan.upload_id} | done, plan.upload_config or plan)
            self.report_progress(f"Uploading {outgoing.name}", file.tell(), outgoing.size)
        if file.tell() < outgoing.size:
            raise CellhostError(
                f"QQ asked for only {file.tell():,} of the {outgoing.size:,} bytes, so nothing was sent."
            )
        return plan.upload_id

    def _put(self, http: "Http", url: str, data: bytes) -> None:
        settings = self.settings
        storage = self.uploader(http, url, settings.allow_private, settings.base_url, settings.token_url)
        storage.request("PUT", url, content=data, seconds=transfer_seconds(len(data))).raise_for_status()

    def _finish_part(self, http: "Http", chat: str, part: dict[str, Any], retry: RetryPolicy) -> None:
        deadline = time.monotonic() + min(retry.retry_timeout, 600)
        while True:
            try:
                self._post(http, f"{chat}/upload_part_finish", part)
                return
            except Refusal as refusal:
                if refusal.code != PART_NOT_READY or time.monotonic() + retry.retry_delay > deadline:
                    raise
            http.pause(retry.retry_delay)

    def _deliver(self, http: "Http", chat: str, media: Media, reply_to: str | None) -> None:
        """Send as a reply if that is still possible, since other messages are rationed and can be switched off."""
        message = {"msg_type": 7, "content": " ", "media": {"file_info": media.file_info}}

        def send(**key: object) -> None:
            def post() -> Sent:
                return read(self._post(http, f"{chat}/messages", message | key, repeatable=False), Sent)

            send_once(http, post, has_key=bool(key), duplicate=DUPLICATE)

        if reply_to:
            try:
                return send(msg_id=reply_to, msg_seq=secrets.randbelow(2**16))
            except Refusal as refusal:
                if refusal.code not in REPLY_WINDOW_CLOSED:
                    raise
        return send()

    def _post(self, http: "Http", path: str, body: dict[str, Any], *, repeatable: bool = True) -> "HttpResponse":
        def with_token(token: str) -> "HttpResponse":
            http.redactor.add(token)
            url, headers = f"{self.settings.base_url}/v2/{path}", {"Authorization": f"QQBot {token}"}
            seconds = transfer_seconds(len(body.get("file_data", "")))
            return http.request(
                "POST", url, json=body, headers=headers, repeatable=repeatable, seconds=seconds, busy=_asked_wait
            )

        return _checked(self._tokens.use(lambda: self._new_token(http), with_token))

    def _new_token(self, http: "Http") -> tuple[str, float]:
        settings = self.settings
        url = f"{settings.token_url or settings.base_url}/app/getAppAccessToken"
        body = {"appId": str(settings.app_id), "clientSecret": settings.app_secret}
        token = read(_checked(http.request("POST", url, json=body, repeatable=True, busy=_asked_wait)), Token)
        return token.access_token, token.expires_in


def _checked(response: "HttpResponse") -> "HttpResponse":
    if read(response, Envelope).error or not response.ok or response.status in (201, 202):
        raise _refusal(response)
    return response


def _refusal(response: "HttpResponse") -> Refusal:
    answer = peek(response, Envelope)
    return Refusal(
        response, answer.error or response.status, answer.message, CAUSES, response.headers.get("x-tps-trace-id")
    )


def _asked_wait(response: "HttpResponse") -> float | None:
    code = peek(response, Envelope).error
    if response.status == 401 or code == BAD_TOKEN:  # Caught here, as it can come with a 500 that would be retried.
        raise TokenRejected(_refusal(response))
    return (response.retry_after or 0) if response.status == 429 or code in TRY_AGAIN else None
