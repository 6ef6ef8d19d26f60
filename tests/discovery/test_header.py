import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost.discovery.header import requirements_of
from cellhost.discovery.syntax import outline
from support.fuzzing import examples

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
        f"# /// other\n# ///\n#\n{BLOCK}",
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


def test_only_a_version_may_follow_arbitrary_equality():
    assert requirements_of(BLOCK.replace("one", "one===1.0")) == ("one===1.0",)
    for text in ("one====@", "one===/../a.whl"):
        with pytest.raises(ValueError, match="Invalid version"):
            requirements_of(BLOCK.replace("one", text))


def test_a_fault_in_the_block_has_the_files_line_number():
    with pytest.raises(ValueError, match="at line 5"):
        requirements_of("\n\n# /// script\n#\n# dependencies = = 1\n# ///")


@examples(300)
@given(st.lists(st.sampled_from(LINES) | st.text(max_size=8).map("# {}".format), max_size=9))
def test_any_header_gives_plain_requirements_or_an_error_with_its_line(lines):
    found = outline("a.py", "\n".join(["# /// script", *lines, "# ///"]).encode())

    assert {*found.requirements} <= {"one>=1", "two"}
    assert found.error is None or found.error.startswith("line ")


@examples(300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_requirement_can_be_an_option_or_an_address(requirement):
    found = outline("a.py", f"# /// script\n# dependencies = ['''{requirement}''']\n# ///".encode())

    assert bool(found.error) != bool(found.requirements)
    assert all(item[0].isalnum() and "@" not in item.partition(";")[0] for item in found.requirements)


@examples(100)
@given(st.data(), st.lists(st.sampled_from(["one", "two>=1", "three[x]", 'four; os_name == "posix"'])))
def test_a_good_block_is_read_whole_whatever_stands_around_it(data, wanted):
    def some(*choices):
        return "".join(data.draw(st.lists(st.sampled_from(choices), max_size=3)))

    def fillers(key):
        return some("#\n", "# # A remark.\n") + data.draw(st.sampled_from(["", f"# {key} = '''\n# ///\n# '''\n"]))

    around, other = ["\n", "#\n", "# A comment.\n", "#x\n", "x = 1\n"], "# /// other\n# dependencies = ['no']\n# ///\n"
    items = "".join(f"#   {item!r},\n" + some("#\n", "#  # A remark.\n") for item in wanted)
    block = f"# /// script\n{fillers('a')}# dependencies = [\n{items}# ]\n{fillers('b')}# ///\n"
    text = some(*around, other) + block + some(*around, f"\n{other}")  # A later closing line would be the block's own.
    text = text.replace("\n", data.draw(st.sampled_from(["\n", "\r\n", "\r", " \n"])))
    found = outline("a.py", text.encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig"]))))

    assert (found.error, found.requirements) == (None, tuple(wanted))
