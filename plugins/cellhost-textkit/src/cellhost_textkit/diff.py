from difflib import unified_diff
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from cellhost import BaseCell

Context = Annotated[int, Meta(ge=0, description="Unchanged lines to show around each change.")]


class Diff(BaseCell):
    """Compares two texts or two files, line by line."""

    concurrency = 2

    def _cmd_texts(self, old: str, new: str, context: Context = 3) -> dict[str, Any]:
        """Compare two texts.

        Args:
            old: The text before.
            new: The text after.
        """
        return _diff(old, new, ("old", "new"), context)

    def _cmd_files(self, old_path: Path, new_path: Path, context: Context = 3) -> dict[str, Any]:
        """Compare two files.

        Args:
            old_path: The file before.
            new_path: The file after.
        """
        old, new = old_path.read_text("utf-8-sig"), new_path.read_text("utf-8-sig")
        return _diff(old, new, (str(old_path), str(new_path)), context)


def _diff(old: str, new: str, names: tuple[str, str], context: int) -> dict[str, Any]:
    lines = list(unified_diff(old.splitlines(), new.splitlines(), *names, n=context, lineterm=""))
    marks = [line[0] for line in lines[2:]]
    return {"diff": "\n".join(lines), "added": marks.count("+"), "removed": marks.count("-")}
