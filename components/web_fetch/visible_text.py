"""The text that a browser's page and its frames show, with a note of what else they show."""

import asyncio

from playwright import async_api as playwright

from cellhost import shorten

from . import scripts
from .document import Document
from .options import Options

_MAX_FRAMES = 20
_FRAME_SECONDS = 2
USE_FETCH = "`fetch` reads PDFs and text files."
_NOT_IN_TEXT = {
    "links": "get_element_tree has the links' addresses.",
    "fields": "get_element_tree has the fields' values.",
    "pictures": "get_screenshot shows the pictures.",
    "pdf": f"This is a PDF. {USE_FETCH}",
}


async def visible_text(page: playwright.Page, options: Options) -> Document:
    most = int(options.max_mb * 2**20)
    text, kinds = await page.evaluate(scripts.VISIBLE_TEXT, most)
    notes = [note for kind, note in _NOT_IN_TEXT.items() if kind in kinds]
    frames = [frame for frame in page.frames if frame.parent_frame]
    text += "".join(await asyncio.gather(*(_text_of_frame(frame, most) for frame in frames[:_MAX_FRAMES])))
    if len(frames) > _MAX_FRAMES:
        notes.append(f"Only the first {_MAX_FRAMES} of the page's {len(frames)} frames were read.")
    if len(text) > most:
        notes.append(f"The text is cut at {most:,} characters (`cells.web_fetch.max_mb`).")
    return Document(page.url, await page.title(), text[:most], options.page_chars, notes)


async def _text_of_frame(frame: playwright.Frame, most: int) -> str:
    """Empty for one that shows no text. An advert that never loads mustn't cost the page."""
    heading = f"\n\n[Frame: {shorten(frame.url, 500)} ]\n"
    try:
        async with asyncio.timeout(_FRAME_SECONDS):
            if not await (await frame.frame_element()).is_visible():
                return ""
            text, _ = await frame.evaluate(scripts.VISIBLE_TEXT, most)
    except (playwright.Error, TimeoutError):
        return f"{heading}(It could not be read.)"
    if frame.url.startswith("chrome-error:"):
        return "\n\n[Frame]\n(It did not load.)"
    return f"{heading}{text}" if text.strip() else ""
