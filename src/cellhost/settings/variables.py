"""The variables that a home can use: the host's environment, and then the home's .env."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cellhost.errors import SettingsError

ENV_FILE = ".env"
TRUST_REMEDY = "If you trust this folder, run `cellhost trust` in it, or name it with --home."
REFERENCE = re.compile(r"\$\{(\w+)\}")
_MAX_BYTES = 1 << 20


class Variables(Mapping[str, str]):
    """It follows `os.environ`, and never changes it. A variable that is empty there gives way to the file's."""

    def __init__(self, from_file: Mapping[str, str] | None = None, unread: Path | None = None) -> None:
        self.from_file = dict(from_file or {})
        self._unread = unread

    def __getitem__(self, name: str) -> str:
        return os.environ.get(name) or (self.from_file[name] if name in self.from_file else os.environ[name])

    def __iter__(self) -> Iterator[str]:
        return iter({*os.environ, *self.from_file})

    def __len__(self) -> int:
        return len({*os.environ, *self.from_file})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variables) and self.from_file == other.from_file

    def __hash__(self) -> int:
        return hash(frozenset(self.from_file.items()))

    def __repr__(self) -> str:
        return f"Variables({ENV_FILE} sets {sorted(self.from_file)})"

    def expand(self, value: Any) -> Any:
        """Replace each `${NAME}`, at any depth. An unset one is empty."""
        if isinstance(value, str):
            return REFERENCE.sub(lambda match: self.get(match[1], ""), value)
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.expand(item) for item in value]
        return value

    def unread_note(self) -> str:
        """A sentence, with a leading space, for a message about an unset variable; empty unless .env went unread."""
        return f" {self._unread} isn't read, since the home isn't trusted. {TRUST_REMEDY}" if self._unread else ""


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
