"""A result as the text that the model reads."""

import msgspec

from cellhost.errors import CellhostError, Result
from cellhost.records.values import to_json
from cellhost.settings.model import Settings
from cellhost.system.files import digest
from cellhost.toolkit.paths import Root

_FOLDER = "tool-results"


def result_text(result: Result, limit: int, settings: Settings) -> str:
    """JSON. If that is over the limit, its start and its end, around a note of where the whole is kept."""
    encoded = to_json(result)
    if len(text := encoded.decode()) <= limit:
        return text
    path = f"{_FOLDER}/{digest(encoded)[:16]}.json"
    try:
        Root(settings.workspace_dir).write(path, msgspec.json.format(encoded))
        whereabouts = f"The whole result is in the workspace, in {path}"
    except (OSError, CellhostError):
        whereabouts = f"The whole result couldn't be saved in the workspace's {_FOLDER} folder"
    kept = limit - 200
    head, tail = text[: kept - kept // 4], text[len(text) - kept // 4 :]
    return f"{head}\n[{len(text) - kept:,} of {len(text):,} characters were cut here. {whereabouts}]\n{tail}"
