"""The real command, at a real terminal."""

import os
import pty
import re
import subprocess
import sys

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
