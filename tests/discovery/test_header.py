import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellhost.discovery.header import requirements_of
from cellhost.discovery.syntax import outline

BLOCK = '# /// script\n# dependencies = ["one"]\n# ///\n'
LINES = ["# /// script", "# ///", "# /// other", "#", "", "x = 1", "#x", "# ]", '# """', '# a = """', "# [tool.uv]"]
LINES += [
    "# dependencies = [",
    '#  "one>=1",',
    '# dependencies = ["two"]',
    "# requires-python = 3",
    "# a = " + "[" * 999,
]
PIECES = ["one", "[x]", ">=", "1", ".", "*", ";", " ", "os_name", "==", "'", "\\", "N{", "@", "(", ")", "-", "--", "\0"]


@pytest.mark.parametrize(
    "text",
    [
        f"#!/usr/bin/env python\n#\n{BLOCK}# A comment.\nimport one",
        BLOCK.replace("\n", "  \r\n"),
        BLOCK.removesuffix("\n"),
        f"# /// other\n# dependencies = ['no']\n# ///\n{BLOCK}",
        f"{BLOCK}# /// other\n# dependencies = ['no']\n# ///\n",
        '# /// script\n# about = """\n# /// <summary>\n# ///\n#\n# """\n# dependencies = ["one"]\n# ///\n',
        '# /// script\n# about = "a\u2028b"\n# dependencies = ["one"]\n# ///\n',
    ],
)
def test_each_form_of_the_block_is_read(text):
    assert requirements_of(text) == ("one",)


@pytest.mark.parametrize("between", ["", "\n", "# A comment.\n", "import one\n"])
def test_a_second_block_is_an_error(between):
    with pytest.raises(ValueError, match="may have only one"):
        requirements_of(BLOCK + between + BLOCK.replace("one", "two"))


def test_a_fault_in_the_block_has_the_files_line_number():
    with pytest.raises(ValueError, match="at line 5"):
        requirements_of("\n\n# /// script\n#\n# dependencies = = 1\n# ///")


@settings(max_examples=300)
@given(st.lists(st.sampled_from(LINES) | st.text(max_size=8).map("# {}".format), max_size=9))
def test_any_header_gives_plain_requirements_or_an_error_with_its_line(lines):
    found = outline("a.py", "\n".join(["# /// script", *lines, "# ///"]).encode())

    assert {*found.requirements} <= {"one>=1", "two"}
    assert found.error is None or found.error.startswith("line ")


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_requirement_can_be_an_option_or_an_address(requirement):
    found = outline("a.py", f"# /// script\n# dependencies = ['''{requirement}''']\n# ///".encode())

    assert bool(found.error) != bool(found.requirements)
    assert all(item[0].isalnum() and "@" not in item.partition(";")[0] for item in found.requirements)
