"""The real command, at a real terminal."""

import os
import pty
import subprocess
import sys


def run_at_terminal(arguments, typed, cwd):
    """Type `typed` ahead, and give the exit status and all that was shown."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "cellhost", *map(str, arguments)]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=cwd) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # Linux's way to say that the other end has closed.
            pass
        finally:
            os.close(ours)
    return process.returncode, shown.decode()
