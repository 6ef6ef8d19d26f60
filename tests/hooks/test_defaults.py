"""The default plugins have nothing that another plugin lacks."""

from dataclasses import dataclass

import msgspec
import pytest

from cellhost import CellSpec, CommandSpec, Description, Sandbox, Source, WatchedFolder, Worker, hookimpl
from cellhost.calls import inference
from cellhost.discovery import packages
from cellhost.discovery.builtin import BuiltinDiscovery
from cellhost.discovery.folder import FolderDiscovery
from cellhost.mcp.discovery import McpDiscovery
from cellhost.schema import commands, tool
from support import own_tools, wait_until
from support.built_ins import only_built_ins

_built_ins = only_built_ins()
DEFAULTS = {
    "builtin-cells": BuiltinDiscovery,
    "folder": FolderDiscovery,
    "entry-points": packages,
    "mcp": McpDiscovery,
    "command-schema": commands,
    "flat-tool": tool,
    "inference": inference,
}


def test_the_defaults_do_the_same_when_given_as_any_plugin_is(home):
    home.cell("store", "def _cmd_get(self, key: str): return key\ndef _cmd_count(self): ...")
    with home.host() as host:
        usual = host.tools()
    home.settings(f"blocked_plugins: [{', '.join(DEFAULTS)}]")
    assert home.host().tools() == []

    host = home.host(plugins=DEFAULTS.values())
    assert (host.tools(), host.errors(), host.call("store", {"key": "a"})) == (usual, [], {"result": "a"})


def test_a_plugin_keeps_an_answer_between_starts(home):
    found = []

    @dataclass  # Which has no hash.
    class Remembers:
        @hookimpl
        def cellhost_discover(self, host):
            found.append([host.cache.get("mine", key, msgspec.json.Decoder(int)) for key in ("v1", "v2")])
            host.cache.put("mine", "v1", 7)

    for _ in range(2):
        home.host(plugins=[Remembers()]).close()
    assert found == [[None, None], [7, None]]


def test_a_plugin_that_fails_to_name_its_files_is_a_load_error(home):
    host = home.host(plugins=[type("Faulty", (), {"cellhost_watch": hookimpl(lambda self: 1 / 0)})()], watch=True)

    [error] = host.errors()
    assert "Plugin Faulty failed: ZeroDivisionError" in error.message


def test_cells_that_are_no_classes_are_told_apart_by_their_keys(home):
    class Functions(Sandbox, Worker):
        def start(self, key):
            return self

        def describe(self):
            return Description(tuple(CellSpec(name, commands=(CommandSpec("call"),), key=f"#{name}") for name in "ab"))

        def call(self, key, call):
            return {"key": key}

        def kill(self): ...

    source = Source(name="functions", origin="functions", sandbox=Functions())
    host = home.host(plugins=[type("Finds", (), {"cellhost_discover": hookimpl(lambda self: [source])})()])

    assert [host.call(name) for name in own_tools(host)] == [{"key": "#a"}, {"key": "#b"}]


@pytest.mark.parametrize("by", ["events", "polling"])
def test_a_plugin_s_folder_is_watched_as_components_is(home, tmp_path, monkeypatch, by):
    (root := tmp_path / "recipes").mkdir()
    (folder := tmp_path / "linked" if by == "polling" else root / "deep").mkdir()
    if by == "polling":
        (root / "deep").symlink_to(folder)
    else:
        monkeypatch.setattr("cellhost.registry.watcher.Poller.changes", lambda *_, **__: {})
    heard = set()

    class Recipes:
        @hookimpl
        def cellhost_watch(self):
            return [WatchedFolder(root, lambda path: path.suffix == ".toml", lambda: (root / "deep").glob("*.toml"))]

        @hookimpl
        def cellhost_discover(self, changed):
            heard.update(changed or ())

    home.host(plugins=[Recipes], watch=True)
    (folder / "notes.txt").write_text("")
    (folder / "soup.toml").write_text("")

    wait_until(lambda: root / "deep/soup.toml" in heard)
    assert root / "deep/notes.txt" not in heard
