"""Files to and from Telegram, through the Bot API."""

from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote

from msgspec import Struct

from cellhost import CallError, CellhostError
from cellhost.toolkit.config import BaseUrl
from cellhost.toolkit.paths import Root

from ._chat.api import MIB, Refusal, peek, read, send_once, transfer_seconds, unexpected
from ._chat.cell import ChatFilesCell, ChatSettings, Outgoing

if TYPE_CHECKING:
    from cellhost.toolkit.http import Http, HttpResponse

MAX_CAPTION = 1024
MAX_PHOTO = 10 * MIB
GENERAL_TOPIC = "1"
CAUSES = dict.fromkeys((401, 404), "The user should check cells.telegram_files.bot_token and base_url.")


class Settings(ChatSettings, frozen=True, kw_only=True):
    bot_token: str
    base_url: BaseUrl = "https://api.telegram.org"
    file_url: BaseUrl | None = None
    local_folder: str | None = None
    """The working folder of a self-hosted Bot API server in local mode."""


class Parameters(Struct, frozen=True):
    retry_after: float | None = None
    migrate_to_chat_id: int | None = None


class Envelope(Struct):
    ok: bool = False
    error_code: int = 0
    description: str = ""
    parameters: Parameters = Parameters()


class File(Struct):
    file_path: str = ""
    file_size: int | None = None


class FileReply(Struct):
    result: File


class TelegramFiles(ChatFilesCell[Settings]):
    """Sends workspace files to a Telegram chat, and downloads the files that users send."""

    cell_name = "telegram_files"
    platform = "telegram"
    service = "Telegram"
    settings_type = Settings
    credentials = {"bot_token": "TELEGRAM_BOT_TOKEN"}

    def _cmd_download(self, file_id: str, filename: str | None = None) -> dict[str, Any]:
        """Download a file into downloads/telegram in the workspace.

        Args:
            file_id: The file's id, from the user's message.
            filename: The name to save it under. Telegram doesn't keep the original one.
        """
        downloads, http = self.downloads(), self._client()
        file = read(self._call(http, "getFile", json={"file_id": file_id}, repeatable=True), FileReply).result
        if not file.file_path:
            raise CellhostError("Telegram gave no download link for this file. Ask the user to send it again.")
        name = filename or f"file_{file_id}{Path(file.file_path).suffix}"
        if file.file_path.startswith("/"):
            with self._open_local(http, file.file_path) as local:
                return downloads.keep(local, name)
        url = self._url(f"{self.settings.file_url or self.settings.base_url}/file", quote(file.file_path))
        with self.scratch() as content:
            response = self.fetch(http, url, content).raise_for_status()
            if file.file_size and file.file_size != response.size:
                raise CellhostError(f"Telegram sent {response.size:,} bytes of a file that has {file.file_size:,}.")
            return downloads.keep(content, name)

    def _cmd_send_file(self, file_path: str, chat_id: str | int | None = None, caption: str = "") -> dict[str, Any]:
        """Send a file as a document, byte for byte.

        Args:
            file_path: A file in the workspace.
            chat_id: Leave it out to send to this chat. Another chat may need the user's approval.
            caption: Text to show with it, of at most 1,024 characters.
        """
        return self._send(file_path, chat_id, caption, as_image=False)

    def _cmd_send_image(self, image_path: str, chat_id: str | int | None = None, caption: str = "") -> dict[str, Any]:
        """Send an image to be shown in the chat, which Telegram compresses.

        Args:
            image_path: An image in the workspace.
            chat_id: Leave it out to send to this chat. Another chat may need the user's approval.
            caption: Text to show with it, of at most 1,024 characters.
        """
        return self._send(image_path, chat_id, caption, as_image=True)

    def _send(self, path: str, chat_id: str | int | None, caption: str, *, as_image: bool) -> dict[str, Any]:
        if len(caption) > MAX_CAPTION:
            message = f"`caption` has {len(caption):,} characters, and Telegram takes {MAX_CAPTION:,}."
            raise CallError("invalid_arguments", message)
        limit = (2000 if self.settings.local_folder else 50) * MIB
        with self.outgoing(path, self.recipient(chat_id), limit) as outgoing:
            if not as_image:
                return outgoing.sent(self._deliver(outgoing, "document", caption))
            if outgoing.head().startswith(b"GIF8"):  # As a photo, it would keep only its first frame.
                note = "It went as an animation, which Telegram turns into a video. `send_file` keeps a GIF as it is."
                return outgoing.sent(note, self._deliver(outgoing, "animation", caption))
            if outgoing.size <= MAX_PHOTO:
                try:
                    return outgoing.sent(self._deliver(outgoing, "photo", caption))
                except Refusal as refusal:
                    if "PHOTO_INVALID_DIMENSIONS" not in str(refusal):
                        raise
            note = "It went as a document, as its size doesn't suit a photo."
            return outgoing.sent(note, self._deliver(outgoing, "document", caption))

    def _deliver(self, outgoing: Outgoing, kind: str, caption: str) -> str:
        """Gives a note if it went to another id."""
        http, fields = self._client(), {"caption": caption} | (self._place_in_chat() if outgoing.is_reply else {})
        if kind == "document":  # Otherwise Telegram makes an animation of a GIF, or a sticker of a WebP.
            fields["disable_content_type_detection"] = "true"

        def post(chat_id: str) -> "HttpResponse":
            data, files = {"chat_id": chat_id} | fields, {kind: (outgoing.name, outgoing.file)}
            return self._call(
                http, f"send{kind.title()}", data=data, files=files, seconds=transfer_seconds(outgoing.size)
            )

        try:
            send_once(http, lambda: post(outgoing.to))
        except Refusal as refusal:
            if not (supergroup := read(refusal.response, Envelope).parameters.migrate_to_chat_id):
                raise
            send_once(http, lambda: post(str(supergroup)))
            return f"That group has become the supergroup {supergroup}, where the file went."
        return ""

    def _place_in_chat(self) -> dict[str, str]:
        """The topic that the call came from. Telegram refuses the General topic's id, and sends there without one."""
        chat = self.chat
        fields = {
            key: str(chat[key]) for key in ("direct_messages_topic_id", "business_connection_id") if chat.get(key)
        }
        topic = str(chat.get("thread_id") or chat.get("message_thread_id") or GENERAL_TOPIC)
        return fields if topic == GENERAL_TOPIC else fields | {"message_thread_id": topic}

    def _call(self, http: "Http", method: str, **options: Any) -> "HttpResponse":
        response = http.request("POST", self._url(self.settings.base_url, method), busy=_asked_wait, **options)
        answer = read(response, Envelope)
        if response.ok and answer.ok:
            return response
        raise (
            Refusal(response, answer.error_code, answer.description, CAUSES)
            if answer.error_code
            else unexpected(response)
        )

    def _open_local(self, http: "Http", path: str) -> IO[bytes]:
        """A server in local mode names a file on the disk, which is believed only within its own folder."""
        if not self.settings.local_folder:
            raise CellhostError("The server is in local mode. The user must set cells.telegram_files.local_folder.")
        try:
            return Root(Path(self.settings.local_folder).expanduser()).open(path)
        except CallError as error:  # The path has the token in it.
            raise CallError(error.error_type, http.redactor(str(error))) from None

    def _client(self) -> "Http":
        token = self.settings.bot_token
        return self.http(token, token.partition(":")[2])

    def _url(self, base: str, path: str) -> str:
        return f"{base}/bot{quote(self.settings.bot_token, safe=':')}/{path}"


def _asked_wait(response: "HttpResponse") -> float | None:
    return (
        (peek(response, Envelope).parameters.retry_after or response.retry_after or 0)
        if response.status == 429
        else None
    )
