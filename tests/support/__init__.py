"""What the tests share."""

import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent, indent

ROOT = Path(__file__).parents[2]


def wait_until(condition, seconds=20):
    """Give the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.005)
    return value


def cell_source(name, body, header=""):
    """The source of a cell with this name, whose class has this body."""
    return (
        f"{dedent(header).strip()}\nfrom cellhost import BaseCell\n\n"
        f"class {name.title().replace('_', '')}(BaseCell):\n    cell_name = {name!r}\n"
        f"{indent(dedent(body).strip(), '    ')}\n"
    )


class Home:
    """A home under construction. The hosts that it opens are closed after the test."""

    def __init__(self, path, exits):
        self.path = path
        self._exits = exits
        path.mkdir(parents=True, exist_ok=True)

    def write(self, relative, text):
        file = self.path / relative
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return file

    def cell(self, name, body, header=""):
        return self.write(f"components/{name}.py", cell_source(name, body, header))

    def settings(self, text):
        return self.write("settings.yaml", text)

    def host(self, *, watch=False, **options):
        from cellhost import Host

        return self._exits.enter_context(Host(self.path, watch=watch, **options))

    def cli(self, *arguments, **options):
        """Run the real command in this home, and give the finished process."""
        command = [sys.executable, "-m", "cellhost", "--home", str(self.path), *map(str, arguments)]
        options = {"capture_output": True, "text": True, "timeout": 90} | options
        return subprocess.run(command, **({} if "input" in options else {"stdin": subprocess.DEVNULL}) | options)


def own_tools(host):
    """The names of the tools that aren't built in."""
    return [name for name, cell in host.cells().items() if cell.source.kind != "builtin"]
