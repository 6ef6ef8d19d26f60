"""Chooses the built-in cells that a test's hosts find."""

import pytest

from cellhost.discovery.builtin import BuiltinDiscovery, builtin_dir
from cellhost.discovery.reserved import RESERVED_TOOLS


def find_built_ins_in(folder, monkeypatch):
    def start(self):
        _start(self)
        self._root = folder

    monkeypatch.setattr(BuiltinDiscovery, "__init__", start)


def only_built_ins(*entries):
    """A fixture that leaves only these, the reserved tools and helpers, since describing is most of a test's cost."""

    @pytest.fixture(autouse=True)
    def fixture(tmp_path_factory, monkeypatch):
        folder = tmp_path_factory.mktemp("built-ins")
        helpers = [path.name for path in builtin_dir().glob("_[!_]*")]
        for entry in {*entries, *RESERVED_TOOLS, *helpers}:
            (folder / entry).symlink_to(builtin_dir() / entry)
        find_built_ins_in(folder, monkeypatch)

    return fixture


_start = BuiltinDiscovery.__init__
