from pathlib import Path

import pytest

from cellhost import Grant, Host, SettingsError
from cellhost.records.settings import Settings
from cellhost.settings.reading import parse, read_text

HOME = Path("/home")
CLEAN = "disabled_components: [shell]\nsandbox:\n  timeout: 5\n  grants:\n    天气:\n      env: [KEY]\n"


def read(home, content):
    return parse(read_text(home.write("settings.yaml", content)), HOME)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("[", "").replace("]", ""),
        CLEAN.replace(": 5", ":\t'5'\t# seconds"),
        "---\n" + CLEAN + "  whitelist:\ncells:\nmodel:\n  # name: x\n...\n",
        CLEAN.rstrip(),
    ],
    ids=["bom", "crlf", "single values", "tabs and quotes", "empty sections", "no final line end"],
)
def test_files_as_people_save_them(home, content):
    settings = read(home, content)
    assert settings == parse(CLEAN, HOME)
    assert settings.sandbox.grants == {"天气": Grant(env=("KEY",))}


@pytest.mark.parametrize("content", ["", "\n", "# only a comment\n", "---\n"])
def test_nothing_means_the_defaults(home, content):
    assert read(home, content) == Settings(home=HOME)


def test_a_cells_config_is_read_as_it_was_typed():
    text = "cells:\n  a: &shared {at: 09:30, day: 2027-01-02, pin: 0755, tel: +49, n: 5, on: true, none: }\n"
    text += "  b: {<<: *shared, n: 6}"
    expected = {"at": "09:30", "day": "2027-01-02", "pin": "0755", "tel": "+49", "n": 5, "on": True, "none": None}
    assert parse(text, HOME).cells == {"a": expected, "b": expected | {"n": 6}}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\nsandbox:\n  timout: 5", "line 3: sandbox.timout: unknown key. Did you mean 'timeout'?"),
        ("sandbox: {grants: {a: {netwrk: true}}}", "sandbox.grants.a.netwrk: unknown key. Did you mean 'network'?"),
        ("sandbox:\n  timeout: soon", "line 2: sandbox.timeout: expected a number"),
        ("sandbox:\n  timeout: -1", "above 0"),
        ("sandbox:\n  timeout: 2:00", "line 2: sandbox.timeout: expected a number"),
        ("auto_enable: maybe", "line 1: auto_enable: expected true or false"),
        ("sandbox: [a]", "line 1: sandbox: expected `key: value` lines"),
        ("workspace: [a]", "line 1: workspace: expected a single value"),
        ("cells: {}\ncells: {}", "line 2: cells: already set on line 1"),
        ("sandbox:\n\ttimeout: 5", "line 2: YAML can't be indented with tabs"),
        ("sandbox: {timeout: 5", "line 2"),
        ("just words", "line 1: the file: expected `key: value` lines"),
        ("disabled_components: shell, file", "write a list in brackets"),
        ("cells: {a: {country: NO}}", "Quote it"),
        ("workspace: ${HOME}/work", "works only under"),
        ("workspace: ~nobody-here", "names no user"),
        ("home: /", "unknown key"),
        ("cells: {a: {}, components/a.py: {}}", "a is already set, by another spelling"),
        ("```yaml\ncells: {}\n```", "line 1: this is a Markdown fence"),
        ("trusted: true", "unknown key"),
        ("sandbox: {grants: {a: {timeout: 99999999999}}}", "at most 100,000,000"),
        ("sandbox:\n\xa0\xa0timeout: 5", "line 2: there is an invisible no-break space (U+00A0)"),
        ("sandbox:\n  timeout:\xa05\n  max_workers: 2", "line 2: there is an invisible no-break space"),
        ("cells:\n  a:\n    units:\xa0metric", "line 3: there is an invisible no-break space"),
        ("model:\n  name: qwen3\u200b", "line 2: there is an invisible zero width space"),
        ("cells: {a: {units:metric}}", "write a colon and a space"),
        ("cells: {a: {b: !!bool x}}", "Put it in quotes"),
        ("cells: &a {b: *a}", "Does an alias repeat itself?"),
        ("cells: {a: {b: !!python/name:os.system x}}", "line 1"),
        ("cells: " + "[" * 100_000, "nest"),
        (CLEAN.encode("utf-16"), "Save the file as UTF-8"),
        ("# é\n".encode("latin-1"), "line 1: this is not UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_fault_gives_its_key_and_line(home, content, words):
    home.write("settings.yaml", content)
    with pytest.raises(SettingsError, match=r"^settings\.yaml") as raised:
        Host(home.path)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        "cells: {a: {api_key:TOKEN}}",
        "cells: {api_key=TOKEN}",
        "model: {api_key TOKEN}",
        "model: {TOKEN}",
        "cells: {TOKEN: 5}",
        "cells: {a: {TOKEN: 1, TOKEN: 2}}",
        "cells: {a: {key: !!int TOKEN}}",
        "cells: {a: {key: *TOKEN}}",
        "sandbox:\n  timeout: 30\n    TOKEN",
        "model: {max_steps: TOKEN}",
        "mcp_servers:\n  a:\n    args: --token, TOKEN",
        "sandbox:\n  grants:\n    a:\n      env: KEY=TOKEN, OTHER",
    ],
)
def test_a_slip_never_quotes_a_token(content):
    with pytest.raises(SettingsError, match="line") as raised:
        parse(content.replace("TOKEN", "sk-9fK2xQ7mZ4pL8w"), HOME)
    assert "9fK2" not in str(raised.value)


def test_a_no_break_space_within_text_or_a_comment_is_kept():
    assert parse("cells: # a\xa0\n  a: {b: 5\xa0kg, c: '\xa0'}", HOME).cells == {"a": {"b": "5\xa0kg", "c": "\xa0"}}


def test_names_that_match_nothing_are_told(home):
    home.cell("my_tool", "cell_name = 'kv'\ndef _cmd_clear(self): ...")
    home.cell("other", "def _cmd_go(self): ...")
    home.settings(
        "require_approval: [kv.claer, my_tool]\ndisabled_components: [shel, components.other.Other]\ncells: {kv: {}}"
    )
    host = home.host()

    assert host.warnings() == [
        "settings.yaml: disabled_components: nothing is called 'shel'. Did you mean 'shell'?",
        "settings.yaml: require_approval: nothing is called 'kv.claer'. Did you mean 'kv.clear'?",
        "settings.yaml: cells: nothing is called 'kv'. This key goes by the source's name, 'my_tool'.",
    ]
    assert host.call("kv")["error_type"] == "denied"
    assert host.call("other")["error"] == "other is switched off in settings.yaml."
