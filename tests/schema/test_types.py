import json
import logging
import sys

import pytest
from jsonschema import Draft202012Validator

HEADER = """
import dataclasses, datetime, decimal, enum, functools, math, uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Dict, List, Literal, NamedTuple, Optional, TypedDict

class Tone(enum.Enum):
    WARM = "warm"
    COLD = "cold"

@dataclasses.dataclass
class Box:
    width: int
    label: str = "box"

@dataclasses.dataclass
class Ball:
    radius: int = 1

class Row(TypedDict):
    width: int

@dataclasses.dataclass
class Node:
    name: str
    children: list["Node"] = dataclasses.field(default_factory=list)
"""
PYDANTIC = """
import annotated_types, msgspec, pydantic

class Model(pydantic.BaseModel):
    width: int = pydantic.Field(gt=0)
    tone: Tone = Tone.WARM

@dataclasses.dataclass
class Small:
    size: Annotated[int, annotated_types.Lt(5)]
"""


def echo(home, signature, header=HEADER):
    """A host with a cell whose one command gives the repr of each value that it gets."""
    home.cell(
        "echo",
        f"def _cmd_run(self, {signature}): return {{k: repr(v) for k, v in locals().items() if k != 'self'}}",
        header,
    )
    host = home.host()
    assert host.errors() == []
    return host


def parameters(host, name="echo"):
    schema = host.cells()[name].definition["function"]["parameters"]
    Draft202012Validator.check_schema(schema)
    assert "$ref" not in json.dumps(schema, allow_nan=False)
    return schema


def bare(schema):
    return {key: value for key, value in schema.items() if key != "description"}


VALUES = [
    ("int", 7, "7"),
    ("float", 7, "7.0"),
    ("int | float", 7, "7"),
    ("float | str", "7", "'7'"),
    ("Optional[int]", None, "None"),
    ("list[int] | dict[str, float]", {"a": 1}, "{'a': 1.0}"),
    ("Literal[1, 2]", 2, "2"),
    ("Literal['a', 1, None]", 1, "1"),
    ("Tone", "warm", "<Tone.WARM: 'warm'>"),
    ("Tone | None", "cold", "<Tone.COLD: 'cold'>"),
    ("Box", {"width": 2}, "Box(width=2, label='box')"),
    ("list[Box]", [{"width": "2"}], "[Box(width=2, label='box')]"),
    ("Ball | Box", {"width": 2}, "Box(width=2, label='box')"),
    ("list[Row | int]", [{"width": 2}, 3], "[{'width': 2}, 3]"),
    ("Row", {"width": 2}, "{'width': 2}"),
    ("tuple[int, str]", [1, "a"], "(1, 'a')"),
    ("tuple[int, ...]", [1, 2], "(1, 2)"),
    ("set[int]", [1], "{1}"),
    ("Sequence[Path]", ["a"], "[PosixPath('a')]"),
    ("dict[int, str]", {"1": "a"}, "{1: 'a'}"),
    ("Dict[str, Any]", {"a": [1]}, "{'a': [1]}"),
    ("List[str]", ["a"], "['a']"),
    ("Path | None", "", "None"),
    ("int | None", "", "None"),
    ("Iterable[str]", ["a"], "['a']"),
    ("decimal.Decimal", 1.1, "Decimal('1.1')"),
    ("datetime.datetime", "2027-01-02T10:00", "datetime.datetime(2027, 1, 2, 10, 0)"),
    ("Path", "a/b", "PosixPath('a/b')"),
    ("datetime.date", "2027-01-02", "datetime.date(2027, 1, 2)"),
    ("datetime.datetime", "2027-01-02T03:04:05", "datetime.datetime(2027, 1, 2, 3, 4, 5)"),
    ("datetime.date | Path", "a", "PosixPath('a')"),
    ("decimal.Decimal", "1.10", "Decimal('1.10')"),
    ("uuid.UUID", "0" * 32, "UUID('00000000-0000-0000-0000-000000000000')"),
    ("Annotated[int, 'How many.']", 1, "1"),
    ("Model", {"width": 1}, "Model(width=1, tone=<Tone.WARM: 'warm'>)"),
    ("list[Model]", [{"width": 1, "tone": "cold"}], "[Model(width=1, tone=<Tone.COLD: 'cold'>)]"),
    ("Model | Box", {"width": 1, "label": "x"}, "Box(width=1, label='x')"),
]


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"], ids=["evaluated", "postponed"])
def test_commands_get_real_values(home, future):
    signature = ", ".join(f"p{index}: {kind}" for index, (kind, _, _) in enumerate(VALUES))
    host = echo(home, signature, future + HEADER + PYDANTIC)

    result = host.call("echo", {f"p{index}": sent for index, (_, sent, _) in enumerate(VALUES)})

    assert host.cells()["echo"].spec.warnings == ()
    assert result == {f"p{index}": received for index, (_, _, received) in enumerate(VALUES)}
    assert len(parameters(host)["required"]) == len(VALUES)


def test_postponed_annotations_give_the_same_schema(home):
    signature = "a: Literal['x'], b: Path, c: list[Box] | None = None"
    plain = parameters(echo(home, signature))
    assert parameters(echo(home, signature, "from __future__ import annotations\n" + HEADER)) == plain


def test_optionals_and_unions(home):
    schema = parameters(echo(home, "c: list[int] | dict[str, float], a: Optional[int] = None, b: int | None = None"))

    a, b, c = (bare(schema["properties"][name]) for name in "abc")
    assert a == b == {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    assert c["anyOf"] == [
        {"type": "array", "items": {"type": "integer"}},
        {"type": "object", "additionalProperties": {"type": "number"}},
    ]
    assert schema["required"] == ["c"]


def test_enums_are_inline_and_typed(home):
    properties = parameters(echo(home, "size: Literal[1, 2], tone: Tone, other: Tone"))["properties"]

    assert bare(properties["size"]) == {"enum": [1, 2], "type": "integer"}
    assert bare(properties["tone"]) == bare(properties["other"]) == {"enum": ["cold", "warm"], "type": "string"}


@pytest.mark.parametrize("future", ["from __future__ import annotations", *[""] * (sys.version_info >= (3, 14))])
def test_a_type_that_is_missing_at_run_time_spoils_only_its_parameter(home, future):
    header = f"{future}\nfrom typing import TYPE_CHECKING\n"
    header += "if TYPE_CHECKING:\n    from far import Thing"
    host = echo(home, "thing: Thing, n: int", header)

    properties = parameters(host)["properties"]
    assert (bare(properties["thing"]), bare(properties["n"])) == ({}, {"type": "integer"})
    assert "`thing` is untyped" in host.cells()["echo"].spec.warnings[0]
    assert host.call("echo", {"thing": [1], "n": "2"}) == {"thing": "[1]", "n": "2"}


@pytest.mark.parametrize("kind", ["Box", "Model", "Row"])
def test_fields_of_records_are_shown(home, kind):
    properties = parameters(echo(home, f"one: {kind}, many: list[{kind}]", HEADER + PYDANTIC))["properties"]

    assert properties["one"]["properties"]["width"]["type"] == "integer"
    assert properties["many"]["items"]["required"] == ["width"]


def test_a_type_that_contains_itself(home):
    host = echo(home, "tree: Node")
    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}

    assert parameters(host)["properties"]["tree"]["properties"]["children"]["items"]["type"] == "object"
    assert "Node(name='c', children=[])" in host.call("echo", {"tree": tree})["tree"]
    tree["children"][0]["children"][0] = {"nome": "c"}
    assert host.call("echo", {"tree": tree})["error_type"] == "invalid_arguments"


def test_defaults_that_json_cant_hold(home):
    host = echo(home, "cap: float = math.inf, out: Path = Path('out'), caps: list[float] = [math.nan], n: int = 3")

    defaults = {name: item.get("default") for name, item in parameters(host)["properties"].items()}
    assert defaults == {"cap": None, "out": "out", "caps": None, "n": 3}
    assert host.call("echo", {}) == {"cap": "inf", "out": "PosixPath('out')", "caps": "[nan]", "n": "3"}


def test_only_real_parameters_are_shown(home):
    host = echo(home, "w: int, /, x: int, *args, session_id=None, platform_context=None, **kwargs")

    assert list(parameters(host)["properties"]) == ["w", "x"]
    assert host.call("echo", {"w": 0, "x": 1})["x"] == "1"


def test_an_async_command_under_a_plain_decorator(home):
    header = """
    import functools
    def logged(method):
        @functools.wraps(method)
        def wrapper(*args, **kwargs):
            return method(*args, **kwargs)
        return wrapper
    """
    home.cell("slow", "@logged\nasync def _cmd_run(self, n: int): return n + 1", header)
    host = home.host()

    assert parameters(host, "slow")["required"] == ["n"]
    assert host.call("slow", {"n": 1}) == {"result": 2}


def test_parameters_named_like_keywords(home):
    names = ["title", "type", "properties", "model_config", "pattern", "items", "default"]
    host = echo(home, ", ".join(f"{name}: str" for name in names))

    assert list(parameters(host)["properties"]) == parameters(host)["required"] == names
    assert host.call("echo", dict.fromkeys(names, "x")) == dict.fromkeys(names, "'x'")


def test_arrays_always_have_items(home):
    properties = parameters(echo(home, "tags: list, point: tuple[int, int], pair: tuple[int, str]"))["properties"]

    assert bare(properties["tags"]) == {"type": "array", "items": {}}
    assert bare(properties["point"]) == {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2}
    assert properties["pair"]["items"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}


@pytest.mark.parametrize(
    ("parameter", "good", "bad"),
    [
        ("n: Annotated[int, msgspec.Meta(ge=1)]", 1, 0),
        ("n: Annotated[int, annotated_types.Gt(0)]", 1, 0),
        ("n: Annotated[int, pydantic.Field(le=3)] | None", 3, 4),
        ("n: int = pydantic.Field(2, le=3)", 3, 4),
        ("n: Annotated[str, pydantic.Field(pattern='^a+$')]", "aa", "b"),
        ("n: Annotated[str, msgspec.Meta(pattern='^a+$')]", "aa", "b"),
        ("n: Small", {"size": 4}, {"size": 5}),
        ("n: datetime.date", "2027-02-28", "2027-02-30"),
    ],
)
def test_constraints_hold(home, parameter, good, bad):
    host = echo(home, parameter, HEADER + PYDANTIC)

    assert "error" not in host.call("echo", {"n": good})
    refusal = host.call("echo", {"n": bad})
    assert refusal["error_type"] == "invalid_arguments"
    assert "`n" in refusal["error"]


def test_a_cells_regular_expression_never_runs_in_the_host(home):
    home.settings("sandbox: {grants: {echo: {timeout: 3}}}")
    host = echo(home, "n: Annotated[str, msgspec.Meta(pattern='^(a+)+$')]", HEADER + "import msgspec")

    assert host.call("echo", {"n": "a" * 60 + "b"})["error_type"] == "timeout"


def test_one_name_with_two_types(home):
    body = """
    def _cmd_save(self, fmt: Literal["png"], n: int = 1):
        '''Save.

        Args:
            fmt: The image's format.
        '''
    def _cmd_list(self, fmt: Literal["csv"], n: str = ""):
        '''List.

        Args:
            fmt: The table's format.
        '''
        return fmt
    def _cmd_close(self): ...
    """
    home.cell("export", body, HEADER)
    host = home.host()

    schema = parameters(host, "export")
    assert schema.keys() == {"type", "properties", "required"}
    assert schema["required"] == ["command"]
    assert schema["properties"]["command"]["enum"] == ["close", "list", "save"]
    assert schema["properties"]["fmt"] == {
        "type": "string",
        "enum": ["csv", "png"],
        "description": "The table's format. (list: required) The image's format. (save: required)",
    }
    assert schema["properties"]["n"]["anyOf"] == [{"type": "string"}, {"type": "integer"}]
    assert host.call("export", {"command": "save", "fmt": "csv"})["error_type"] == "invalid_arguments"
    assert host.call("export", {"command": "list", "fmt": "csv"}) == {"result": "csv"}


def test_a_long_description_is_cut_and_still_names_every_command(home, caplog):
    names = [f"action_{index}" for index in range(12)]
    home.cell("wordy", "\n".join(f"def _cmd_{name}(self):\n    '{'word ' * 50}'" for name in names))
    with caplog.at_level(logging.WARNING, "cellhost"):
        function = home.host().cells()["wordy"].definition["function"]

    assert len(function["description"]) <= 1024
    assert all(f"- {name}: word" in function["description"] for name in names)
    assert "help" in function["parameters"]["properties"]["command"]["enum"]
    assert "description of wordy" in caplog.text


def test_a_long_class_docstring_is_cut_and_points_to_help(home):
    home.cell("wordy", f"__doc__ = {'A sentence. ' * 50!r}\ndef _cmd_go(self, n: int):\n    'Go.'")
    host = home.host()

    about, listing = host.cells()["wordy"].definition["function"]["description"].split("\nCommands:\n")
    assert 300 < len(about) <= 400
    assert listing == '- go: Go.\nCall with command="help" for details.'
    assert host.call("wordy", {"command": "help"})["commands"]["go"]["required"] == ["n"]


@pytest.mark.parametrize(("name", "legal"), [("my tool.v2", "my_tool_v2"), ("2fa", "tool_2fa"), ("a-b", "a-b")])
def test_names_are_made_legal(home, name, legal):
    home.cell("named", f"cell_name = {name!r}\ndef _cmd_go(self): return 1")
    assert home.host().call(legal) == {"result": 1}


def test_names_that_lose_their_letters_stay_distinct(home):
    for file, name in {"one": "天气", "two": "翻译", "three": "x" * 70 + "a", "four": "x" * 70 + "b"}.items():
        home.cell(file, f"cell_name = {name!r}\ndef _cmd_go(self): return 1")
    host = home.host()

    assert host.errors() == []
    assert all(len(name) <= 64 and name.isascii() for name in host.cells())


def test_a_dataclass_comes_back_with_its_defaults(home):
    home.cell("same", "def _cmd_go(self, boxes: dict[str, list[Box]]): return boxes", HEADER)
    assert home.host().call("same", {"boxes": {"a": [{"width": 1}]}}) == {"a": [{"width": 1, "label": "box"}]}


@pytest.mark.parametrize("kind", ["Box", "Model", "Row"])
def test_a_misspelt_field_is_never_dropped(home, kind):
    result = echo(home, f"items: list[{kind}]", HEADER + PYDANTIC).call("echo", {"items": [{"width": 1, "lable": "x"}]})
    assert "`items[0].lable` is not a parameter" in result["error"]


def test_numbered_choices_are_shown_with_their_names(home):
    host = echo(home, "colour: Colour", HEADER + "Colour = enum.Enum('Colour', 'RED BLUE')")
    assert parameters(host)["properties"]["colour"]["description"] == "1 = RED, 2 = BLUE."


def test_an_empty_path_is_never_the_workspace(home):
    assert echo(home, "path: Path").call("echo", {"path": ""})["error_type"] == "invalid_arguments"


def test_a_lone_command_shows_all_of_its_prose(home):
    home.cell("find", "def _cmd_go(self, q: str):\n    'Search.\\n\\nQuote phrases.\\n\\nArgs:\\n    q: What.'")
    assert home.host().cells()["find"].definition["function"]["description"] == "Search.\n\nQuote phrases."
