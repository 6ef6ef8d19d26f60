"""Lists, outlines and searches."""

import re
import stat
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from os import stat_result

from cellhost import Call, CallError

from .._workspace.env_files import is_env_file
from .documents import Documents, shows_cells
from .places import Place, Places
from .text import BinaryFileError, Checkpoint, EncodingError, Result, Text, with_note
from .walking import Walk

_PAGE_ITEMS = 100
_REGEX = re.compile(r"\||\.[*+]|\\[wsdb(.]|^\^|\$$")
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_SKIP_REASONS: dict[type, str] = {BinaryFileError: "binary", EncodingError: "encoding"}
_OUTLINE_NOTE = "Only definitions that start with a word such as class, def, function or fn count. Try mode `text`."
_NOTEBOOK_NOTE = "Of a notebook, only the cells and their plain outputs count. For its JSON, set `encoding` to utf-8."


class Search:
    """One `insight` call."""

    def __init__(
        self,
        call: Call,
        places: Places,
        documents: Documents,
        checkpoint: Checkpoint,
        mode: str,
        query: str,
        encoding: str,
    ) -> None:
        self._call = call
        self._places = places
        self._documents = documents
        self._checkpoint = checkpoint
        self._mode = mode
        self._query = query
        self._encoding = encoding
        self._key = "data" if mode == "structure" else "hits"
        self._may_miss_definitions = self._met_notebook = False

    def in_file(self, place: Place, offset: int) -> Result:
        with place.root.open(place.path) as file:
            text, details = self._documents.read(self._call, place, file, self._encoding, self._checkpoint)
            result = paged(self._key, self._findings(place, text), offset) | details
        return self._explained(with_note(result, f"Matches may be missing. {text.fault}" if text.fault else ""))

    def in_folder(self, folder: Place, walk: Walk, offset: int) -> Result:
        found = (item for place in walk.files(folder) for item in self._in_one_of_many(place, walk))
        return self._explained(paged(self._key, found, offset) | walk.account())

    def _in_one_of_many(self, place: Place, walk: Walk) -> Iterator[Result]:
        if self._mode == "structure" and not self._query:
            yield {"path": self._places.shown(place)}
        elif is_env_file(place.path.name):
            walk.skip(place, "env")
        elif place.path.suffix.lower() == ".pdf":
            walk.skip(place, "document")
        else:
            try:
                with place.root.open(place.path) as file:
                    text = self._documents.read(self._call, place, file, self._encoding, self._checkpoint).text
                    yield from self._findings(place, text)
                if text.fault:
                    raise text.fault
            except CallError as error:
                self._checkpoint()
                walk.skip(place, _SKIP_REASONS.get(type(error), "unreadable"))

    def _findings(self, place: Place, text: Text) -> Iterator[Result]:
        if self._mode == "text":
            self._met_notebook |= shows_cells(place, self._encoding)
            found = text.lines_with(self._query)
        else:
            suffix, query = place.path.suffix.lower(), self._query.casefold()
            self._may_miss_definitions |= suffix not in (".py", ".md")
            found = (item for item in text.definitions(suffix == ".md") if query in item["name"].casefold())
        return ({"path": self._places.shown(place)} | item for item in found)

    def _explained(self, result: Result) -> Result:
        if self._mode == "text" and not result["total"] and _REGEX.search(self._query):
            result = with_note(result, "`query` is plain text, not a regular expression.")
        result = with_note(result, _NOTEBOOK_NOTE if self._met_notebook else "")
        return with_note(result, _OUTLINE_NOTE if self._may_miss_definitions else "")


def listing(folder: Place, walk: Walk, recursive: bool, detail: bool) -> Iterator[Result]:
    if recursive or walk.glob.spans_folders:
        for file in walk.files(folder):
            if status := file.root.stat(file.path):
                yield {"name": str(file.path.relative_to(folder.path))} | described(status, detail)
    else:
        for name, status in folder.root.entries(folder.path).items():
            if walk.admits((name,)):
                yield {"name": name} | described(status, detail)


def paged(key: str, items: Iterable[Result], offset: int) -> Result:
    page, total = [], 0
    for total, item in enumerate(items, 1):
        if offset < total <= offset + _PAGE_ITEMS:
            page.append(item)
    return {key: page, "total": total} | ({"next_offset": offset + len(page)} if offset + len(page) < total else {})


def described(status: stat_result, detail: bool) -> Result:
    facts: Result = {"type": _KINDS.get(stat.S_IFMT(status.st_mode), "other")}
    if detail:
        facts |= {"size": status.st_size, "modified": datetime.fromtimestamp(int(status.st_mtime), UTC)}
    return facts
