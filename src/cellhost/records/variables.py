"""The variables that a home can use: the host's environment, and then the home's .env."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

ENV_FILE = ".env"
TRUST_REMEDY = "If you trust this folder, run `cellhost trust` in it, or name it with --home."
REFERENCE = re.compile(r"\$\{(\w+)\}")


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

    def expand(self, value: Any, instead: Mapping[str, str] = {}) -> Any:
        """Replace each `${NAME}`, at any depth, by what `instead` has or else by its value. An unset one is empty."""
        if isinstance(value, str):
            return REFERENCE.sub(lambda match: instead.get(match[1]) or self.get(match[1], ""), value)
        if isinstance(value, dict):
            return {key: self.expand(item, instead) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.expand(item, instead) for item in value]
        return value

    def unread_note(self) -> str:
        """A sentence, with a leading space, for a message about an unset variable; empty unless .env went unread."""
        return f" {self._unread} isn't read, since the home isn't trusted. {TRUST_REMEDY}" if self._unread else ""
