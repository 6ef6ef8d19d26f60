"""Shows a run at a terminal: Markdown as it streams, and calls as they run."""

from collections.abc import Callable
from typing import Self

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from cellhost.agent import (
    CallFinished,
    CallProgress,
    CallStarted,
    Event,
    HistorySummarized,
    Notice,
    ReasoningDelta,
    TextDelta,
    ToolsChanged,
)
from cellhost.cli.terminal import ask_at_terminal
from cellhost.errors import is_failure, shorten
from cellhost.records.approvals import Answer, Approval
from cellhost.records.sources import CellInfo
from cellhost.records.values import to_json
from cellhost.system.display import printable

_THOUGHT_CHARS = 70
# With HTML on, text such as <name> would vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def markdown(text: str) -> Markdown:
    document = Markdown("", code_theme="ansi_dark", hyperlinks=False)  # A link shows where it leads.
    document.parsed = _PARSER.parse(printable(text))
    _prepare(document.parsed)
    return document


def _prepare(tokens: list[Token]) -> None:
    for token in tokens:
        if token.type == "softbreak":  # Models mean their line breaks.
            token.type = "hardbreak"
        token.content = printable(token.content)  # The parser has decoded entities, and percent-escapes in links.
        _prepare(token.children or [])


def line(text: str, style: str = "dim") -> Text:
    return Text(printable(" ".join(text[:1000].split())), style, no_wrap=True, overflow="ellipsis")


class Transcript:
    """What is finished is printed once. Only the last block of text and the running calls are redrawn."""

    def __init__(self, console: Console, cell: Callable[[str], CellInfo | None], show_text: bool = True) -> None:
        self._console = console
        self._cell = cell
        self._show_text = show_text
        self._unfinished = ""
        self._thought = ""
        """The end of the reasoning that is under way."""
        self._running: dict[str, tuple[str, str]] = {}
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None

    def __enter__(self) -> Self:
        self._live = Live(self, console=self._console, transient=True, refresh_per_second=12, redirect_stdout=False)
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._print_text(everything=True)
        if self._live:
            self._live.stop()

    def show(self, event: Event) -> None:
        if not isinstance(event, ReasoningDelta):
            self._thought = ""
        match event:
            case TextDelta() if self._show_text:
                self._unfinished += event.text.replace("\r", "")
                if "\n" in event.text:
                    self._print_text(everything=False)
            case CallStarted():
                self._print_text(everything=True)
                self._running[event.id] = (self._describe(event), "")
            case CallProgress() if event.id in self._running:
                count = f"{event.done:g}/{event.total:g} " if event.done is not None and event.total else ""
                self._running[event.id] = (self._running[event.id][0], count + event.message)
            case CallFinished():
                self._running.pop(event.id, None)
                failed = is_failure(event.result)
                outcome = str(event.result.get("error") or to_json(event.result)[:1000].decode(errors="ignore"))
                call = line(f"{'✗' if failed else '✓'} {self._describe(event)}", "red" if failed else "green")
                self._console.print(Group(call, Text("  ", no_wrap=True, overflow="ellipsis") + line(outcome)))
            case ReasoningDelta():
                self._thought = (self._thought + event.text)[-_THOUGHT_CHARS:]
            case Notice():
                self._print_text(everything=True)
                self._console.print(Text(printable(event.text), "yellow"), soft_wrap=True)
            case HistorySummarized():
                self._console.print(line(f"The {event.messages} oldest messages were summarised to save room.", "cyan"))
            case ToolsChanged():
                for verb, names in (("New", event.added), ("Updated", event.updated), ("Removed", event.removed)):
                    if names:
                        self._console.print(line(f"{verb} tool: {', '.join(names)}", "cyan"))

    def ask(self, approval: Approval) -> Answer | None:
        self.__exit__()
        try:
            return ask_at_terminal(approval)
        except KeyboardInterrupt:
            self._console.line()
            raise
        finally:
            self.__enter__()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self._unfinished:
            lines = console.render_lines(markdown(self._unfinished), options.update(height=None), pad=False)
            yield SegmentLines(lines[-max(console.height - 2, 1) :], new_lines=True)
        for call, progress in list(self._running.values()) or [(self._thought, "")]:
            self._spinner.text = line(f"{shorten(call, 60)} | {progress}" if progress else call)
            frame = self._spinner.render(console.get_time())
            yield from console.render(frame, options.update(no_wrap=True, overflow="ellipsis"))

    def _print_text(self, everything: bool) -> None:
        lines = self._unfinished.split("\n")
        end = len(lines)
        if not everything:  # A block is finished once a whole line of the next has come.
            tokens = _PARSER.parse("\n".join(lines[:-1]))
            end = max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0)
        finished, self._unfinished = "\n".join(lines[:end]), "\n".join(lines[end:])
        if finished.strip():
            rendered = self._console.render_lines(markdown(finished), pad=False)
            while rendered and not any(segment.text.strip() for segment in rendered[0]):
                del rendered[0]
            self._console.print(SegmentLines([*rendered, []], new_lines=True))

    def _describe(self, call: CallStarted | CallFinished) -> str:
        arguments, selector = dict(call.arguments), cell.selector if (cell := self._cell(call.tool)) else None
        name = f"{call.tool}.{arguments.pop(selector)}" if selector and arguments.get(selector) else call.tool
        return " ".join([name, *(f"{key}={shorten(to_json(value).decode(), 60)}" for key, value in arguments.items())])
