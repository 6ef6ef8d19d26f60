"""Feishu's tenant token, and the file and message calls of im/v1."""

import json
from urllib.parse import quote

from support.chat.service import Delivery, Reply, Service, png_sides

MIB = 1 << 20


def refusal(code, message, status=400, headers=None):
    return Reply({"code": code, "msg": message}, status, {"X-Tt-Logid": "log-42"} | (headers or {}))


class Feishu(Service):
    ROUTES = {
        "token": r"POST /open-apis/auth/v3/tenant_access_token/internal",
        "upload": r"POST /open-apis/im/v1/(file|image)s",
        "send": r"POST /open-apis/im/v1/messages",
        "reply": r"POST /open-apis/im/v1/messages/([^/]+)/reply",
        "download": r"GET /open-apis/im/v1/messages/([^/]+)/resources/([^/]+)",
        "download_own": r"GET /open-apis/im/v1/(file|image)s/([^/]+)",
    }
    cell = "feishu_files"
    recipient_argument = "target_id"
    upload_route = "upload"
    user, other_user, group = "ou_ann", "ou_bob", "oc_team"
    topic, message_in_topic = "omt_plans", "om_asked"

    def __init__(self):
        super().__init__()
        self.lifetime = 7200
        self.tokens = []
        """Those that are still good."""
        self.uploads = {}
        self.resources = {}
        self._sent = {}
        self.settings = {"app_id": "cli_a1", "app_secret": "feishu-app-secret", "base_url": self.url}
        self.secrets = ["feishu-app-secret", "t-tenant-token"]

    def too_many(self, seconds):
        return refusal(99991400, "request trigger frequency limit", 429, {"x-ogw-ratelimit-reset": seconds})

    def context(self, user):
        return {"platform": "feishu", "message_type": "private", "user_id": user, "target_id": user}

    def receive(self, data, name=None, kind="file"):
        """A user sends the bot a file. Gives the arguments that download it."""
        count = len(self.resources)
        message, key = f"om_{count}", f"{'img' if kind == 'image' else 'file'}_v3_{count}"
        self.resources[message, key] = (kind, name, data)
        return {"file_key": key, "message_id": message}

    def token(self, request):
        if request.json.get("app_id") != "cli_a1":
            return refusal(10003, "invalid param", 200)
        if request.json.get("app_secret") != "feishu-app-secret":
            return refusal(10014, "app secret invalid", 200)
        if not self.tokens or self.lifetime < 1800:
            self.tokens.append(f"t-tenant-token-{len(self.requests)}")
        return {"code": 0, "msg": "ok", "tenant_access_token": self.tokens[-1], "expire": self.lifetime}

    def upload(self, request, kind):
        self._authorize(request)
        form = request.form
        if kind == "file":
            name, subtype = form.get("file_name"), form.get("file_type")
            valid = name and subtype in ("stream", "pdf", "doc", "xls", "ppt", "mp4", "opus")
        else:
            name, subtype = None, form.get("image_type")
            valid = subtype == "message"
        if not valid or not isinstance(form.get(kind), tuple):
            return refusal(234001, "Invalid request param.")
        if not (data := form[kind][1]):
            return refusal(234010, "File's size can't be 0.")
        if len(data) > (30 if kind == "file" else 10) * MIB:
            return refusal(234006, "The file size exceed the max value.")
        if kind == "image" and max(png_sides(data) or [12_001]) > 12_000:
            return refusal(234001, "Invalid request param.")
        key = f"{'img' if kind == 'image' else 'file'}_own_{len(self.uploads)}"
        self.uploads[key] = (subtype, name, data)
        return {"code": 0, "msg": "success", "data": {f"{kind}_key": key}}

    def send(self, request):
        self._authorize(request)
        body = request.json
        to = body.get("receive_id")
        id_type = "chat_id" if to == self.group else "open_id"
        if to not in (self.user, self.other_user, self.group) or request.query.get("receive_id_type") != id_type:
            return refusal(230034, "The receive_id is invalid.")
        return self._deliver(body, to)

    def reply(self, request, message):
        self._authorize(request)
        if message != self.message_in_topic:
            return refusal(230110, "Action unavailable as the message has been deleted.")
        return self._deliver(request.json, self.group, self.topic if request.json.get("reply_in_thread") else None)

    def _deliver(self, body, to, topic=None):
        kind, uuid = body.get("msg_type"), body.get("uuid")
        if not isinstance(body.get("content"), str) or len(uuid or "") > 50:
            return refusal(234001, "Invalid request param.")
        subtype, name, data = self.uploads[json.loads(body["content"])[f"{kind}_key"]]
        if subtype == "mp4":
            return refusal(230055, "The type of file upload does not match the type of message being sent.")
        if not uuid or uuid not in self._sent:
            self.delivered.append(Delivery(to, kind, name, data, topic=topic))
            self._sent[uuid] = f"om_sent{len(self.delivered)}"
        message = {"message_id": self._sent[uuid], "chat_id": "oc_any", "msg_type": kind, "create_time": "1"}
        return {"code": 0, "msg": "success", "data": message}

    def download(self, request, message, key):
        self._authorize(request)
        if (message, key) not in self.resources:
            return refusal(234003, "File not in message.")
        kind, name, data = self.resources[message, key]
        if request.query.get("type") != kind:
            return refusal(234001, "Invalid request param.")
        headers = {"Content-Type": "image/png"} if kind == "image" else {}
        if name:
            headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
        return Reply(data, headers=headers)

    def download_own(self, request, kind, key):
        self._authorize(request)
        if key not in self.uploads or key.startswith("img_") != (kind == "image"):
            return refusal(234001, "Invalid request param.")
        return self.uploads[key][2]

    def _authorize(self, request):
        if "Authorization" not in request.headers:
            raise refusal(99991661, "Missing access token for authorization.")
        if (given := request.headers["Authorization"]) not in [f"Bearer {token}" for token in self.tokens]:
            raise refusal(99991663, f"Invalid access token for authorization: {given}")
