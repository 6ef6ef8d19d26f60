"""The media calls of the Weixin iLink bot API, with its CDN."""

import base64
import hashlib
import re

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from support.chat.service import Delivery, Reply, Service

KEY = bytes(range(16))
_KINDS = {2: ("image", 1), 5: ("video", 2), 4: ("file", 3)}
"""The name and the `media_type` of each type of item."""


def encrypt(data, key):
    spare = 16 - len(data) % 16
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(data + bytes([spare]) * spare)


def decrypt(data, key):
    padded = Cipher(algorithms.AES(key), modes.ECB()).decryptor().update(data)
    assert padded.endswith(padded[-1:] * padded[-1])
    return padded[: -padded[-1]]


class Weixin(Service):
    ROUTES = {
        "prepare": r"POST /ilink/bot/getuploadurl",
        "upload": r"POST /(c2c|direct)/upload",
        "send": r"POST /ilink/bot/sendmessage",
        "download": r"GET /(?:c2c|direct)/download",
    }
    cell = "weixin_files"
    recipient_argument = "target_id"
    upload_route = "prepare"
    user, other_user = "ann@im.wechat", "bob@im.wechat"

    def __init__(self):
        super().__init__()
        self.logged_in = True
        self.offers = ("upload_full_url", "upload_param")
        self.upload_url = self.url
        self.files = {}
        self._tickets = {}
        self.settings = {"bot_token": "weixin-bot-token", "base_url": self.url, "cdn_url": f"{self.url}/c2c"}
        self.secrets = ["weixin-bot-token", "context-secret", "ticket-secret", "param-secret", KEY.hex()]

    def too_many(self, seconds):
        return Reply(b"Too Many Requests", 429, {"Retry-After": seconds})

    def context(self, user):
        chat = {"platform": "weixin", "message_type": "c2c", "user_id": user, "target_id": user}
        return chat | {"context_token": f"context-secret-{user}"}

    def receive(self, data, key=KEY):
        """A user sends the bot a file. Gives the arguments that download it."""
        param = f"param-secret+/{len(self.files)}=="
        self.files[param] = encrypt(data, key) if key else data
        return {"encrypt_query_param": param, "aes_key": base64.b64encode(key.hex().encode()).decode() if key else ""}

    def prepare(self, request):
        body = self._body(request)
        for name in ("filekey", "aeskey", "rawfilemd5"):
            assert re.fullmatch("[0-9a-f]{32}", body[name]), name
        assert body["filesize"] == (body["rawsize"] // 16 + 1) * 16
        assert body["no_need_thumb"] is True
        number = len(self._tickets)
        self._tickets[f"ticket-secret+/{number}="] = body
        offers = {
            "upload_param": f"ticket-secret+/{number}=",
            "upload_full_url": f"{self.upload_url}/direct/upload?encrypted_query_param=ticket-secret%2B%2F{number}%3D",
        }
        return {name: offers[name] for name in self.offers}

    def upload(self, request, way):
        assert "Authorization" not in request.headers
        assert request.headers["Content-Type"] == "application/octet-stream"
        ticket = self._tickets[request.query["encrypted_query_param"]]
        assert way == "direct" or request.query["filekey"] == ticket["filekey"]
        ticket["data"] = decrypt(request.body, bytes.fromhex(ticket["aeskey"]))
        assert len(ticket["data"]) == ticket["rawsize"]
        assert hashlib.md5(ticket["data"]).hexdigest() == ticket["rawfilemd5"]
        self._tickets[param := f"param-secret-{ticket['filekey']}"] = ticket
        return Reply(headers={"x-encrypted-param": param})

    def send(self, request):
        message = self._body(request)["msg"]
        to = message["to_user_id"]
        if to not in (self.user, self.other_user) or message.get("context_token") not in (None, f"context-secret-{to}"):
            return {"ret": -2}
        assert (message["from_user_id"], message["message_type"], message["message_state"]) == ("", 2, 2)
        assert message["client_id"]
        [item] = message["item_list"]
        kind, media_type = _KINDS[item["type"]]
        details = dict(item[f"{kind}_item"])
        media = details.pop("media")
        ticket = self._tickets[media["encrypt_query_param"]]
        assert (ticket["media_type"], ticket["to_user_id"], media["encrypt_type"]) == (media_type, to, 1)
        assert base64.b64decode(media["aes_key"]).decode() == ticket["aeskey"]
        name = details.pop("file_name") if kind == "file" else None
        sizes = {"mid_size": ticket["filesize"]}, {"video_size": ticket["filesize"]}, {"len": str(ticket["rawsize"])}
        assert details == sizes[media_type - 1]
        self.delivered.append(Delivery(to, kind, name, ticket["data"]))
        return {}

    def download(self, request):
        assert "Authorization" not in request.headers
        data = self.files.get(request.query["encrypted_query_param"])
        return Reply(status=404, headers={"x-error-message": "no such file"}) if data is None else data

    def _body(self, request):
        headers = request.headers
        assert (headers["AuthorizationType"], headers["iLink-App-Id"]) == ("ilink_bot_token", "bot")
        assert int(base64.b64decode(headers["X-WECHAT-UIN"])) < 1 << 32
        major, minor, patch = map(int, request.json["base_info"]["channel_version"].split("."))
        assert int(headers["iLink-App-ClientVersion"]) == major * 65536 + minor * 256 + patch
        if not self.logged_in or headers["Authorization"] != "Bearer weixin-bot-token":
            raise Reply({"errcode": -14, "errmsg": "session timeout"})
        return request.json
