import asyncio
import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from cellhost import is_failure
from support import Home

STORE = """
def _cmd_get(self, key: str): return {"ran": "get", "key": key}
def _cmd_set(self, key: str, value: str, ttl: int = 0): return {"ran": "set"}
def _cmd_delete(self, key: str): return {"ran": "delete"}
def _cmd_count(self, prefix: str = "", limit: int = 20, **kwargs): return {"ran": "count", "limit": limit}
"""
TYPED = """
def _cmd_run(self, n: int = 0, wipe: bool = True, ids: list[int] = [], note: str | None = "x", size: float = 0,
             tone: Literal["warm", "cold"] = "warm"):
    return {"n": n, "wipe": wipe, "ids": ids, "note": note, "size": size}
"""
VALUES = """
def _cmd_give(self, code: str): return eval(code)
def _cmd_fail(self): return self.inner()
def inner(self): raise ValueError("no such thing")
def _cmd_context(self, **kwargs): return kwargs
def _cmd_named(self, session_id="nobody"): return session_id
"""
VALUES_HEADER = """
import collections, datetime, decimal, pathlib, math, sqlite3
from cellhost import CallError
def refuse(): raise CallError("denied", "No.", retry_after=5, success=True)
def rows(query):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute(query).fetchall()
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with ExitStack() as exits:
        home = Home(tmp_path_factory.mktemp("home"), exits)
        home.cell("store", STORE)
        home.cell("typed", TYPED, "from typing import Literal")
        home.cell("values", VALUES, VALUES_HEADER)
        home.cell("runner", "def _cmd_run(self, command: str): return command")
        yield home.host()


@pytest.mark.parametrize("arguments", ["", " ", None, "null", "{}", '"{}"', {}, b"{}"])
def test_no_arguments_in_any_spelling(host, arguments):
    assert host.call("typed", arguments)["n"] == 0


@pytest.mark.parametrize("arguments", [{"n": 3}, '{"n": 3}', json.dumps('{"n": 3}'), {"n": 3, "command": "run"}])
def test_an_object_in_any_spelling(host, arguments):
    assert host.call("typed", arguments)["n"] == 3


@pytest.mark.parametrize("arguments", ['{"note": "ab', "[1]", "7", '"text"', "{'n': 1}", '{"size": NaN}', b"\xff"])
def test_what_is_not_an_object_is_not_guessed_at(host, arguments):
    assert host.call("typed", arguments)["error_type"] == "invalid_arguments"


@pytest.mark.parametrize(
    ("name", "sent", "received"),
    [
        ("ids", "[1, 2]", [1, 2]),
        ("ids", ["1", 2.0], [1, 2]),
        ("note", "[1, 2]", "[1, 2]"),
        ("note", "null", "null"),
        ("note", None, None),
        ("note", Path("a"), "a"),
        ("n", None, 0),
        ("n", "7", 7),
        ("n", 7.0, 7),
        ("size", "1.5", 1.5),
        ("wipe", "false", False),
        ("wipe", "False", False),
    ],
)
def test_values_with_one_reading_are_mended(host, name, sent, received):
    assert repr(host.call("typed", {name: sent})[name]) == repr(received)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"n": "many"}, '`n`: expected integer, got "many".'),
        ({"n": 1.5}, "`n`: expected integer, got 1.5."),
        ({"n": True}, "`n`: expected integer, got true."),
        ({"wipe": 0}, "`wipe`: expected boolean"),
        ({"wipe": "no"}, "`wipe`: expected boolean"),
        ({"size": float("nan")}, "`size`: expected number"),
        ({"ids": [1, "x"]}, "`ids[1]`: expected integer"),
        ({"note": 5}, "`note`: expected string or null, got 5."),
        ({"tone": "worm"}, """expected one of "cold", "warm", got "worm". Did you mean 'warm'?"""),
        ({"wype": True}, "`wype` is not a parameter. Did you mean 'wipe'?"),
    ],
)
def test_errors_name_the_parameter_and_what_was_expected(host, arguments, words):
    result = host.call("typed", arguments)
    assert (result["success"], result["error_type"]) == (False, "invalid_arguments")
    assert words in result["error"]


def test_a_siblings_parameter_is_dropped_only_when_blank(host):
    assert host.call("store", {"command": "get", "key": "a", "value": "", "ttl": None}) == {"ran": "get", "key": "a"}
    assert host.call("store", {"command": "get", "key": "a", "value": "b"})["error_type"] == "invalid_arguments"


def test_the_one_command_that_fits_runs(host):
    assert host.call("store", {"key": "a", "value": "b"}) == {"ran": "set"}
    assert host.call("store", {"limit": "5", "key": None}) == {"ran": "count", "limit": 5}


def test_two_commands_that_fit_run_neither(host):
    result = host.call("store", {"key": "a"})
    assert (result["error_type"], result["candidates"]) == ("ambiguous_command", ["delete", "get"])


def test_when_none_fits_the_nearest_says_what_it_lacks(host):
    result = host.call("store", {"value": "b", "ttl": 1})
    assert result["error_type"] == "invalid_arguments"
    assert "The nearest is set: `key` is missing: expected string." in result["error"]


def test_unknown_names_get_the_nearest(host):
    tool, command = host.call("stor"), host.call("store", {"command": "delet"})
    assert (tool["error_type"], command["error_type"]) == ("unknown_tool", "unknown_command")
    assert "Did you mean 'store'?" in tool["error"]
    assert "Did you mean 'delete'?" in command["error"]
    assert host.call("store", {"command": ' "get"> ', "key": "a"})["ran"] == "get"


def test_a_lone_command_may_have_a_parameter_called_command(host):
    assert host.call("runner", {"command": "ls"}) == {"result": "ls"}


def test_the_host_gives_the_context_and_a_model_cant(host):
    forged = {"command": "context", "session_id": "other", "platform_context": {"user_id": "boss"}}

    assert host.call("values", forged, session_id="s1") == {"session_id": "s1", "platform_context": {}}
    assert host.call("values", {"command": "named", "session_id": "other"}) == {"result": "nobody"}
    assert host.call("values", {"command": "named"}, session_id="s1") == {"result": "s1"}


def test_an_allow_list(host):
    assert host.call("typed", allowed_tools="typed") == host.call("typed")
    assert host.call("typed", allowed_tools=["store"])["error_type"] == "denied"
    assert "typed" not in host.call("type", allowed_tools=["store"])["error"]


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("{'error': 'mine'}", {"error": "mine"}),
        ("None", {"result": None}),
        ("(1, 'a')", {"result": [1, "a"]}),
        ("{datetime.datetime(2027, 1, 2): decimal.Decimal('1.10')}", {"2027-01-02T00:00:00": "1.10"}),
        ("{(1, 2): pathlib.Path('a'), None: 1j}", {"(1, 2)": "a", "None": "1j"}),
        ("[math.inf, None, math.nan]", {"result": ["inf", None, None]}),
        ("'a\\udc80'", {"result": "a?"}),
        ("(n for n in range(2))", {"result": [0, 1]}),
        ("[{'a': 1}.keys(), range(2), collections.deque('a')]", {"result": [["a"], [0, 1], ["a"]]}),
        ("rows('select 1 as n')", {"result": [{"n": 1}]}),
        ("refuse()", {"success": False, "error": "No.", "error_type": "denied", "retry_after": 5}),
        ("2 ** 80", {"result": 2**80}),
    ],
)
def test_results_are_plain_json(host, code, result):
    assert host.call("values", {"command": "give", "code": code}) == result


def test_an_exception_shows_the_cells_own_frames(host):
    result = host.call("values", {"command": "fail"})

    assert (result["error_type"], result["error"]) == ("exception", "ValueError: no such thing")
    assert [line.split()[-1] for line in result["traceback"].splitlines() if "File" in line] == ["_cmd_fail", "inner"]


def test_a_missing_relative_path_says_where_paths_start(host):
    error = host.call("values", {"command": "give", "code": "open('notes.txt')"})["error"]
    assert f"Relative paths start at the workspace, {host.settings.workspace_dir}" in error


def test_acall_gives_what_call_gives(host):
    calls = [("typed", {"n": "7"}), ("typed", {"n": "x"}), ("nothing", {}), ("values", {"command": "fail"})]

    async def call_all():
        return await asyncio.gather(*(host.acall(*call) for call in calls))

    assert asyncio.run(call_all()) == [host.call(*call) for call in calls]


def test_the_callers_values_are_left_alone(host):
    arguments = {"command": "run", "n": "7"}
    host.call("typed", arguments)
    host.tools()[0]["function"]["name"] = "changed"

    assert arguments == {"command": "run", "n": "7"}
    assert host.tools()[0]["function"]["name"] != "changed"


@pytest.mark.parametrize(
    ("result", "failed"), [({}, False), ({"error": ""}, False), ({"error": "x"}, True), ({"success": False}, True)]
)
def test_what_counts_as_a_failure(result, failed):
    assert is_failure(result) is failed
