import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from cellhost import BaseCell, CallError

_SHOWN_CHARACTERS = 300
_LONGEST_LINE = 1 << 24
_NAMED_PATHS = 10
_PRIVATE = re.compile(r"\.(git|hg|svn|envrc|env[._-].+)|.*\.env", re.IGNORECASE)


class RegexSearch(BaseCell):
    """Finds the lines that match a regular expression. `not_searched` lists what it passed over, by reason."""

    cell_name = "regex_search"
    concurrency = 2

    def _cmd_search(
        self,
        pattern: str,
        path: Path = Path(),
        glob: str = "*",
        ignore_case: bool = False,
        limit: Annotated[int, Meta(ge=1, le=1000)] = 100,
        encoding: str = "utf-8-sig",
    ) -> dict[str, Any]:
        """Search a file, or every file under a folder.

        Args:
            pattern: A Python regular expression, which is matched against one line at a time.
            path: The file or folder.
            glob: Which of a folder's files to read, such as *.py.
            ignore_case: Match capitals and small letters alike.
            limit: The most lines to give.
            encoding: The files' encoding, such as cp1252 or utf-16.
        """
        try:
            expression = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
            "".encode(encoding)
        except re.error as error:
            raise CallError("invalid_arguments", f"`pattern` isn't a regular expression: {error}.") from None
        except LookupError:
            raise CallError("invalid_arguments", f"There is no `encoding` {encoding!r}.") from None
        search = _Search(expression, encoding)
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # A failure here is the call's, and may earn a grant.
        files = search.files_in(path, glob) if path.is_dir() else [path]
        found = list(islice((match for file in files for match in search.matches_in(file)), limit + 1))
        result: dict[str, Any] = {"matches": found[:limit], "truncated": len(found) > limit}
        if not files:
            result["note"] = f"No file under {path} was searched. `glob` is {glob!r}."
        if search.passed_over:
            result["not_searched"] = {reason: _some(paths) for reason, paths in search.passed_over.items()}
        return result


class _Search:
    def __init__(self, expression: re.Pattern[str], encoding: str) -> None:
        self._expression = expression
        self._encoding = encoding
        self.passed_over: dict[str, list[str]] = {}

    def files_in(self, top: Path, glob: str) -> list[Path]:
        try:
            wanted = set(top.rglob(glob))
        except (ValueError, NotImplementedError):
            raise CallError("invalid_arguments", "`glob` must be a relative pattern, such as *.py.") from None
        files = []
        for folder, folders, names in os.walk(top, onerror=lambda error: self._pass("unreadable", error.filename)):
            folders[:] = [name for name in sorted(folders) if self._may_enter(Path(folder, name))]
            files += [file for name in names if (file := Path(folder, name)) in wanted and self._may_enter(file)]
        return sorted(files)

    def matches_in(self, file: Path) -> Iterator[dict[str, Any]]:
        """Lines that can be read are searched even if others can't, since most patterns are plain ASCII."""
        undecodable = f"not all {self._encoding.removesuffix('-sig')} text; set `encoding`"
        try:
            with file.open(encoding=self._encoding, errors="surrogateescape") as lines:
                for number, line in enumerate(iter(partial(lines.readline, _LONGEST_LINE), ""), 1):
                    if "\0" in line:
                        return self._pass("binary, or in another `encoding`", file)
                    if len(line) == _LONGEST_LINE:
                        return self._pass(f"from a line of over {_LONGEST_LINE >> 20} MB on", file)
                    if not line.isascii() and re.search("[\udc80-\udcff]", line):
                        self._pass(undecodable, file)
                    if match := self._expression.search(text := line.rstrip("\n")):
                        yield {"path": str(file), "line": number, **_excerpt(text, match.start())}
        except UnicodeError:
            self._pass(undecodable, file)
        except OSError:
            self._pass("unreadable", file)

    def _may_enter(self, path: Path) -> bool:
        if _PRIVATE.fullmatch(path.name) or path.is_symlink():
            self._pass("history, keys or a link; give it as `path`", path)
        elif path.is_dir() or path.is_file():
            return True
        else:
            self._pass("not a regular file", path)
        return False

    def _pass(self, reason: str, path: Path | str) -> None:
        paths = self.passed_over.setdefault(reason, [])
        if paths[-1:] != [name := str(Path(path))]:
            paths.append(name)


def _excerpt(line: str, position: int) -> dict[str, Any]:
    if len(line) <= _SHOWN_CHARACTERS:
        return {"text": line}
    start = max(0, position - _SHOWN_CHARACTERS // 2)
    return {"text": line[start : start + _SHOWN_CHARACTERS], "cut_from_characters": len(line)}


def _some(paths: list[str]) -> list[str]:
    return paths[:_NAMED_PATHS] + [f"and {len(paths) - _NAMED_PATHS} more"] * (len(paths) > _NAMED_PATHS)
