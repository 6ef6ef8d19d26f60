"""One stream of a command: what the caller is shown of it, and the file that holds the whole."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cellhost import CellhostError
from cellhost.toolkit.redaction import Redactor
from cellhost.toolkit.saved_files import SavedFiles

from .screen import Excerpt, Screen
from .streams import Chunk

_HELD_CHARACTERS = 4096
_UNSAVED_CHARACTERS = 1 << 20


class Output:
    """`name` is the result's key for it, and `mask` hides the host's own secrets.

    Its file is made only once the excerpt lacks something.
    """

    def __init__(self, name: str, file_name: str, saved: SavedFiles, mask: Callable[[str], str]) -> None:
        self.name = name
        self.file: Path | None = None
        self._file_name = file_name
        self._saved = saved
        self._mask = mask
        self._screen = Screen()
        self._secrets: Redactor | None = None
        self._held = self._unsaved = self._fault = ""
        self._was_masked = self._is_undecodable = self._is_past_limit = False

    def hide(self, secrets: Iterable[str]) -> None:
        self._secrets = Redactor(*listed) if (listed := list(secrets)) else None

    def add(self, chunk: Chunk, *, is_last: bool = False) -> str:
        """Gives the text that is new and fit to show."""
        if chunk.skipped:
            self._is_past_limit = True
            self._screen.skip(chunk.skipped + len(self._held))
            self._held = ""
        text = self._masked(chunk.text, is_last)
        self._is_undecodable |= "\ufffd" in text
        self._screen.add(text)
        if text and not (self._is_past_limit or self._fault):
            self._save(text)
        return text

    def excerpt(self) -> Excerpt:
        return self._screen.excerpt()

    def notes(self) -> Iterator[str]:
        if self._screen.was_redrawn:
            yield f"`{self.name}` has only the last frame of what was redrawn."
        if self._fault:
            yield f"The whole `{self.name}` couldn't be saved: {self._fault}"
        elif self._is_past_limit:
            yield f"`{self.name}_file` stops at limits.result_mb. For more, redirect to a file."
        if self._is_undecodable:
            yield f"\ufffd in `{self.name}` may stand for bytes that aren't UTF-8. Try `iconv` or `od`."
        if self._was_masked:
            yield f"{Redactor.HIDDEN} in `{self.name}` stands for a secret."

    def _masked(self, text: str, is_last: bool) -> str:
        """An unfinished line waits, since it may end in half of a secret."""
        masked = self._mask(text := self._held + text)
        masked = masked if self._secrets is None else self._secrets.mask(masked)
        self._was_masked |= masked != text
        is_whole = is_last or self._secrets is None
        end = len(masked) if is_whole else max(masked.rfind("\n") + 1, len(masked) - _HELD_CHARACTERS)
        self._held = masked[end:]
        return masked[:end]

    def _save(self, text: str) -> None:
        self._unsaved += text
        try:
            if self.file:
                with open(self.file, "ab") as file:
                    file.write(self._unsaved.encode())
            elif self._screen.was_redrawn or self.excerpt().skipped or len(self._unsaved) > _UNSAVED_CHARACTERS:
                self.file = self._saved.save(self._file_name, self._unsaved.encode())
            else:
                return
        except (OSError, CellhostError) as error:
            self.file, self._fault = None, str(error)
        self._unsaved = ""
