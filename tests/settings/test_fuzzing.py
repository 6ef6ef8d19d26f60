"""The reader and the editor, on files in any mix of YAML's styles."""

import json
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

import yaml
from hypothesis import given
from hypothesis import strategies as st

from cellhost import SettingsError
from cellhost.settings.editing import SettingsEditor
from cellhost.settings.reading import parse

HOME = Path("/home")

WORDS = st.sampled_from(["a", "b", "no", "x: y", "#z", "天😀", "- a", "a,b", "l\nm", "\x85", "\u2028", "\x7f", "a.py"])
LISTS = st.lists(WORDS, unique=True, max_size=3)
SOURCES = st.sampled_from(["one", "two", "my cell"])
GRANTS = st.fixed_dictionaries({}, optional={"network": st.booleans(), "read": LISTS, "env": st.none() | LISTS})
SANDBOXES = st.fixed_dictionaries(
    {}, optional={"timeout": st.just(5), "whitelist": LISTS, "grants": st.dictionaries(SOURCES, st.none() | GRANTS)}
)
DOCUMENTS = st.fixed_dictionaries(
    {},
    optional={
        "enabled_components": st.none() | LISTS,
        "sandbox": st.none() | SANDBOXES,
        "cells": st.dictionaries(SOURCES, st.dictionaries(st.sampled_from(["k", "l"]), WORDS | LISTS)),
    },
)
LIST_KEYS = st.sampled_from([["enabled_components"], ["sandbox", "whitelist"], ["sandbox", "grants", "one", "read"]])
VALUE_CHANGES = st.one_of(
    st.tuples(SOURCES.map(lambda name: ["sandbox", "grants", name, "network"]), st.booleans()),
    st.tuples(SOURCES.map(lambda name: ["cells", name]), st.dictionaries(WORDS, WORDS | LISTS, max_size=2)),
    st.tuples(st.just(["sandbox", "timeout"]), st.sampled_from([None, 7, 1e-05])),
)


class Writer:
    """Writes data as a person might, with a numbered comment here and there."""

    def __init__(self, random):
        self._random, self._numbers = random, count()

    def document(self, data):
        pick = self._random.choice
        body = self._block(data, pick([0, 0, 2])) if data and pick([1, 1, 0]) else self._flow(data, 0) + "\n"
        text = pick(["", "---\n", f"{self._comment()}\n"]) + body + pick(["", "...\n", f"{self._comment()}\n"])
        return pick(["", "\ufeff"]) + text.removesuffix(pick(["", "\n"])).replace("\n", pick(["\n", "\r\n"]))

    def _comment(self):
        return self._random.choice(["", f" # c{next(self._numbers)}"])

    def _block(self, value, indent):
        if isinstance(value, list):
            return "".join(f"{' ' * indent}- {self._flow(item, indent)}{self._comment()}\n" for item in value)
        text = ""
        for key, item in value.items():
            text += f"{' ' * indent}{self._flow(key, indent)}:"
            if item and isinstance(item, dict | list) and self._random.random() < 0.7:
                step = self._random.choice([2, 4, 0 if isinstance(item, list) else 1])
                text += f"{self._comment()}\n{self._block(item, indent + step)}"
            else:
                text += f" {self._flow(item, indent)}{self._comment()}\n"
            text += self._random.choice(["", "", f"{self._comment()}\n"])
        return text

    def _flow(self, value, indent):
        pick = self._random.choice
        if value is None:
            return pick(["", "~", "null"])
        if not isinstance(value, dict | list):
            plain = isinstance(value, str) and re.fullmatch(r"(?!no$)[\w .]+", value) and pick([1, 1, 0])
            return value if plain else json.dumps(value, ensure_ascii=value != "天😀")
        is_list = isinstance(value, list)
        items = [
            self._flow(item, indent) + ("" if is_list else f": {self._flow(value[item], indent)}") for item in value
        ]
        gaps = [pick(["", " ", f"{self._comment()}\n{' ' * (indent + 2)}"]) for _ in range(len(items) + 1)]
        inside = ",".join(map(str.__add__, gaps, items)) + (pick(["", ","]) if items else "") + gaps[-1]
        return f"[{inside}]" if is_list else f"{{{inside}}}"


def section(data, keys):
    for key in keys[:-1]:
        data[key] = data.get(key) or {}
        data = data[key]
    return data


def meaning(data):
    return parse(yaml.safe_dump(data), HOME)


@given(DOCUMENTS, st.randoms(use_true_random=True), st.lists(st.tuples(LIST_KEYS, LISTS, LISTS), max_size=3))
def test_a_change_to_a_list_keeps_every_other_value_and_comment(data, random, changes):
    editor = SettingsEditor(text := Writer(random).document(data), HOME)
    for keys, add, remove in changes:
        before = section(json.loads(json.dumps(data)), keys).get(keys[-1]) or []
        remove = [word for word in remove if word not in add]
        editor.update_list(keys, add, remove)
        after = section(yaml.safe_load(editor.text), keys).get(keys[-1]) or []
        assert sorted(after) == sorted({*before, *add} - {*remove})
        if after != before:
            section(data, keys)[keys[-1]] = after
        assert parse(editor.text, HOME) == editor.settings == meaning(data)
    assert re.findall(r"# c\d+", editor.text) == re.findall(r"# c\d+", text)


@given(DOCUMENTS, st.randoms(use_true_random=True), st.lists(VALUE_CHANGES, min_size=1, max_size=3))
def test_a_new_value_keeps_every_other(data, random, changes):
    editor = SettingsEditor(Writer(random).document(data), HOME)
    for keys, value in changes:
        editor.set(keys, value)
        section(data, keys)[keys[-1]] = value
        assert parse(editor.text, HOME) == meaning(data)


@given(DOCUMENTS, st.randoms(use_true_random=True))
def test_a_damaged_file_is_read_or_refused_in_words(data, random):
    text = Writer(random).document(data)
    for _ in range(3):
        at = random.randrange(len(text) + 1)
        slip = random.choice([*":-[]{},#&*!|>'\"%@?\t\n\r\0\xa0\ufeff", "", "<<: ", "&a ", "*a ", "!!int ", "---\n"])
        text = text[:at] + slip + text[at + random.randrange(3) :]
        with suppress(SettingsError):
            editor = SettingsEditor(text, HOME)
            editor.update_list(["enabled_components"], ["new"], ["a"])
            assert {"new", "a"} & {*parse(editor.text, HOME).enabled_components} == {"new"}
