"""The model cell. Its leading underscore keeps it from loading: copy it to components/text_stats.py to try it.

    cellhost call text_stats.count text="one two two"

A cell runs in a sandbox. It can read and write the workspace, which is its working directory, and `self.data_dir`.
It has no network and none of the host's environment, unless the user grants them.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from cellhost import BaseCell, CallError


class TextStats(BaseCell):
    """Counts the words in a text or in files."""  # The model picks its tools by this.

    cell_name = "text_stats"

    # Each `_cmd_` method is a command. Its signature and `Args:` are its schema, which every call is checked against.
    def _cmd_count(self, text: str, unit: Literal["words", "lines"] = "words") -> dict[str, int]:
        """Count the words or lines of a text.

        Args:
            text: The text to measure.
            unit: What to count.
        """
        return {unit: len(_words(text) if unit == "words" else text.splitlines())}

    def _cmd_common(self, files: list[Path], top: int = 10) -> dict[str, Any]:
        """Find the most common words in some files.

        Args:
            files: Text files in the workspace.
            top: How many words to give.
        """
        if top < 1:
            # Say what to do about it. Any other exception becomes a failed result too, with its traceback.
            raise CallError("invalid_arguments", "`top` must be 1 or more.")
        counts: Counter[str] = Counter()
        for done, file in enumerate(files):
            self.report_progress(f"Reading {file}", done, len(files))
            counts.update(_words(file.read_text("utf-8-sig")))
        for word in self.config.get("ignore", ()):  # `cells.text_stats.ignore` in settings.yaml
            del counts[word]
        return {"words": dict(counts.most_common(top))}


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)*", text.lower())
