"""Loopback stand-ins for the chat services, and a bot that uses a real host's cell to talk to one."""

import json

from support.chat.feishu import Feishu
from support.chat.qq import QQ
from support.chat.telegram import Telegram
from support.chat.weixin import Weixin

SERVICES = [Telegram, Feishu, QQ, Weixin]
CONTENT = bytes(range(256)) * 5 + b"\r\n--end\r\n"


class Bot:
    """A host whose one working chat cell is pointed at `service`. No result may hold one of its secrets."""

    def __init__(self, home, host, service):
        self.home = home
        self.host = host
        self.service = service
        self.workspace = home.path / "workspace"
        self.downloads = self.workspace / "downloads" / service.cell.removesuffix("_files")
        self.write("report.pdf", CONTENT)
        self.configure()

    def configure(self, **settings):
        private = {"allow_private": ["127.0.0.1"]} if isinstance(self.service, QQ | Weixin) else {}
        own = self.service.settings | {"retry_delay": 0} | private | settings
        self.home.settings(json.dumps({"cells": {self.service.cell: own}}))
        self.host.reload()

    def write(self, name, data):
        return self.home.write(f"workspace/{name}", data)

    def sparse(self, name, size):
        with self.write(name, b"").open("wb") as file:
            file.truncate(size)

    def call(self, command, *, chat=..., options=None, **arguments):
        """Call the cell from `chat`, which by default is a private one with the service's first user."""
        context = self.service.context(self.service.user) if chat is ... else chat
        arguments = {"command": command} | arguments
        result = self.host.call(self.service.cell, arguments, platform_context=context, **options or {})
        assert not [secret for secret in self.service.secrets if secret in json.dumps(result)], result
        return result

    def send(self, file_path="report.pdf", *, to=None, **arguments):
        named = {} if to is None else {self.service.recipient_argument: to}
        return self.call("send_file", file_path=file_path, **named, **arguments)

    def saved(self):
        """Every file under the download folder, hidden ones too."""
        files = (path for path in self.downloads.rglob("*") if path.is_file())
        return {str(path.relative_to(self.downloads)): path.read_bytes() for path in files}


def error_of(result, kind="exception"):
    assert (result.get("success"), result.get("error_type")) == (False, kind), result
    assert "traceback" not in result, result
    return result["error"]
