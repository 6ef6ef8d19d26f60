"""The file methods of the Telegram Bot API."""

from support.chat.service import TOO_LARGE, Delivery, Reply, Service, png_sides

MIB = 1 << 20


def refusal(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    headers = {"Retry-After": parameters["retry_after"]} if "retry_after" in parameters else {}
    return Reply(body | ({"parameters": parameters} if parameters else {}), status, headers)


class Telegram(Service):
    ROUTES = {
        "get_file": r"(?:GET|POST) /bot([^/]+)/getFile",
        "download": r"GET /file/bot([^/]+)/(.+)",
        "send": r"POST /bot([^/]+)/send(Document|Photo|Animation)",
    }
    TOKEN = "7001:AAH-telegram-secret"
    cell = "telegram_files"
    recipient_argument = "chat_id"
    upload_route = "send"
    user, other_user, group = "1001", "1002", "-5001"
    blocked_user, old_group, supergroup = "1003", "-5002", "-1005002"
    topic = "77"

    def __init__(self):
        super().__init__()
        self.files = {}
        self.settings = {"bot_token": self.TOKEN, "base_url": self.url}
        self.secrets = ["AAH-telegram-secret"]

    def too_many(self, seconds):
        return refusal(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)

    def context(self, user):
        return {"platform": "telegram", "message_type": "private", "user_id": user, "target_id": user}

    def receive(self, data):
        """A user sends the bot a file. Gives the arguments that download it."""
        file_id = f"BQAC{len(self.files)}"
        self.files[file_id] = data
        return {"file_id": file_id}

    def get_file(self, request, token):
        self._authorize(token)
        if not (file_id := request.form.get("file_id")):
            return refusal(400, "Bad Request: file_id not specified")
        if file_id not in self.files:
            return refusal(400, "Bad Request: invalid file_id")
        if (size := len(self.files[file_id])) > 20 * MIB:
            return refusal(400, "Bad Request: file is too big")
        file = {"file_id": file_id, "file_unique_id": "u", "file_size": size, "file_path": f"documents/{file_id}.pdf"}
        return {"ok": True, "result": file}

    def download(self, request, token, path):
        self._authorize(token)
        data = self.files.get(path.removeprefix("documents/").removesuffix(".pdf"))
        return refusal(404, "Not Found") if data is None else data

    def send(self, request, token, method):
        self._authorize(token)
        form, kind = request.form, method.lower()
        chat, caption = form.get("chat_id"), form.get("caption", "")
        self._check_chat(chat)
        if not isinstance(form.get(kind), tuple):
            return refusal(400, f"Bad Request: there is no {kind} in the request")
        name, data = form[kind]
        if len(data) > (10 if kind == "photo" else 50) * MIB:
            return TOO_LARGE
        if not data:
            return refusal(400, "Bad Request: file must be non-empty")
        if len(caption) > 1024:
            return refusal(400, "Bad Request: message caption is too long")
        if kind == "photo":
            if not (sides := png_sides(data)):
                return refusal(400, "Bad Request: IMAGE_PROCESS_FAILED")
            if sum(sides) > 10_000 or max(sides) > 20 * min(sides):
                return refusal(400, "Bad Request: PHOTO_INVALID_DIMENSIONS")
        topic = form.get("message_thread_id")
        if topic and (chat, topic) != (self.supergroup, self.topic):
            return refusal(400, "Bad Request: message thread not found")
        if kind == "document" and data.startswith(b"GIF8") and form.get("disable_content_type_detection") != "true":
            kind = "animation"
        shown_as = {"photo": "image", "document": "file"}.get(kind, kind)
        self.delivered.append(Delivery(chat, shown_as, name, data, caption, topic))
        message = {"message_id": len(self.delivered), "date": 1, "chat": {"id": int(chat), "type": "private"}}
        return {"ok": True, "result": message | {kind: [{}] if kind == "photo" else {}}}

    def _authorize(self, token):
        if token != self.TOKEN:
            raise refusal(401, "Unauthorized")

    def _check_chat(self, chat):
        if not chat:
            raise refusal(400, "Bad Request: chat_id is empty")
        if chat == self.blocked_user:
            raise refusal(403, "Forbidden: bot was blocked by the user")
        if chat == self.old_group:
            description = "Bad Request: group chat was upgraded to a supergroup chat"
            raise refusal(400, description, migrate_to_chat_id=int(self.supergroup))
        if chat not in (self.user, self.other_user, self.group, self.supergroup):
            raise refusal(400, "Bad Request: chat not found")
