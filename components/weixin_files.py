"""Files to and from Weixin, through the iLink bot API. Its CDN holds them encrypted with AES-128-ECB."""

import base64
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode

from msgspec import Meta, Struct

from cellhost import CallError, CellhostError, __version__
from cellhost.toolkit.config import BaseUrl

from ._chat.api import MIB, Refusal, read, send_once, transfer_seconds
from ._chat.cell import ChatFilesCell, ChatSettings, Outgoing
from ._chat.downloads import digest

if TYPE_CHECKING:
    from cellhost.toolkit.http import Http, HttpResponse

PROTOCOL = (2, 4, 3)
MAX_FILE = 100 * MIB
TYPE_NUMBERS = {"image": (1, 2), "video": (2, 5), "file": (3, 4)}
"""Each kind's number in an upload and in a message."""
IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF|BM|....ftyp", re.DOTALL)
CAUSES = {
    -14: "The login has expired. The user must log in again and set the new cells.weixin_files.bot_token.",
    -2: "Don't try again now, as that can lengthen the block. The user should first write to the bot again.",
}


class Settings(ChatSettings, frozen=True, kw_only=True):
    bot_token: str
    base_url: BaseUrl = "https://ilinkai.weixin.qq.com"
    cdn_url: BaseUrl = "https://novac2c.cdn.weixin.qq.com/c2c"
    allow_private: bool | tuple[str, ...] = False
    allowed_hosts: bool | tuple[str, ...] = False


class Envelope(Struct):
    ret: int | None = None
    errcode: int | None = None
    errmsg: str | None = None


class Ticket(Struct):
    upload_full_url: str | None = None
    upload_param: str | None = None


class WeixinFiles(ChatFilesCell[Settings]):
    """Sends workspace files to a Weixin (WeChat) user, and downloads the files that users send."""

    cell_name = "weixin_files"
    platform = "weixin"
    service = "Weixin"
    settings_type = Settings
    credentials = {"bot_token": "WEIXIN_BOT_TOKEN"}

    def _cmd_download(
        self,
        encrypt_query_param: Annotated[str, Meta(max_length=8000)],
        aes_key: str,
        filename: str | None = None,
        folder: str = "",
        full_url: str | None = None,
        md5: str | None = None,
    ) -> dict[str, Any]:
        """Download and decrypt a file into downloads/weixin in the workspace.

        Args:
            encrypt_query_param: The value of that name in the user's message.
            aes_key: The key in the message, as base64 or hex. Empty for an image that came with none.
            filename: The name to save it under.
            folder: A subfolder of the download folder.
            full_url: The file's URL, if the message has one.
            md5: The file's md5 or video_md5, if the message has one.
        """
        downloads, cipher = self.downloads(folder), Aes(_read_key(aes_key)) if aes_key else None
        http = self.http(encrypt_query_param, aes_key)
        if full_url:
            if not full_url.startswith(f"{self.settings.cdn_url}/"):
                self.ask_before_opening(full_url, self.settings.allowed_hosts)
            http = self.guarded(http, self.settings.allow_private)
        elif not encrypt_query_param:
            raise CallError("invalid_arguments", "Give `encrypt_query_param` or `full_url` from the user's message.")
        url = full_url or self._cdn("download", encrypted_query_param=encrypt_query_param)
        name = filename or f"weixin_file_{secrets.token_hex(4)}"
        with self.scratch() as received, self.scratch() as plain:
            _checked_cdn(self.fetch(http, url, received))
            received.seek(0)
            if cipher:
                cipher.decrypt(received, plain)
            elif not IMAGE_START.match(received.read(8)):
                raise CallError("invalid_arguments", "This isn't a plain image, so it needs the message's `aes_key`.")
            content = plain if cipher else received
            if md5 and digest(content, "md5") != md5.strip().lower():
                raise CellhostError("What arrived doesn't match `md5`. Ask the user to send the file again.")
            saved = downloads.keep(content, name)
        # A wrong key ends in valid padding once in 256 times, and then that padding is one byte.
        if cipher and not md5 and saved["file_size"] % 16 == 15:
            saved["note"] = "Without `md5` the key can't be checked. If the file is noise, ask the user for it again."
        return saved

    def _cmd_send_file(self, file_path: str, target_id: str | None = None) -> dict[str, Any]:
        """Send a file of at most 100 MB.

        Args:
            file_path: A file in the workspace.
            target_id: Leave it out to send to this chat. Another user may need approval.
        """
        return self._send("file", file_path, target_id)

    def _cmd_send_image(self, image_path: str, target_id: str | None = None) -> dict[str, Any]:
        """Send an image, which is shown in the chat.

        Args:
            image_path: An image in the workspace.
            target_id: Leave it out to send to this chat. Another user may need approval.
        """
        return self._send("image", image_path, target_id)

    def _cmd_send_video(self, video_path: str, target_id: str | None = None) -> dict[str, Any]:
        """Send a video, which plays in the chat.

        Args:
            video_path: A video in the workspace.
            target_id: Leave it out to send to this chat. Another user may need approval.
        """
        return self._send("video", video_path, target_id)

    def _send(self, kind: str, path: str, target_id: str | None) -> dict[str, Any]:
        cipher, context_token = Aes(secrets.token_bytes(16)), self.chat.get("context_token")
        aes_key = base64.b64encode(cipher.key.hex().encode()).decode()
        http = self.http(self.settings.bot_token, context_token, cipher.key.hex(), aes_key)
        upload_type, item_type = TYPE_NUMBERS[kind]
        with self.outgoing(path, self.recipient(target_id), MAX_FILE) as outgoing:
            if kind == "image" and not IMAGE_START.match(outgoing.head()):  # Weixin sees only ciphertext.
                raise CallError(
                    "invalid_arguments", f"{outgoing.name} isn't an image that Weixin shows. Use `send_file`."
                )
            ciphertext = Ciphertext(outgoing, cipher)
            param = self._upload(http, ciphertext, upload_type)
        media = {"media": {"encrypt_query_param": param, "aes_key": aes_key, "encrypt_type": 1}}
        details: dict[str, dict[str, Any]] = {
            "image": {"mid_size": ciphertext.size},
            "video": {"video_size": ciphertext.size},
            "file": {"file_name": outgoing.name, "len": str(outgoing.size)},
        }
        message = {
            "from_user_id": "",
            "to_user_id": outgoing.to,
            "client_id": f"cellhost-{secrets.token_hex(16)}",
            "message_type": 2,
            "message_state": 2,
            "item_list": [{"type": item_type, f"{kind}_item": media | details[kind]}],
        }
        if context_token and outgoing.is_reply:  # It belongs to this chat alone.
            message["context_token"] = context_token
        send_once(http, lambda: self._post(http, "sendmessage", {"msg": message}))
        return outgoing.sent()

    def _upload(self, http: "Http", ciphertext: "Ciphertext", media_type: int) -> str:
        outgoing, filekey = ciphertext.outgoing, secrets.token_hex(16)
        request = {
            "filekey": filekey,
            "media_type": media_type,
            "to_user_id": outgoing.to,
            "rawsize": outgoing.size,
            "rawfilemd5": digest(outgoing.file, "md5"),
            "filesize": ciphertext.size,
            "no_need_thumb": True,
            "aeskey": ciphertext.cipher.key.hex(),
        }
        ticket = read(self._post(http, "getuploadurl", request, repeatable=True), Ticket)
        if not (ticket.upload_full_url or ticket.upload_param):
            raise CellhostError("Weixin gave no address to upload the file to.")
        http.redactor.add(ticket.upload_param)
        url = ticket.upload_full_url or self._cdn("upload", encrypted_query_param=ticket.upload_param, filekey=filekey)
        cdn = self.uploader(http, url, self.settings.allow_private, self.settings.base_url, self.settings.cdn_url)
        response = cdn.request(
            "POST",
            url,
            content=ciphertext,
            headers={"Content-Type": "application/octet-stream", "Content-Length": str(ciphertext.size)},
            seconds=transfer_seconds(ciphertext.size),
            repeatable=True,
            busy=lambda response: 0 if response.ok and not response.headers.get("x-encrypted-param") else None,
        )
        if not (param := _checked_cdn(response).headers.get("x-encrypted-param", "")):
            raise response.error(" without the x-encrypted-param header")
        http.redactor.add(param)
        return str(param)

    def _post(self, http: "Http", method: str, body: dict[str, Any], *, repeatable: bool = False) -> "HttpResponse":
        headers = {
            "AuthorizationType": "ilink_bot_token",
            "Authorization": f"Bearer {self.settings.bot_token}",
            "X-WECHAT-UIN": base64.b64encode(str(secrets.randbits(32)).encode()).decode(),
            "iLink-App-Id": "bot",
            "iLink-App-ClientVersion": str(int.from_bytes(PROTOCOL)),
        }
        about = {"channel_version": ".".join(map(str, PROTOCOL)), "bot_agent": f"cellhost/{__version__}"}
        url = f"{self.settings.base_url}/ilink/bot/{method}"
        response = http.request("POST", url, json=body | {"base_info": about}, headers=headers, repeatable=repeatable)
        answer = read(response, Envelope)
        if code := answer.errcode or answer.ret:
            raise Refusal(response, code, answer.errmsg or "", CAUSES)
        return response.raise_for_status()

    def _cdn(self, action: str, **query: str | None) -> str:
        return f"{self.settings.cdn_url}/{action}?{urlencode(query, quote_via=quote)}"


class Aes:
    """Weixin's cipher, a megabyte at a time."""

    def __init__(self, key: bytes) -> None:
        if not find_spec("cryptography"):
            raise CellhostError("weixin_files needs an extra. The user must run: pip install 'cellhost[weixin]'")
        from cryptography.hazmat.primitives import ciphers, padding

        self.key = key
        self._cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.ECB())
        self._padding = padding.PKCS7(128)

    def encrypt(self, source: IO[bytes]) -> Iterator[bytes]:
        padder, encryptor = self._padding.padder(), self._cipher.encryptor()
        while chunk := source.read(MIB):
            yield encryptor.update(padder.update(chunk))
        yield encryptor.update(padder.finalize()) + encryptor.finalize()

    def decrypt(self, source: IO[bytes], target: IO[bytes]) -> None:
        unpadder, decryptor = self._padding.unpadder(), self._cipher.decryptor()
        while chunk := source.read(MIB):
            target.write(unpadder.update(decryptor.update(chunk)))
        try:
            target.write(unpadder.update(decryptor.finalize()) + unpadder.finalize())
        except ValueError:
            raise CellhostError("`aes_key` doesn't decrypt this file. Ask the user to send it again.") from None


class Ciphertext(Struct):
    """A request's body, which starts afresh for each try."""

    outgoing: Outgoing
    cipher: Aes

    @property
    def size(self) -> int:
        return (self.outgoing.size // 16 + 1) * 16

    def __iter__(self) -> Iterator[bytes]:
        self.outgoing.file.seek(0)
        return self.cipher.encrypt(self.outgoing.file)


def _read_key(text: str) -> bytes:
    """A key comes as hex, as base64 of that hex, or as base64 of its 16 bytes."""
    text = text.strip()
    with suppress(ValueError):
        decoded = text.encode() if len(text) == 32 else base64.b64decode(text, validate=True)
        if len(key := decoded if len(decoded) == 16 else bytes.fromhex(decoded.decode())) == 16:
            return key
    raise CallError("invalid_arguments", "`aes_key` must be a 16-byte key in hex or base64, as the message has it.")


def _checked_cdn(response: "HttpResponse") -> "HttpResponse":
    if not response.ok and (reason := response.headers.get("x-error-message")):
        raise Refusal(response, response.status, reason, {})
    return response.raise_for_status()
