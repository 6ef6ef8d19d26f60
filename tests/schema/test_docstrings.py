import inspect

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import CellSpec, CommandSpec, ParameterSpec
from cellhost.schema.docstrings import documented

BOTH = {"n": "How many, at most: ten.", "unit": "Of what."}


def read(docstring):
    parameters = (ParameterSpec("n", {}), ParameterSpec("unit", {}))
    spec = CellSpec("cell", "Cell", commands=(CommandSpec("run", inspect.cleandoc(docstring), parameters),))
    [command] = documented(spec).commands
    return command.summary, {item.name: item.description for item in command.parameters if item.description}


@pytest.mark.parametrize(
    "docstring",
    [
        "Count.\n\nArgs:\n    n: How many, at most: ten.\n    unit: Of what.\n\nReturns:\n    total: A sum.",
        "Count.\nArgs:\n    n (int): How many,\n        at most: ten.\n    unit (str, optional): Of what.",
        "Count.\n\nArgs:\nn: How many, at most: ten.\nunit: Of what.\nReturns:\nA sum.",
        "Count.\n\nArgs:\n    this line is malformed\n    n: How many, at most: ten.\n"
        "    **kwargs: Context.\n    unit: Of what.",
        "Count.\n\n参数：\n    n：How many, at most: ten.\n    unit：Of what.",
        "Count.\n\nArguments:\n\t- n: How many, at most: ten.\n\t- `unit`: Of what.",
        "Count.\n\nParameters\n----------\nn : int\n    How many,\n    at most: ten.\nunit : str\n"
        "    Of what.\n\nReturns\n-------\nint",
        "Count.\n\n:param n: How many,\n    at most: ten.\n:type n: int\n:param str unit: Of what.\n:returns: A sum.",
        "Count.\n:param n: How many, at most: ten.\n:param unit: Of what.",
    ],
)
def test_each_style_gives_whole_texts_and_a_clean_summary(docstring):
    assert read(docstring) == ("Count.", BOTH)


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("", ("", {})),
        ("Notes: list them.", ("Notes: list them.", {})),
        (
            'Count.\nArgs:\n    n (Literal["a:b"], optional): Many (or few): any.',
            ("Count.", {"n": "Many (or few): any."}),
        ),
        ("Count\nthings.\n\nMore.", ("Count things.", {})),
        ("Args:\n    n: Many.", ("", {"n": "Many."})),
        ("Count.\n\nArgs: n: Many.", ("Count.", {"n": "Many."})),
        ("Count.\n\nArgs:", ("Count.", {})),
    ],
)
def test_partial_docstrings(docstring, expected):
    assert read(docstring) == expected


PIECES = [
    "Args:",
    "Parameters",
    "-----",
    ":param",
    ":",
    "n",
    "unit",
    "(",
    ")",
    "\n",
    "    ",
    "\t",
    "Returns:",
    "@param ",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join))
def test_no_docstring_fails(docstring):
    summary, texts = read(docstring)
    assert "\n" not in summary
    assert texts.keys() <= {"n", "unit"}
