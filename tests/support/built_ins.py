"""Chooses the built-in cells that a test's hosts find."""

import pytest

from cellhost.discovery.builtin import RESERVED_TOOLS, BuiltinDiscovery, builtin_dir


def find_built_ins_in(folder, monkeypatch):
    def start(self, cache):
        _start(self, cache)
        self._root = folder

    monkeypatch.setattr(BuiltinDiscovery, "__init__", start)


def only_built_ins(*entries):
    """A fixture that leaves only these and the reserved tools, since describing is most of what a short test costs."""

    @pytest.fixture(autouse=True)
    def fixture(tmp_path_factory, monkeypatch):
        folder = tmp_path_factory.mktemp("built-ins")
        for entry in {*entries, *RESERVED_TOOLS, "_workspace"}:
            (folder / entry).symlink_to(builtin_dir() / entry)
        find_built_ins_in(folder, monkeypatch)

    return fixture


_start = BuiltinDiscovery.__init__
