"""The three examples as one installed package, through the command line and `serve`."""

import asyncio
import json
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest
from mcp import Client, MCPError, StdioServerParameters

from support import ROOT, cell_source
from support.packages import Venv

EXAMPLES = ["sqlite_cells", "tool_per_command", "action_selector"]
NOTES = "def _cmd_add(self, text: str): return f'added {text}'\ndef _cmd_count(self): return 0"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    with ExitStack() as exits:
        venv = Venv(tmp_path_factory.mktemp("examples") / "venv", exits)
        files = {f"{name}.py": (ROOT / "examples" / f"{name}.py").read_text() for name in EXAMPLES}
        venv.install("examples", files, "\n".join(["[cellhost]", *(f"{name} = {name}" for name in EXAMPLES)]))
        yield venv.python


def save(home, body):
    with closing(sqlite3.connect(home.path / "cells.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS cells (name TEXT PRIMARY KEY, code TEXT)")
        database.execute("REPLACE INTO cells VALUES ('diary', ?)", [cell_source("notes", body)])


def command_line(python, home, blocked):
    save(home, NOTES)
    home.settings(f"blocked_plugins: [builtin-cells, {blocked}]")
    return [python, "-m", "cellhost", "--home", str(home.path)]


def test_the_command_line_finds_derived_tools(python, home):
    start = command_line(python, home, "action_selector")

    def run(*arguments):
        done = subprocess.run([*start, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    for target in ("notes_add", "notes.add"):
        assert json.loads(run("call", target, "text=milk")) == {"result": "added milk"}
    assert [cell["name"] for cell in json.loads(run("info", "notes", "--json"))["cells"]] == [
        "notes_add",
        "notes_count",
    ]
    assert ["notes_add", "add", "sandbox", "cells.db/diary.py"] in [line.split() for line in run("list").splitlines()]

    command_line(python, home, "tool_per_command")
    assert json.loads(run("call", "notes.add", "text=tea")) == {"result": "added tea"}


def test_serve_offers_derived_tools_within_its_limit_and_follows_the_table(python, home):
    program, *arguments = command_line(python, home, "action_selector")
    server = StdioServerParameters(command=program, args=[*arguments, "serve", "--only", "notes_count,notes_clear"])

    async def use():
        async with Client(server) as client:

            async def names():
                return [tool.name for tool in (await client.list_tools()).tools]

            assert await names() == ["notes_count"]
            assert (await client.call_tool("notes_count", {})).structured_content == {"result": 0}
            assert (await client.call_tool("notes_count", {"command": "add", "text": "a"})).is_error
            with pytest.raises(MCPError, match="no tool"):
                await client.call_tool("notes_add", {"text": "a"})
            save(home, f"{NOTES}\ndef _cmd_clear(self): ...")
            async with asyncio.timeout(30):
                while await names() != ["notes_clear", "notes_count"]:
                    await asyncio.sleep(0.05)

    asyncio.run(use())


def test_serve_offers_another_selector(python, home):
    program, *arguments = command_line(python, home, "tool_per_command")

    async def use():
        async with Client(StdioServerParameters(command=program, args=[*arguments, "serve"])) as client:
            [tool] = (await client.list_tools()).tools
            return tool, await client.call_tool("notes", {"action": "add", "text": "a"})

    tool, result = asyncio.run(use())
    assert tool.input_schema["properties"]["action"]["enum"] == ["add", "count"]
    assert result.structured_content == {"result": "added a"}
