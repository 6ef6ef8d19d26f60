"""The `cellhost` fixture. pytest loads this in every project, so it imports the host only when used."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cellhost.testing.home import TemporaryHome


@pytest.fixture
def cellhost(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator["TemporaryHome"]:
    """A throwaway home with the project's components/ and the installed cells, confined as in production."""
    from cellhost.testing.home import TemporaryHome

    path: Path = tmp_path_factory.mktemp("cellhost")
    if (components := request.config.rootpath / "components").is_dir():
        shutil.copytree(components, path / "components", ignore_dangling_symlinks=True)
    with TemporaryHome(path) as home:
        yield home
