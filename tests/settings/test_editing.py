import os
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cellhost import SettingsError
from cellhost.settings.editing import SettingsEditor, edit_settings

WHITELIST = ["sandbox", "whitelist"]
DOCUMENTS = [
    "",
    "# only é 😀 a comment",
    "---\nworkspace: w # one\n...\n",
    "sandbox: # one\n# two\nworkspace: w\n",
    "sandbox: {}  # one\n",
    "sandbox: {timeout: 5}\n",
    "sandbox: {whitelist: }\n",
    "{\n  sandbox: {whitelist: [a]}, # one\n  workspace: w\n}\n",
    "sandbox:\n    timeout: 5 # one\n\n# two\nworkspace: w",
    "sandbox:\n  whitelist:   # one\n  timeout: 5\n",
    "sandbox:\n  whitelist: ~\n",
    "sandbox:\n  whitelist: [] # one\n",
    "sandbox:\n  whitelist: a # one\n",
    "# 😀\nsandbox:\n  whitelist: [a, 'b'] # one\n",
    "sandbox:\n  whitelist: [\n    a, # one\n    b # two\n  ]\n",
    "sandbox:\n  whitelist:\n  - a # one\n  # two\n  - b\n  timeout: 5\n",
    "sandbox:\n  whitelist:\n    - a\n    -\n    - b",
    "cells:\n  a:\n    text: |\n      # not a comment\n      words\n",
    "sandbox:\n  backend: >-\n    auto\n\n# one\nworkspace: w\n",
]
NAMES = st.lists(
    st.sampled_from(["a", "b", "no", "12", "x: y", "#z", "天气", "a b/c.py", "[", "'\"", "l\nm", "😀"]),
    unique=True,
    max_size=3,
)


def without_whitelist(text):
    data = yaml.safe_load(text) or {}
    sandbox = data.pop("sandbox", None) or {}
    return data, {key: value for key, value in sandbox.items() if key != "whitelist"}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("document", DOCUMENTS)
def test_a_list_changes_and_all_else_stays(document, newline):
    @given(st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=3))
    def check(steps):
        editor = SettingsEditor("\ufeff" + document.replace("\n", newline), Path("/home"))
        for add, remove in steps:
            remove = [name for name in remove if name not in add]
            expected = {*editor.settings.sandbox.whitelist, *add} - {*remove}
            editor.update_list(WHITELIST, add, remove)
            assert sorted(editor.settings.sandbox.whitelist) == sorted(expected)
        assert editor.text.startswith("\ufeff")
        assert without_whitelist(editor.text) == without_whitelist(document)
        assert re.findall(r"# [\w😀]+", editor.text) == re.findall(r"# [\w😀]+", document)
        assert "\n" not in document or {*re.findall(r"\r?\n", editor.text)} == {newline}

    check()


@pytest.mark.parametrize("document", DOCUMENTS)
def test_setting_a_deep_key(document):
    editor = SettingsEditor(document, Path("/home"))
    before = editor.settings
    for value in (True, False):
        editor.set(["sandbox", "grants", "my cell", "network"], value)
        assert editor.settings.sandbox.grants["my cell"].network is value

    assert (editor.settings.sandbox.whitelist, editor.settings.cells) == (before.sandbox.whitelist, before.cells)


def add_name(editor):
    editor.update_list(["disabled_components"], ["a"])


def test_the_mode_and_a_symlink_survive(home, tmp_path):
    (real := tmp_path / "real.yaml").write_text("# mine\n")
    real.chmod(0o600)
    (home.path / "settings.yaml").symlink_to(real)
    edit_settings(home.path, add_name)

    assert (home.path / "settings.yaml").is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("# mine\ndisabled_components:\n  - a\n", 0o600)


@pytest.mark.parametrize(
    "text",
    ["sandbox: [", "enabled_components: &same [b]\ndisabled_components: *same", "<<: {disabled_components: [b]}"],
)
def test_a_file_that_cant_be_changed_safely_is_left_alone(home, text):
    file = home.settings(text)
    with pytest.raises(SettingsError):
        edit_settings(home.path, add_name)
    assert file.read_text() == text


def test_a_value_goes_under_its_own_key_in_a_flow_mapping_that_spans_lines():
    editor = SettingsEditor("{\n  sandbox: ,cells: {\n  }}\n", Path("/home"))
    editor.set(["sandbox", "timeout"], None)

    assert yaml.safe_load(editor.text) == {"sandbox": {"timeout": None}, "cells": {}}


def test_what_a_person_saves_while_the_disk_syncs_is_kept(home, monkeypatch):
    home.settings("auto_enable: true\n")
    file, saves = home.path / "settings.yaml", ["auto_enable: false\n"]

    def save_once(descriptor):
        if saves and os.path.dirname(os.readlink(f"/proc/self/fd/{descriptor}")) == str(home.path):
            file.write_text(saves.pop())

    monkeypatch.setattr(os, "fsync", save_once)
    edit_settings(home.path, lambda editor: editor.set(["workspace"], "files"))

    assert file.read_text() == "auto_enable: false\nworkspace: files\n"
