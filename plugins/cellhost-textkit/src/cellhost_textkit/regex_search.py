import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from cellhost import BaseCell, CallError

_SHOWN_CHARACTERS = 300


class RegexSearch(BaseCell):
    """Finds the lines that match a regular expression."""

    cell_name = "regex_search"
    concurrency = 2

    def _cmd_search(
        self,
        pattern: str,
        path: Path = Path(),
        glob: str = "*",
        ignore_case: bool = False,
        limit: Annotated[int, Meta(ge=1, le=1000)] = 100,
    ) -> dict[str, Any]:
        """Search a file, or every file under a folder.

        Args:
            pattern: A Python regular expression.
            path: The file or folder.
            glob: Which of a folder's files to read, such as *.py.
            ignore_case: Match capitals and small letters alike.
            limit: The most lines to give.
        """
        try:
            expression = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
        except re.error as error:
            raise CallError("invalid_arguments", f"`pattern` isn't a regular expression: {error}.") from None
        found = list(islice((match for file in _files(path, glob) for match in _matches(file, expression)), limit + 1))
        return {"matches": found[:limit], "truncated": len(found) > limit}


def _files(path: Path, glob: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    visible = (file for file in path.rglob(glob) if not any(part[0] == "." for part in file.relative_to(path).parts))
    return sorted(file for file in visible if file.is_file() and not file.is_symlink())


def _matches(file: Path, expression: re.Pattern[str]) -> Iterator[dict[str, Any]]:
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if "\0" in line:
                return
            if match := expression.search(text := line.rstrip("\n")):
                start = max(0, match.start() - _SHOWN_CHARACTERS // 2) if len(text) > _SHOWN_CHARACTERS else 0
                yield {"path": str(file), "line": number, "text": text[start : start + _SHOWN_CHARACTERS]}
