"""The prompt of `cellhost chat`, and its slash commands."""

import logging
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.patch_stdout import patch_stdout
from rich.console import Console
from rich.text import Text

from cellhost.agent import AgentLoop
from cellhost.cli.following import STOPS, Follower
from cellhost.cli.output import plain_console, table
from cellhost.cli.terminal import show_between_questions
from cellhost.cli.transcript import Transcript, line, markdown
from cellhost.errors import CellhostError, did_you_mean, shorten
from cellhost.host import Host
from cellhost.settings.places import state_path
from cellhost.system.display import printable, quoted_lines
from cellhost.system.private_files import open_private

_RECAP = 6
"""How many messages of a resumed conversation are shown."""


class Chat:
    def __init__(self, host: Host, agent: AgentLoop, follower: Follower, session_id: str | None) -> None:
        self._host = host
        self._agent = agent
        self._follower = follower
        self._session_id = session_id or _new_id()
        self._console = plain_console()
        self._commands: dict[str, tuple[Callable[[str], None], str]] = {
            "/tools": (self._tools, "List the tools, and any that didn't load."),
            "/sessions": (self._sessions, "List earlier conversations."),
            "/resume": (self._resume, "Continue one of them, by its number or its id."),
            "/new": (self._new, "Start a new conversation."),
            "/help": (self._help, "Show this."),
            "/exit": (self._exit, "Leave, as Ctrl-D does."),
        }

    def run(self) -> None:
        prompter = self._prompter()
        count = len(self._offered())
        self._say(f"{self._agent.model} with {count} tool{'s' * (count != 1)}. /help lists the commands.")
        self._recap()
        with suppress(EOFError), _showing_tasks(self._console):
            self._host.start_background()
            while True:
                try:
                    with patch_stdout(raw=True):  # A task's news goes above what is being typed.
                        text = prompter.prompt([("bold ansicyan", "> ")])
                    self._handle(text.strip())
                except KeyboardInterrupt:
                    continue
                except CellhostError as error:
                    self._say(str(error), "red")
        if any(item.session_id == self._session_id for item in self._agent.conversations.recent()):
            self._say(f"Continue with `cellhost chat --session {self._session_id}`.")

    def _prompter(self) -> PromptSession[str]:
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        host = self._host
        return PromptSession(
            history=_History(state_path(host.settings, "chat-history"), host.secrets.mask),
            key_bindings=keys,
            completer=WordCompleter(list(self._commands), sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
        )

    def _handle(self, text: str) -> None:
        if command := re.fullmatch(r"(/[a-z]+)(?:\s+(\S+))?", text):
            if command[1] not in self._commands:
                raise CellhostError(f"There is no {command[1]}.{did_you_mean(command[1], self._commands)} Try /help.")
            self._commands[command[1]][0](command[2] or "")
        elif text:
            with Transcript(self._console, self._host.cell) as transcript:
                result = self._follower.follow(self._agent, text, self._session_id, transcript.show, transcript.ask)
            if result.stop_reason in STOPS:
                self._say(STOPS[result.stop_reason], "yellow")

    def _tools(self, _: str) -> None:
        cells = self._host.cells()
        about = {name: cells[name].definition["function"]["description"] for name in self._offered() if name in cells}
        rows = [(name, shorten(text.partition("\n")[0], 100)) for name, text in about.items()]
        self._console.print(table(["Tool", "What it does"], rows))
        for error in self._host.errors():
            self._say(str(error), "red")

    def _sessions(self, _: str) -> None:
        rows = [
            (str(number), item.session_id, f"{item.updated.astimezone():%Y-%m-%d %H:%M}", item.title)
            for number, item in enumerate(self._agent.conversations.recent(), 1)
        ]
        self._console.print(table(["#", "Id", "Last used", "Began with"], rows) if rows else "There are none yet.")

    def _resume(self, choice: str) -> None:
        if not choice:
            self._sessions("")
            return self._say("Pick one with /resume and its number.")
        conversations = self._agent.conversations
        numbered = {str(number): item.session_id for number, item in enumerate(conversations.recent(), 1)}
        session_id = numbered.get(choice, choice)
        if not conversations.messages(session_id):
            raise CellhostError(f"There is no conversation {choice!r}. /sessions lists them.")
        self._session_id = session_id
        self._recap()

    def _new(self, _: str) -> None:
        self._session_id = _new_id()
        self._say("This is a new conversation.")

    def _help(self, _: str) -> None:
        self._console.print(table(["Command", ""], [(name, about) for name, (_, about) in self._commands.items()]))
        self._say("Ctrl-C stops a reply. Alt-Enter starts a new line. Ctrl-R searches the history.")

    def _exit(self, _: str) -> None:
        raise EOFError

    def _recap(self) -> None:
        messages = self._agent.conversations.messages(self._session_id)
        said = [item for item in messages if item["role"] != "tool" and isinstance(item["content"], str)]
        for message in said[-_RECAP:]:
            if message["role"] == "user":
                self._console.print(line(f"> {message['content']}", "bold"))
            elif message["content"]:
                self._console.print(markdown(message["content"]), "")

    def _offered(self) -> list[str]:
        allowed = self._agent.tools
        offered = (name for name, cell in self._host.cells().items() if not cell.unavailable)
        return [name for name in offered if allowed is None or name in allowed]

    def _say(self, text: str, style: str = "dim") -> None:
        self._console.print(Text(printable(text), style))


class _History(FileHistory):
    """What the user has typed, kept private and without the host's secrets."""

    def __init__(self, path: Path, mask: Callable[[str], str]) -> None:
        super().__init__(path)
        self._path = path
        self._mask = mask

    def store_string(self, string: str) -> None:
        with suppress(OSError):  # A read-only home keeps no history.
            open_private(self._path, "ab").close()
            super().store_string(self._mask(string))


class _TaskNews(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        text = Text(quoted_lines("task", record.getMessage()), "cyan" if record.levelno <= logging.INFO else "yellow")
        show_between_questions(lambda: self._console.print(text, soft_wrap=True))


@contextmanager
def _showing_tasks(console: Console) -> Iterator[None]:
    """The scheduler logs the start and the end of each run."""
    logger, handler = logging.getLogger("cellhost.cells.scheduler"), _TaskNews(console)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _new_id() -> str:
    return secrets.token_hex(4)
