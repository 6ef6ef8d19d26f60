"""Saves a result's images and files, since a terminal has no use for Base64."""

import os
import time
from base64 import b64decode
from itertools import count
from pathlib import Path
from typing import Any

from cellhost.errors import CallError, Result
from cellhost.records.media import Media, replace_media, suffix_of
from cellhost.settings.model import Settings
from cellhost.toolkit.paths import Root, safe_filename


def save_media(result: Result, settings: Settings) -> tuple[Result, list[Path]]:
    """Give the result with `{"mimeType", "path"}` in place of each content block, and the paths.

    Each result gets a new folder in the host's state, where no confined cell can read it or plant a link.
    A block that can't be saved gets `not_saved`, with the reason, in place of `path`.
    """
    folder = Path("media", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")
    saved: list[Path] = []
    numbers = count(1)

    def save(media: Media) -> dict[str, Any]:
        try:
            saved.append(_write(Root(settings.state_dir), folder, media, next(numbers)))
        except (CallError, ValueError) as error:
            return {"mimeType": media.mime_type, "not_saved": str(error)}
        return {"mimeType": media.mime_type, "path": str(saved[-1])}

    return replace_media(result, save), saved


def _write(root: Root, folder: Path, media: Media, number: int) -> Path:
    kind = media.mime_type.partition("/")[0]
    unnamed = f"{kind if kind in ('image', 'audio') else 'file'}-{number}{suffix_of(media.mime_type)}"
    path = folder / safe_filename(media.name, unnamed)
    if root.resolve(path) != path:
        raise ValueError(f"{root.folder / folder.parent} is a link. Remove it.")
    if root.stat(path):
        path = path.with_stem(f"{path.stem}-{number}")
    root.write(path, b64decode(media.data, validate=True), overwrite=False)
    return root.folder / path
