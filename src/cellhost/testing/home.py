"""A home for one test of a cell."""

import os
import shutil
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from cellhost.errors import Result
from cellhost.host import Host
from cellhost.records.policies import Grant
from cellhost.records.values import to_json
from cellhost.schema.addressing import address
from cellhost.settings.editing import edit_settings


class TemporaryHome(ExitStack):
    """It starts with no grants and no settings. The packages that a cell declares are installed unasked."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.workspace = path / "workspace"
        self.workspace.mkdir(parents=True, exist_ok=True)
        (path / "components").mkdir(exist_ok=True)

    @cached_property
    def host(self) -> Host:
        return self.enter_context(Host(self.path, watch=False, approve=lambda asked: asked.kind == "install" or None))

    def add(self, *sources: str | Path) -> None:
        """Copy cell files, helpers or package folders into components/."""
        for source in map(Path, sources):
            target = self.path / "components" / Path(os.path.abspath(source)).name
            if source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
            else:
                shutil.copyfile(source, target)
        self.host.reload()

    def grant(self, source_name: str, **rights: Any) -> None:
        """Widen a source's rights, with the keys of `grants` in settings.yaml."""
        self.host.grant(source_name, msgspec.json.decode(to_json(rights), type=Grant))

    def configure(self, source_name: str, **config: Any) -> None:
        """Set a source's `self.config`."""
        edit_settings(
            self.path, lambda editor: editor.set(["cells", source_name], msgspec.json.decode(to_json(config)))
        )
        self.host.reload()

    def call(self, target: str, /, **arguments: Any) -> Result:
        """Call `tool` or `tool.command`. A failure is a result, but a cell that didn't load fails the test."""
        __tracebackhide__ = True
        tool, _, command = target.partition(".")
        tool, selection = address(self.host.cells(), tool, command) if command else (tool, {})
        result = self.host.call(tool, arguments | selection)
        if (cell := self.host.cells().get(tool)) and cell.load_error:  # An older version has answered.
            raise AssertionError(cell.load_error)
        if not cell:
            raise AssertionError("\n".join([result["error"], *map(str, self.host.errors())]))
        return result
