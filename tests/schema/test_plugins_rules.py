"""What a plugin makes a schema advertise is enforced, and a cell's own patterns still stay in its worker."""

import pytest

from cellhost import hookimpl
from cellhost.records.specs import CommandSpec
from cellhost.schema.checking import Checker
from support.built_ins import only_built_ins

_built_ins = only_built_ins()
ECHO = "def _cmd_go(self, text: str, tags: list[str] = (), own: Annotated[str, Meta(pattern={own!r})] = ''): return 1"
HEADER = "from typing import Annotated\nfrom msgspec import Meta"
SLOW, NEAR_MISS = "^(?=a)(a+)+$", "a" * 60 + "b"


def in_schema(change):
    class Plugin:
        @hookimpl(wrapper=True)
        def cellhost_build_schema(self, spec):
            schema = yield
            if spec.name == "echo":
                change(schema["properties"])
            return schema

    return Plugin()


def in_tool(change):
    class Plugin:
        @hookimpl(wrapper=True)
        def cellhost_build_tool(self, spec):
            definition = yield
            if spec.name == "echo":
                parameters = definition["function"]["parameters"]
                parameters["properties"] = {name: dict(item) for name, item in parameters["properties"].items()}
                change(parameters["properties"])
            return definition

    return Plugin()


def echo(home, plugin, own="^a+$"):
    home.cell("echo", ECHO.format(own=own), HEADER)
    return home.host(plugins=[plugin])


@pytest.mark.parametrize("hook", [in_schema, in_tool])
@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"pattern": "^[a-z]+$"}, "abc", ["aBc", "abc\n"]),
        ({"pattern": "^a+$"}, "aa", ["b"]),
        ({"pattern": "^(?!rm)"}, "ls", ["rm -r"]),
        ({"pattern": "^(a+)+$"}, "aa", [NEAR_MISS]),
        ({"format": "date-time"}, "2027-01-02T03:04:05Z", ["2027-02-30T03:04:05Z", "today"]),
        ({"format": "email"}, "ada@example.com", ["ada", "@"]),
        ({"maxLength": 2}, "ab", ["abc"]),
    ],
    ids=str,
)
def test_a_rule_that_a_plugin_adds_is_enforced(home, hook, rule, good, bad):
    def add(properties):
        properties["text"] |= rule
        properties["tags"] |= {"items": {"type": "string"} | rule}

    host = echo(home, hook(add))

    assert host.call("echo", {"text": good, "tags": [good]}) == {"result": 1}
    for value in bad:
        assert "`text`" in host.call("echo", {"text": value})["error"]
        assert "`tags[0]`" in host.call("echo", {"text": good, "tags": [value]})["error"]


def test_a_cells_pattern_stays_out_of_the_host_when_a_plugin_rearranges_it(home):
    home.settings("sandbox: {grants: {echo: {timeout: 2}}}")

    def wrap(properties):
        properties["own"] = {"allOf": [properties["own"], {"pattern": "^[ab]*$"}]}

    host = echo(home, in_schema(wrap), own=SLOW)

    assert host.call("echo", {"text": "", "own": "c"})["error_type"] == "invalid_arguments"
    assert host.call("echo", {"text": "", "own": NEAR_MISS})["error_type"] == "timeout"


@pytest.mark.parametrize(("pattern", "words"), [(SLOW, "from the cell"), ("(", "malformed")])
def test_a_pattern_that_the_host_cant_run_is_a_load_error(home, pattern, words):
    host = echo(home, in_schema(lambda properties: properties["text"].update(pattern=pattern)), own=SLOW)
    assert words in host.errors()[0].message


def test_a_plugins_pattern_tells_commands_apart(home):
    class Plugin:
        @hookimpl(wrapper=True)
        def cellhost_build_schema(self, spec, command):
            schema = yield
            if spec.name == "find":
                schema["properties"]["id"]["pattern"] = f"^{command.name}-"
            return schema

    home.cell("find", "def _cmd_user(self, id: str): return 'user'\ndef _cmd_team(self, id: str): return 'team'")
    assert home.host(plugins=[Plugin()]).call("find", {"id": "team-7"}) == {"result": "team"}


@pytest.mark.parametrize(
    "rule",
    [
        {"not": {"pattern": "^x"}},
        {"if": {"pattern": "^x"}, "then": False},
        {"oneOf": [{"pattern": "a"}, {"pattern": "b"}]},
    ],
)
def test_leaving_a_cells_pattern_out_refuses_no_valid_value(rule):
    assert Checker(CommandSpec("go", schema={"properties": {"text": rule}})).accepts({"text": "a"})


def test_older_drafts_keywords_are_enforced():
    pair = {"type": "array", "items": [{"type": "string"}], "additionalItems": {"type": "integer"}}
    checker = Checker(CommandSpec("go", schema={"properties": {"pair": pair}, "dependencies": {"a": ["b"]}}))

    given = [{"a": 1, "b": 1, "pair": ["x", 1]}, {"a": 1}, {"pair": ["x", "y"]}]
    assert [*map(checker.accepts, given)] == [True, False, False]
