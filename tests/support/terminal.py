"""The real command, at a real terminal."""

import os
import pty
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

from support import wait_until

_QUESTION = re.compile(rb"\[N\]o(?:\x1b\[0m)?: \Z")


def run_at_terminal(arguments, answers, cwd, typed_ahead=""):
    """Type a line of `answers` at each question, and give the exit status and all that was shown."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "cellhost", *map(str, arguments)]
    lines = iter(answers.splitlines(keepends=True))
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=cwd) as process:
        os.close(theirs)
        os.write(ours, typed_ahead.encode())
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
                if _QUESTION.search(shown):
                    os.write(ours, next(lines, "\n").encode())
        except OSError:  # Linux's way to say that the other end has closed.
            pass
        finally:
            os.close(ours)
    return process.returncode, shown.decode()


class Terminal:
    def __init__(self, descriptor):
        self.descriptor, self.output, self.seen = descriptor, b"", 0
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(OSError):
            while data := os.read(self.descriptor, 65536):
                self.output += data

    def expect(self, text):
        self.seen = wait_until(lambda: self.output.find(text.encode(), self.seen) + 1, 60)

    def enter(self, text):
        self.expect("\x1b[?2004h")  # The prompt turns on bracketed paste when it starts to read.
        self.type(text + "\r")

    def type(self, keys):
        os.write(self.descriptor, keys.encode())


@contextmanager
def chat(home, model, *options):
    ours, theirs = pty.openpty()
    start = "import os; os.login_tty(os.dup(0)); from cellhost.cli import main; main()"
    environment = os.environ | model.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "COLUMNS": "100"}
    command = [sys.executable, "-c", start, *(options or ["--home", home.path]), "chat"]
    with subprocess.Popen(command, stdin=theirs, env=environment) as process:
        os.close(theirs)
        try:
            yield (terminal := Terminal(ours))
            terminal.enter("/exit")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
