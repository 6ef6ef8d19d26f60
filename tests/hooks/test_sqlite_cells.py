"""Cells that a plugin finds in a table get all that the folder's do."""

import sqlite3
from contextlib import closing

import pytest

from cellhost import AgentLoop, hookimpl
from cellhost.testing.model import ScriptedModel, tool_call
from support import cell_source, own_tools, wait_until
from support.built_ins import only_built_ins

_built_ins = only_built_ins()


@pytest.fixture
def table(home):
    """Gives a function that sets a row from a class's body, or with None deletes it."""
    with closing(sqlite3.connect(home.path / "cells.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE cells (name TEXT PRIMARY KEY, code TEXT)")

        def put(name, body):
            if body is None:
                database.execute("DELETE FROM cells WHERE name = ?", [name])
            else:
                database.execute("REPLACE INTO cells VALUES (?, ?)", [name, cell_source(name, body)])

        put.execute = database.execute
        yield put


def test_a_row_runs_confined_and_takes_grants_by_its_name(home, table, example, tmp_path):
    (letter := tmp_path / "letter.txt").write_text("Dear")
    table("reader", "def _cmd_read(self, path: str): return open(path).read()")
    host = home.host(plugins=[example("sqlite_cells")])

    assert (host.errors(), host.cell("reader").confined) == ([], True)
    assert host.call("reader", {"path": str(home.path / "cells.db")})["error_type"] == "denied"
    assert "grant reader --read" in host.call("reader", {"path": str(letter)})["error"]
    assert host.call("reader", {"path": str(letter)}, approve=lambda approval: "always") == {"result": "Dear"}
    assert host.call("reader", {"path": str(letter)}) == {"result": "Dear"}


def test_only_a_changed_row_reloads_and_a_broken_one_keeps_serving(home, table, example):
    counter = "calls = 0\ndef _cmd_go(self):\n    self.calls += 1\n    return self.calls"
    table("counter", counter)
    table("greeter", "def _cmd_go(self): return 'one'")
    host = home.host(plugins=[example("sqlite_cells")])
    host.call("counter")

    table("greeter", "def _cmd_go(self): return 'two'")
    host.reload([])
    assert [host.call("greeter"), host.call("counter")] == [{"result": "two"}, {"result": 2}]

    table("greeter", "def _cmd_go(self) return 'three'")
    host.reload([])
    assert host.call("greeter")["result"] == "two"
    assert str(host.errors()[0]).startswith("cells.db/greeter.py, line 6: SyntaxError")

    table("greeter", None)
    host.reload([])
    assert (own_tools(host), host.errors()) == (["counter"], [])


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_watching_host_follows_the_table(home, table, example, journal, monkeypatch):
    monkeypatch.setattr("cellhost.registry.watcher._POLL_SECONDS", 0.05)
    table.execute(f"PRAGMA journal_mode = {journal}")
    host = home.host(plugins=[example("sqlite_cells")], watch=True)

    for word in ("one", "two", "six"):
        table("greeter", f"def _cmd_go(self): return {word!r}")
        wait_until(lambda word=word: host.call("greeter") == {"result": word})


def test_a_row_takes_no_name_that_is_reserved_or_a_files(home, table, example):
    home.cell("greeter", "def _cmd_go(self): return 'file'")
    for name in ("greeter", "shell", "no.dots"):
        table(name, "def _cmd_go(self): return 'row'")
    host = home.host(plugins=[example("sqlite_cells")])

    assert (own_tools(host), host.call("greeter")) == (["greeter"], {"result": "file"})
    assert sorted(error.source for error in host.errors()) == [
        "cells.db/greeter.py",
        "cells.db/no.dots.py",
        "cells.db/shell.py",
    ]


def test_a_loop_sees_a_row_that_comes_during_its_run(home, table, example):
    class Adds:
        @hookimpl
        def cellhost_model_replied(self):
            with closing(sqlite3.connect(home.path / "cells.db", isolation_level=None)) as database:
                database.execute(
                    "REPLACE INTO cells VALUES ('late', ?)", [cell_source("late", "def _cmd_go(self): ...")]
                )
            host.reload([])

    table("greeter", "def _cmd_go(self): return 'hello'")
    host = home.host(plugins=[example("sqlite_cells"), Adds()])
    with ScriptedModel(tool_call("greeter"), "Done.") as model:
        AgentLoop(host, client=model.client(), api="chat").run("Greet.")

    assert model.results == [{"result": "hello"}]
    assert [request["tools"][-1]["function"]["name"] for request in model.requests] == ["greeter", "late"]
