"""The commands of `file`."""

import stat
import time
from typing import Annotated, Literal

from msgspec import Meta

from cellhost import BaseCell, Call, CallError
from cellhost.authoring import NewFolder

from .._file_guards import ask_before_env_file
from .documents import Documents, image_in
from .places import Places
from .searching import Search, described, listing, paged
from .text import Checkpoint, Result, codec_of, with_note
from .walking import Walk
from .writing import Writer

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class File(BaseCell):
    """Reads and changes files. Relative paths start at the workspace. Cells are at components/<name>.py and skills
    under components/skills/. A change to a cell returns once it has loaded, with its commands or the error and line."""

    def on_load(self) -> None:
        self._documents = Documents()

    def on_unload(self) -> None:
        self._documents.close()

    def _cmd_read(
        self,
        path: str,
        offset: Count = 0,
        limit: Positive = 2000,
        column: Count = 0,
        encoding: str = "",
        page: Positive = 1,
    ) -> Result:
        """Read text, an image, a PDF or a notebook. If there is more, the result has `next_offset`.

        Args:
            path: The file or folder.
            offset: How many lines or results to skip.
            limit: The most lines to read.
            column: Characters to skip in the first line: the `next_column` of a very long one.
            encoding: The file's, if not UTF-8.
            page: The PDF page to start at.
        """
        places = Places(call := self.current_call(), self.workspace)
        place = places.to_read(path)
        ask_before_env_file(call, path, place.absolute, "read")
        result = {"path": places.shown(place)}
        with place.root.open(place.path) as file:
            if not encoding and (image := image_in(call, file)):
                return result | {"image": image}
            text, details = self._documents.read(call, place, file, encoding, _checkpoint(call), page)
            shown = text.page(offset, limit, column)
        return with_note(result | shown | details, shown.get("note", "") if "note" in details else "")

    def _cmd_write(self, path: str, content: str, encoding: str = "") -> Result:
        """Create or replace a file, and any folders above it. It keeps its kind of line ends.

        Args:
            path: The file or folder.
            content: The whole text.
            encoding: The file's, if not UTF-8.
        """
        places = Places(call := self.current_call(), self.workspace)
        place = places.to_write(path)
        ask_before_env_file(call, path, place.absolute, "replace")
        return {"path": places.shown(place)} | Writer(call, places).write({place: content}, encoding)

    def _cmd_edit(self, path: str, old: str, new: str, replace_all: bool = False, encoding: str = "") -> Result:
        """Replace a piece of a file's text.

        Args:
            path: The file or folder.
            old: The exact text, which must occur once.
            new: What takes its place.
            replace_all: Whether to replace every occurrence.
            encoding: The file's, if not UTF-8.
        """
        places = Places(call := self.current_call(), self.workspace)
        place = places.to_write(path)
        ask_before_env_file(call, path, place.absolute, "edit")  # Whether `old` is found tells what the file holds.
        return {"path": places.shown(place)} | Writer(call, places).edit(place, old, new, replace_all, encoding)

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
            pattern: A glob, such as *.py.
            recursive: Whether `list` and `delete` take in what subfolders hold.
            parents: Whether `mkdir` makes the folders above.
            files: For `create`: each file's text, by its path under `path`.
            detail: Whether `list` gives sizes and times.
            offset: How many lines or results to skip.
        """
        places = Places(call := self.current_call(), self.workspace)
        if pattern not in ("", "*") and action != "list":
            raise CallError("invalid_arguments", f"`{action}` takes no pattern. Name each file, or use `list`.")
        if files and action != "create":
            raise CallError("invalid_arguments", f"`{action}` takes no `files`. To write them, use `create`.")
        if action == "create":
            return _create(call, places, path, files or {})
        if action == "delete":
            place = places.to_change(path, follow_last=False)
            result = Writer(call, places).remove(place, recursive)
        elif action == "mkdir":
            place = places.to_change(path)
            result = Writer(call, places).make_folder(NewFolder(*place, None, parents))
        elif action == "exists":
            place = places.to_read(path)
            status = place.root.stat(place.path)
            result = {"exists": bool(status)} | (described(status, detail=True) if status else {})
        else:
            place, walk = places.to_read(path), Walk(places, _checkpoint(call), pattern)
            result = paged("entries", listing(place, walk, recursive, detail), offset) | walk.account()
        return {"success": True, "path": places.shown(place)} | result

    def _cmd_insight(
        self,
        query: str = "",
        mode: Literal["structure", "symbol", "text"] | None = None,
        path: str = ".",
        pattern: str = "*",
        ext: str = "",
        offset: Count = 0,
        encoding: str = "",
    ) -> Result:
        """Outline a file or folder, or search it.

        Args:
            query: The plain text or the name to find, in any case.
            mode: `structure` outlines, `symbol` finds definitions, `text` finds lines. With a query, `text` by default.
            path: The file or folder.
            pattern: A glob, such as *.py.
            ext: Only files with this extension.
            offset: How many lines or results to skip.
            encoding: The file's, if not UTF-8.
        """
        places = Places(call := self.current_call(), self.workspace)
        place = places.to_read(path)
        mode = mode or ("text" if query else "structure")
        if mode == "text" and not query:
            raise CallError("invalid_arguments", "Give the text to find as `query`.")
        codec_of(encoding)  # In a folder, a wrong name would pass for a fault of each file.
        ask_before_env_file(call, path, place.absolute, "search")
        checkpoint = _checkpoint(call)
        search = Search(call, places, self._documents, checkpoint, mode, query, encoding)
        if (status := place.root.stat(place.path)) and not stat.S_ISDIR(status.st_mode):
            return {"success": True} | search.in_file(place, offset)
        return {"success": True} | search.in_folder(place, Walk(places, checkpoint, pattern, ext), offset)


def _create(call: Call, places: Places, folder: str, files: dict[str, str]) -> Result:
    if not files:
        raise CallError("invalid_arguments", '`create` needs `files`, as in {"notes/a.txt": "text"}.')
    prefix = "" if folder in ("", ".") else f"{folder}/"
    paths = {name: name if name.startswith("/") else prefix + name for name in files}
    targets = {places.to_write(paths[name], beside=files): name for name in files}
    if len(targets) < len(files):
        raise CallError("invalid_arguments", "Two of `files` are the same file. Give it once.")
    replaced = [place for place in targets if place.root.stat(place.path)]
    for place in replaced:
        ask_before_env_file(call, targets[place], place.absolute, "replace")
    result = Writer(call, places).write({place: files[name] for place, name in targets.items()}, "")
    result |= {"files_created": len(files), "total_files": len(files), "details": list(map(places.shown, targets))}
    return result | ({"replaced": list(map(places.shown, replaced))} if replaced else {})


def _checkpoint(call: Call) -> Checkpoint:
    """Nothing else stops a command that runs in the host."""
    sandbox = call.host.settings.sandbox
    seconds = (grant.timeout if (grant := sandbox.grants.get("file")) else None) or sandbox.timeout
    deadline = time.monotonic() + seconds

    def check() -> None:
        call.cancellation.raise_if_cancelled()
        if time.monotonic() > deadline:
            raise CallError(
                "timeout", f"Still reading after {seconds:g} s. Narrow `path` or `pattern`, or use `shell`."
            )

    return check
