"""What the tests of the agent loop share."""

import base64
import io
import json
import random

from cellhost.testing.model import Reply


def says(text, **options):
    return Reply({"role": "assistant", "content": text}, **options)


def calls(*entries, **options):
    numbered = [{"id": f"call_{random.getrandbits(48):x}"} | entry for entry in entries]
    return Reply({"role": "assistant", "content": None, "tool_calls": numbered}, **options)


def sent(request):
    """A request's messages or items, on either API."""
    return request.get("messages") or request["input"]


def sent_text(request):
    return json.dumps(sent(request), ensure_ascii=False)


def tool_names(request):
    return [tool.get("function", tool)["name"] for tool in request.get("tools", ())]


def picture(width=40, height=30, seed=0, kind="PNG"):
    """Noise, which doesn't compress."""
    from PIL import Image

    file = io.BytesIO()
    Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(3 * width * height)).save(file, kind)
    return file.getvalue()


def image_block(data, mime_type="image/png"):
    return {"type": "image", "mimeType": mime_type, "data": base64.b64encode(data).decode()}


def image_part(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(data).decode()}"}}
