"""Saves a result's images and files, since a terminal has no use for Base64."""

import os
from base64 import b64decode
from itertools import count
from pathlib import Path
from typing import Any

from cellhost.errors import CellhostError, Result
from cellhost.records.media import Media, replace_media, suffix_of
from cellhost.records.settings import Settings
from cellhost.toolkit.paths import safe_filename
from cellhost.toolkit.saved_files import SavedFiles

_STEM_CHARACTERS = 40
"""So short that `safe_filename` never cuts a copy's number off."""


def save_media(result: Result, settings: Settings, session_id: str | None = None) -> tuple[Result, list[Path]]:
    """Give the result with `{"mimeType", "path"}` in place of each content block, and the paths.

    The files go with their conversation. A result that has none gets a folder of its own, for a day.
    A block that can't be saved gets `not_saved`, with the reason, in place of `path`.
    """
    files = SavedFiles(settings, session_id, os.urandom(16).hex())
    saved: list[Path] = []
    numbers = count(1)

    def save(media: Media) -> dict[str, Any]:
        try:
            saved.append(_write(files, media, next(numbers)))
        except (CellhostError, OSError, ValueError) as error:
            return {"mimeType": media.mime_type, "not_saved": str(error)}
        return {"mimeType": media.mime_type, "path": str(saved[-1])}

    return replace_media(result, save), saved


def _write(files: SavedFiles, media: Media, number: int) -> Path:
    kind = media.mime_type.partition("/")[0]
    unnamed = f"{kind if kind in ('image', 'audio') else 'file'}-{number}{suffix_of(media.mime_type)}"
    path = first = files.folder / safe_filename(media.name, unnamed)
    copies = count(2)
    while os.path.lexists(path):
        path = first.with_stem(f"{first.stem[:_STEM_CHARACTERS]}-{next(copies)}")
    return files.save(path.name, b64decode(media.data, validate=True))
