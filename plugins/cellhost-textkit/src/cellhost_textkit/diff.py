from contextlib import suppress
from difflib import unified_diff
from io import StringIO
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from cellhost import BaseCell, CallError

Context = Annotated[int, Meta(ge=0, description="Unchanged lines to show around each change.")]


class Diff(BaseCell):
    """Compares two texts or two files, line by line, whatever their line endings."""

    concurrency = 2

    def _cmd_texts(self, old: str, new: str, context: Context = 3) -> dict[str, Any]:
        """Compare two texts.

        Args:
            old: The text before.
            new: The text after.
        """
        return _diff(old, new, ("old", "new"), context)

    def _cmd_files(
        self, old_path: Path, new_path: Path, context: Context = 3, encoding: str = "utf-8"
    ) -> dict[str, Any]:
        """Compare two files.

        Args:
            old_path: The file before.
            new_path: The file after.
            encoding: The files' encoding, such as cp1252 or utf-16.
        """
        return _diff(_read(old_path, encoding), _read(new_path, encoding), (str(old_path), str(new_path)), context)


def _read(path: Path, encoding: str) -> str:
    with suppress(UnicodeError, LookupError), path.open(encoding=encoding, newline="") as file:
        if "\0" not in (text := file.read()):
            return text
    raise CallError("invalid_arguments", f"{path} isn't {encoding} text. Set `encoding`.")


def _lines(text: str) -> list[str]:
    """`splitlines` would also part them at a form feed and the like, which no editor counts."""
    return [line.removesuffix("\n") for line in StringIO(text.removeprefix("\ufeff"), newline=None)]


def _diff(old: str, new: str, names: tuple[str, str], context: int) -> dict[str, Any]:
    lines = list(unified_diff(_lines(old), _lines(new), *names, n=context, lineterm=""))
    marks = [line[0] for line in lines[2:]]
    result = {"diff": "\n".join(lines), "added": marks.count("+"), "removed": marks.count("-")}
    if old != new and not lines:
        result["note"] = "They differ, but only in line endings, a final line break or a byte order mark."
    return result
