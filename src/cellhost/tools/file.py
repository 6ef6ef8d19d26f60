"""`file`: the workspace, the skills and the cells."""

import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from os import stat_result
from pathlib import PurePath
from typing import Annotated, Literal

from msgspec import Meta

from cellhost.authoring.changes import Change, NewFolder, change_cells, touches_cells
from cellhost.cell import BaseCell
from cellhost.errors import CallError, Result
from cellhost.records.policies import MEGABYTE
from cellhost.tools import text
from cellhost.tools.places import Place, Places

Count = Annotated[int, Meta(ge=0)]

_PAGE_ITEMS = 100
_CLUTTER = ("__pycache__", "node_modules")


class File(BaseCell):
    """Reads and changes files. Relative paths start at the workspace. Cells are at components/<name>.py and skills
    under components/skills/. A change to a cell returns once it has loaded, with its commands or the error and line."""

    def on_load(self) -> None:
        self._changing = threading.Lock()  # The calls of one reply run together, and no edit may undo another.

    def _cmd_read(
        self, path: str, offset: Count = 0, limit: Annotated[int, Meta(ge=1)] = 2000, column: Count = 0
    ) -> Result:
        """Read a text file. If there is more, the result has `next_offset`.

        Args:
            path: The file or folder.
            offset: How many lines or results to skip.
            limit: The most lines to read.
            column: Characters to skip in the first line: the `next_column` of a very long one.
        """
        places = self._places()
        place = places.to_read(path)
        with place.root.open(place.path) as file:
            return {"path": places.shown(place)} | text.read_page(file, offset, limit, column)

    def _cmd_write(self, path: str, content: str) -> Result:
        """Create or replace a file, and any folders above it.

        Args:
            path: The file or folder.
            content: The whole text.
        """
        places = self._places()
        place = places.to_write(path)
        return {"path": places.shown(place)} | self._write({place: content})

    def _cmd_edit(self, path: str, old: str, new: str, replace_all: bool = False) -> Result:
        """Replace a piece of a file's text.

        Args:
            path: The file or folder.
            old: The exact text, which must occur once.
            new: What takes its place.
            replace_all: Whether to replace every occurrence.
        """
        places = self._places()
        place = places.to_write(path)
        limit_mb = self.current_call().host.settings.limits.arguments_mb
        count = 0

        def plan() -> list[Change]:
            nonlocal count
            with place.root.open(place.path) as file:
                content = file.read(int(limit_mb * MEGABYTE) + 1)
            if len(content) > limit_mb * MEGABYTE:
                raise CallError("too_large", f"`edit` takes files of up to {limit_mb:g} MB. Use `shell`.")
            content, count = text.replaced(content, old, new, replace_all)
            return [Change(*place, content)]

        return {"path": places.shown(place)} | self._change([place], plan) | {"replacements": count}

    def _cmd_fs(
        self,
        action: Literal["list", "exists", "mkdir", "delete", "create"],
        path: str = ".",
        pattern: str = "*",
        recursive: bool = False,
        parents: bool = True,
        files: dict[str, str] | None = None,
        detail: bool = False,
        offset: Count = 0,
    ) -> Result:
        """List, test, make or delete files and folders.

        Args:
            action: What to do.
            path: The file or folder.
            pattern: A glob for names, such as *.py.
            recursive: Whether `list` and `delete` take in what subfolders hold.
            parents: Whether `mkdir` makes the folders above.
            files: For `create`: each file's text, by its path under `path`.
            detail: Whether `list` gives sizes and times.
            offset: How many lines or results to skip.
        """
        places = self._places()
        if action == "create":
            return self._create(places, path, files or {})
        if action == "delete":
            if pattern != "*":
                raise CallError("invalid_arguments", "`delete` takes no pattern. Name each file.")
            place = places.to_change(path, follow_last=False)
            result = self._change([place], lambda: [Change(*place, None, recursive)])
        elif action == "mkdir":
            place = places.to_change(path)
            result = self._change([place], lambda: [NewFolder(*place, None, parents)])
        elif action == "exists":
            place = places.to_read(path)
            status = place.root.stat(place.path)
            result = {"exists": bool(status)} | (_described(status, detail=True) if status else {})
        else:
            place = places.to_read(path)
            result = _paged("entries", self._listing(places, place, pattern, recursive, detail), offset)
        return {"success": True, "path": places.shown(place)} | result

    def _cmd_insight(
        self,
        query: str = "",
        mode: Literal["structure", "symbol", "text"] | None = None,
        path: str = ".",
        pattern: str = "*",
        ext: str = "",
        offset: Count = 0,
    ) -> Result:
        """Outline a file or folder, or search it.

        Args:
            query: The plain text or the name to find, in any case.
            mode: `structure` outlines, `symbol` finds definitions, `text` finds lines. With a query, `text` by default.
            path: The file or folder.
            pattern: A glob for names, such as *.py.
            ext: Only files with this extension.
            offset: How many lines or results to skip.
        """
        places = self._places()
        place = places.to_read(path)
        mode = mode or ("text" if query else "structure")
        if mode == "text" and not query:
            raise CallError("invalid_arguments", "Give the text to find as `query`.")
        status = place.root.stat(place.path)
        if status and not stat.S_ISDIR(status.st_mode):
            found = _findings(places, place, mode, query)
        else:
            suffix = f".{ext.lstrip('*.').lower()}" if ext else ""
            files = (file for file in self._files(places, place, pattern) if file.path.name.lower().endswith(suffix))
            found = _in_each(places, files, mode, query)
        return {"success": True} | _paged("data" if mode == "structure" else "hits", found, offset)

    def _places(self) -> Places:
        return Places(self.current_call().host.settings)

    def _create(self, places: Places, folder: str, files: Mapping[str, str]) -> Result:
        if not files:
            raise CallError("invalid_arguments", '`create` needs `files`, as in {"notes/a.txt": "text"}.')
        prefix = "" if folder in ("", ".") else f"{folder}/"
        texts = {places.to_write(name if name.startswith("/") else prefix + name): files[name] for name in files}
        if len(texts) < len(files):
            raise CallError("invalid_arguments", "Two of `files` are the same file. Give it once.")
        details = [places.shown(place) for place in texts]
        return self._write(texts) | {"files_created": len(texts), "total_files": len(texts), "details": details}

    def _write(self, texts: Mapping[Place, str]) -> Result:
        changes = [Change(*place, content.encode()) for place, content in texts.items()]
        return self._change(texts, lambda: changes)

    def _change(self, places: Iterable[Place], plan: Callable[[], Sequence[Change]]) -> Result:
        call = self.current_call()
        if touches_cells(call.host, [place.absolute for place in places]):
            return change_cells(call, plan)
        with self._changing:
            for change in plan():
                change.carry_out()
        return {"success": True}

    def _files(self, places: Places, folder: Place, pattern: str) -> Iterator[Place]:
        cancellation = self.current_call().cancellation
        for path in map(PurePath, folder.root.walk(folder.path, skip=_is_clutter)):
            cancellation.raise_if_cancelled()
            place = Place(folder.root, path)
            if _matches(path.relative_to(folder.path), pattern) and not places.is_private(place.absolute):
                yield place

    def _listing(self, places: Places, folder: Place, pattern: str, recursive: bool, detail: bool) -> Iterator[Result]:
        if recursive:
            for file in self._files(places, folder, pattern):
                if status := file.root.stat(file.path):
                    yield {"name": str(file.path.relative_to(folder.path))} | _described(status, detail)
        else:
            for name, status in folder.root.entries(folder.path).items():
                if _matches(PurePath(name), pattern):
                    yield {"name": name} | _described(status, detail)


def _in_each(places: Places, files: Iterable[Place], mode: str, query: str) -> Iterator[Result]:
    for file in files:
        if mode == "structure" and not query:
            yield {"path": places.shown(file)}
        else:
            with suppress(CallError):  # It is binary, or has gone.
                yield from _findings(places, file, mode, query)


def _findings(places: Places, place: Place, mode: str, query: str) -> Iterator[Result]:
    with place.root.open(place.path) as file:
        if mode == "text":
            found = text.lines_with(file, query)
        else:
            outline = text.definitions(file, place.path.suffix.lower() == ".md")
            found = (item for item in outline if query.casefold() in item["name"].casefold())
        yield from ({"path": places.shown(place)} | item for item in found)


def _paged(key: str, items: Iterable[Result], offset: int) -> Result:
    page, total = [], 0
    for total, item in enumerate(items, 1):
        if offset < total <= offset + _PAGE_ITEMS:
            page.append(item)
    return {key: page, "total": total} | ({"next_offset": offset + len(page)} if offset + len(page) < total else {})


def _described(status: stat_result, detail: bool) -> Result:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
    described: Result = {"type": kinds.get(stat.S_IFMT(status.st_mode), "other")}
    if detail:
        described |= {"size": status.st_size, "modified": datetime.fromtimestamp(int(status.st_mtime), UTC)}
    return described


def _matches(path: PurePath, pattern: str) -> bool:
    pattern = pattern.removeprefix("**/") or "*"
    return fnmatchcase(path.as_posix(), pattern.replace("/**/", "/*")) or fnmatchcase(path.name, pattern)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER
