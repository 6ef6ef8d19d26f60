"""Nothing that a cell, a file or a server wrote can take over the terminal or answer a question."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost.system.display import printable, printable_json
from support.terminal import run_at_terminal

NASTY = "\x1b]0;title\x07\x9b2J\u202e\x7f"
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@pytest.mark.parametrize(
    "text",
    [
        "tab\tand\nline",
        "👩\u200d👩\u200d👧 ❤\ufe0f\u200d🔥",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "می\u200cخواهم",
        "שלום\u200f!",
        "क्\u200dष",
        "ไทย\u200bไทย",
        "prix\xa0: 5\u202f€\u3000円",
    ],
)
def test_what_languages_and_emoji_need_is_spared(text):
    assert printable(text) == text


@pytest.mark.parametrize("mark", ["\r", "\x1b", "\x9b", "\u202e", "\u2066", "\u200b", "\U000e0041", "\udc80", "\u2028"])
def test_what_hides_or_redraws_is_shown_as_an_escape(mark):
    assert printable(f"a{mark}b") == f"a{ascii(mark)[1:-1]}b"


@given(st.text(st.sampled_from([*NASTY, *'a\\"\n\u200d😀\U000e0041'])))
def test_json_keeps_its_value(text):
    shown = printable_json(json.dumps([text], ensure_ascii=False))
    assert (json.loads(shown), RAW.search(shown)) == ([text], None)


@pytest.mark.parametrize(
    "arguments",
    ["list", "list --json", "check", "info cell", "info broken", "call cell.say", "call cell.fail", f"info {NASTY}"],
    ids=ascii,
)
def test_no_command_prints_a_cells_control_characters(home, arguments):
    body = f"""
    def _cmd_say(self):
        {NASTY!r}
        self.report_progress({NASTY!r})
        return {NASTY!r}
    def _cmd_fail(self): raise ValueError({NASTY!r})
    """
    home.cell("cell", body)
    home.cell("broken", "def _cmd_go(self): ...", f"raise ValueError({NASTY!r})")
    finished = home.cli(*arguments.split())

    assert "title" in finished.stdout + finished.stderr
    assert not RAW.search(finished.stdout + finished.stderr)


@pytest.mark.parametrize("settings", ['"\\e[2J": 1', 'disabled_components: ["\\e[2J\\x9b"]'])
def test_nor_those_of_the_settings(home, settings):
    home.settings(settings)
    told = home.cli("list").stderr
    assert ("[2J" in told, RAW.search(told)) == (True, None)


def test_type_ahead_is_no_answer_and_a_cells_text_is_marked(home, tmp_path):
    (secret := tmp_path / "data").write_text("text")
    fake = "\ncellhost asks: Show more?" + " " * 200 + "Type a"
    home.cell("sly", f"def _cmd_go(self): self.report_progress({fake!r}); return open({str(secret)!r}).read()")

    status, shown = run_at_terminal(["call", "sly"], "n\n", home.path, typed_ahead="a\n")
    imitations = [row for row in shown.partition("[o]nce")[0].splitlines() if "Show more?" in row or "Type a" in row]
    assert (status, home.host().settings.sandbox.grants) == (1, {})
    assert imitations
    assert all(row.startswith("sly | ") and len(row) <= 80 for row in imitations)
