"""Saves a result's images and files, since a terminal has no use for Base64."""

import os
import time
from base64 import b64decode
from itertools import count
from pathlib import Path
from typing import Any

from cellhost.errors import CellhostError, Result
from cellhost.records.media import Media, replace_media, suffix_of
from cellhost.records.settings import Settings
from cellhost.settings.places import state_path
from cellhost.system.private_files import open_private
from cellhost.toolkit.paths import safe_filename


def save_media(result: Result, settings: Settings) -> tuple[Result, list[Path]]:
    """Give the result with `{"mimeType", "path"}` in place of each content block, and the paths.

    Each result gets a new folder in the host's state, where no confined cell can read it or plant a link.
    A block that can't be saved gets `not_saved`, with the reason, in place of `path`.
    """
    folder = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    saved: list[Path] = []
    numbers = count(1)

    def save(media: Media) -> dict[str, Any]:
        try:
            saved.append(_write(state_path(settings, "media") / folder, media, next(numbers)))
        except (CellhostError, OSError, ValueError) as error:
            return {"mimeType": media.mime_type, "not_saved": str(error)}
        return {"mimeType": media.mime_type, "path": str(saved[-1])}

    return replace_media(result, save), saved


def _write(folder: Path, media: Media, number: int) -> Path:
    kind = media.mime_type.partition("/")[0]
    unnamed = f"{kind if kind in ('image', 'audio') else 'file'}-{number}{suffix_of(media.mime_type)}"
    path, data = folder / safe_filename(media.name, unnamed), b64decode(media.data, validate=True)
    while os.path.lexists(path):
        path = path.with_stem(f"{path.stem}-{number}")
    with open_private(path, "xb") as file:
        file.write(data)
    return path
