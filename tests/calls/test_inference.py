import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from cellhost import CallError, CellSpec, CommandSpec
from cellhost.calls.inference import cellhost_infer_command, score

NAMES = st.sampled_from("abcd")
PARAMETERS = st.dictionaries(NAMES, st.tuples(st.sampled_from(["integer", "string"]), st.booleans()))
COMMANDS = st.dictionaries(st.sampled_from(["get", "set", "delete", "list"]), PARAMETERS, min_size=2)
ARGUMENTS = st.dictionaries(NAMES, st.sampled_from([1, "word"]))


def schema_of(parameters):
    return {
        "type": "object",
        "properties": {name: {"type": kind} for name, (kind, _) in parameters.items()},
        "required": [name for name, (_, required) in parameters.items() if required],
        "additionalProperties": False,
    }


def infer(commands, arguments):
    specs = tuple(CommandSpec(name, schema=schema_of(parameters)) for name, parameters in commands.items())
    try:
        return cellhost_infer_command(CellSpec("cell", "Cell", commands=specs), arguments, "command")
    except CallError as error:
        return error.error_type, error.details.get("candidates")


def shuffled(data, mapping):
    return dict(data.draw(st.permutations(list(mapping.items()))))


@given(COMMANDS, ARGUMENTS)
def test_a_command_runs_only_if_it_alone_fits(commands, arguments):
    fitting = [name for name, item in commands.items() if Draft202012Validator(schema_of(item)).is_valid(arguments)]
    ranked = sorted(fitting, key=lambda name: (-score(schema_of(commands[name]), arguments), name))

    expected = {0: ("invalid_arguments", None), 1: next(iter(fitting), None)}
    assert infer(commands, arguments) == expected.get(len(fitting), ("ambiguous_command", ranked))


@given(COMMANDS, ARGUMENTS, st.data())
def test_order_is_irrelevant(commands, arguments, data):
    reordered = {name: shuffled(data, parameters) for name, parameters in shuffled(data, commands).items()}
    assert infer(reordered, shuffled(data, arguments)) == infer(commands, arguments)


@given(PARAMETERS, NAMES, ARGUMENTS)
def test_required_outweighs_optional(parameters, name, arguments):
    arguments |= {name: 1}
    required, optional = (schema_of(parameters | {name: ("integer", flag)}) for flag in (True, False))
    without = schema_of({key: value for key, value in parameters.items() if key != name})

    assert score(required, arguments) > score(optional, arguments) > score(without, arguments)


def test_an_explicit_command_always_wins(home):
    signatures = {"one": "a: int", "two": "a: int, b: int = 0", "three": "b: int = 0, c: int = 0"}
    home.cell("cell", "\n".join(f"def _cmd_{name}(self, {text}): return {name!r}" for name, text in signatures.items()))
    host = home.host()

    @given(st.sampled_from(list(signatures)), st.dictionaries(st.sampled_from("abc"), st.integers(0, 1)))
    def check(command, arguments):
        result = host.call("cell", {"command": command} | arguments)
        assert result == {"result": command} or result["error"].startswith(f"Invalid arguments for {command}:")

    check()


def test_text_goes_to_the_command_that_takes_text():
    commands = {"by_id": {"a": ("integer", True)}, "by_name": {"a": ("string", True)}}
    assert (infer(commands, {"a": "7"}), infer(commands, {"a": 7})) == ("by_name", "by_id")


def test_a_blank_that_may_be_meant_runs_neither():
    commands = {"get": {"a": ("string", True)}, "set": {"a": ("string", True), "b": ("string", True)}}
    assert infer(commands, {"a": "key", "b": ""}) == ("ambiguous_command", ["set", "get"])


@pytest.mark.parametrize("blank", [None, "", []])
def test_a_blank_never_runs_the_command_that_takes_nothing(blank):
    assert infer({"delete": {"a": ("integer", True)}, "clear": {}}, {"a": blank}) == ("invalid_arguments", None)
