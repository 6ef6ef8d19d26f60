"""The token, file and message calls of the QQ bot API v2, with its storage and attachment hosts."""

import base64
import hashlib
from collections import Counter

from support.chat.service import PNG, TOO_LARGE, Delivery, Reply, Service

MIB = 1 << 20
_CHAT = r"POST /v2/(users|groups)/([^/]+)"


def refusal(code, message, status=400, key="err_code"):
    return Reply({key: code, "message": message, "trace_id": "trace-42"}, status, {"X-Tps-trace-ID": "trace-42"})


class QQ(Service):
    ROUTES = {
        "token": r"POST /app/getAppAccessToken",
        "upload": rf"{_CHAT}/files",
        "prepare": rf"{_CHAT}/upload_prepare",
        "put_part": r"PUT /storage/([^/]+)/(\d+)",
        "finish_part": rf"{_CHAT}/upload_part_finish",
        "send": rf"{_CHAT}/messages",
        "download": r"GET /attachments/(\d+)/.*",
    }
    cell = "qq_files"
    recipient_argument = "target_id"
    upload_route = "upload"
    user, other_user, group = "USERA", "USERB", "GROUPA"

    def __init__(self):
        super().__init__()
        self.lifetime = 7200
        self.tokens = []
        """Those that are still good."""
        self.first_index = 0
        self.block_size = 2 * MIB
        self.upload_config = {"upload_config": {"concurrency": 1, "retry_timeout": 300, "retry_delay": 0}}
        self.storage_url = self.url
        self.expired_messages = set()
        self.attachments = []
        self._uploads = {}
        self._media = {}
        self._replies = Counter()
        self._sequences = set()
        self.settings = {"app_id": 1020304, "app_secret": "qq-client-secret", "base_url": self.url}
        self.secrets = ["qq-client-secret", "qq-access-token", "presigned-secret", "rkey-secret"]

    def too_many(self, seconds):
        return Reply({"message": "rate limit"}, 429, {"Retry-After": seconds})

    def context(self, user):
        return {"platform": "qq", "message_type": "c2c", "user_id": user, "target_id": user, "msg_id": f"M-{user}"}

    def receive(self, data, name="report.pdf"):
        """A user sends the bot a file. Gives the arguments that download it."""
        self.attachments.append(data)
        return {"url": f"{self.url}/attachments/{len(self.attachments) - 1}/{name}?rkey=rkey-secret"}

    def token(self, request):
        if request.json.get("appId") != "1020304":
            return refusal(100007, "appid invalid", 200, "code")
        if request.json.get("clientSecret") != "qq-client-secret":
            return refusal(100016, "invalid appid or secret", 200, "code")
        if not self.tokens or self.lifetime <= 60:
            self.tokens.append(f"qq-access-token-{len(self.requests)}")
        return {"access_token": self.tokens[-1], "expires_in": str(self.lifetime)}

    def upload(self, request, *chat):
        body = self._body(request, chat)
        assert body["srv_send_msg"] is False
        if "upload_id" in body:
            data = self._assemble(self._uploads[body["upload_id"]])
        elif len(data := base64.b64decode(body["file_data"], validate=True)) > 5 * MIB:
            return TOO_LARGE
        kind = {1: "image", 4: "file"}[body["file_type"]]
        if not data or (kind == "image" and not data.startswith((PNG, b"\xff\xd8\xff"))):
            return refusal(850019, "unsupported format")
        info = f"info-{len(self._media)}"
        self._media[info] = (chat[0], kind, body["file_name"], data)
        return {"file_uuid": "uuid", "file_info": info, "ttl": 0}

    def prepare(self, request, *chat):
        body = self._body(request, chat)
        assert isinstance(body["file_size"], str)
        assert body["file_type"] in (1, 4)
        assert body["file_name"]
        if (size := int(body["file_size"])) > 200 * MIB:
            return refusal(850031, "file too large")
        upload_id = f"upload{len(self._uploads)}"
        starts = range(0, size, self.block_size)
        sizes = {index: min(self.block_size, size - start) for index, start in enumerate(starts, self.first_index)}
        self._uploads[upload_id] = body | {"sizes": sizes, "put": {}, "finished": set()}
        address = f"{self.storage_url}/storage/{upload_id}"
        parts = [
            {"index": index, "presigned_url": f"{address}/{index}?sign=presigned-secret", "block_size": str(length)}
            for index, length in reversed(sizes.items())
        ]
        return {"upload_id": upload_id, "block_size": str(self.block_size), "parts": parts} | self.upload_config

    def put_part(self, request, upload_id, index):
        assert "Authorization" not in request.headers
        assert request.query == {"sign": "presigned-secret"}
        upload = self._uploads[upload_id]
        assert len(request.body) == upload["sizes"][int(index)]
        upload["put"][int(index)] = request.body
        return b""

    def finish_part(self, request, *chat):
        body = self._body(request, chat)
        upload = self._uploads[body["upload_id"]]
        part = upload["put"][body["part_index"]]
        assert (body["block_size"], body["md5"]) == (str(len(part)), hashlib.md5(part).hexdigest())
        upload["finished"].add(body["part_index"])
        return {}

    def send(self, request, *chat):
        body = self._body(request, chat)
        assert body["msg_type"] == 7
        scope, kind, name, data = self._media.get(body["media"]["file_info"], [None] * 4)
        if scope != chat[0]:
            return refusal(304080, "invalid file_info")
        if message := body.get("msg_id"):
            sequence = body.get("msg_seq", 1)
            assert 0 <= sequence <= 65_535
            if (message, sequence) in self._sequences:
                return refusal(40054005, "duplicate message")
            if message != f"M-{chat[1]}":
                return refusal(40034024, "msg_id is invalid")
            if message in self.expired_messages:
                return refusal(40034005, "msg_id has expired")
            if self._replies[message] >= (4 if scope == "users" else 5):
                return refusal(40034128, "too many replies")
            self._replies[message] += 1
            self._sequences.add((message, sequence))
        self.delivered.append(Delivery(chat[1], kind, name, data))
        return {"id": f"sent{len(self.delivered)}", "timestamp": 1}

    def download(self, request, number):
        assert "Authorization" not in request.headers
        return self.attachments[int(number)] if request.query == {"rkey": "rkey-secret"} else Reply(b"Forbidden", 403)

    def _body(self, request, chat):
        if (given := request.headers["Authorization"]) not in [f"QQBot {token}" for token in self.tokens]:
            raise refusal(11244, f"token not exist or expire: {given}", 401, "code")
        if chat not in [("users", self.user), ("users", self.other_user), ("groups", self.group)]:
            raise refusal(40054013, "the user refuses messages")
        return request.json

    def _assemble(self, upload):
        assert upload["finished"] == set(upload["sizes"])
        data = b"".join(upload["put"][index] for index in upload["sizes"])
        assert upload["md5"] == hashlib.md5(data).hexdigest()
        assert upload["sha1"] == hashlib.sha1(data).hexdigest()
        assert upload["md5_10m"] == hashlib.md5(data[:10_002_432]).hexdigest()
        return data
