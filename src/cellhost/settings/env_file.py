"""Reads a home's .env."""

import io
import os
from pathlib import Path

from cellhost.errors import SettingsError
from cellhost.records.variables import ENV_FILE

_MAX_BYTES = 1 << 20


def read_env_file(path: Path) -> tuple[dict[str, str], list[int]]:
    """The file's variables, and the numbers of the lines that can't be read. A folder, such as a venv, has none."""
    if not os.path.isfile(path):
        return {}, []
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    try:
        if path.stat().st_size > _MAX_BYTES:
            raise SettingsError(f"{ENV_FILE} is over {_MAX_BYTES >> 20} MB.")
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise SettingsError(f"{ENV_FILE} can't be read: {error.strerror}.") from None
    if "\0" in text:
        raise SettingsError(f"{ENV_FILE} is not UTF-8 text. Save the file as UTF-8.")
    entries = list(parse_stream(io.StringIO(text)))
    readable = "".join(entry.original.string for entry in entries if entry.value is not None)
    values = dotenv_values(stream=io.StringIO(readable))
    # A name alone is Docker's way to pass a variable on. Anything else alone is a value that has lost its name.
    bare = [entry for entry in entries if entry.key and entry.value is None and not entry.key.isupper()]
    faulty = [entry.original for entry in entries if entry.error] + [entry.original for entry in bare]
    lines = [line + text.count("\n", 0, len(text) - len(text.lstrip())) for text, line in faulty]
    return {name: value or "" for name, value in values.items()}, lines
