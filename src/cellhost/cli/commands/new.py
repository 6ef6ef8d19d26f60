import keyword
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from cellhost.authoring.templates import cell_name_for, class_name_for
from cellhost.cli.hosting import home_folder
from cellhost.errors import CellhostError
from cellhost.settings.grants import cellhost_command

_CELL = '''\
from cellhost import BaseCell


class $class_name(BaseCell):
    """Says hello. The model reads this, so say what the tool is for."""

    cell_name = "$cell"

    def _cmd_greet(self, name: str, excited: bool = True) -> dict[str, str]:
        """Greet someone.

        Args:
            name: Who to greet.
            excited: Whether to end with an exclamation mark.
        """
        return {"greeting": f"Hello, {name}{'!' if excited else '.'}"}
'''
_PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "$package"
version = "0.1.0"
readme = "README.md"
requires-python = ">=3.11"
dependencies = ["cellhost"]

[project.entry-points."cellhost.cells"]
$cell = "$module:$class_name"
"""
_TEST = """\
def test_greet(cellhost):
    assert cellhost.call("$cell.greet", name="Ada") == {"greeting": "Hello, Ada!"}
"""
_README = """\
# $package

Cells for cellhost.

```console
$$ pip install -e . pytest
$$ pytest
$$ cellhost call $cell.greet name=Ada
```
"""


@click.command("new")
@click.argument("name")
@click.option("--package", is_flag=True, help="Make an installable package, with a test, in the current folder.")
def command(name: str, package: bool) -> None:
    """Start a cell in components/, from a small one that works."""
    module = cell_name_for(name)
    cell = cell_name_for(module.removeprefix("cellhost_"))
    class_name = class_name_for(cell)
    if package and _is_taken(module):
        raise CellhostError(f"Python already has a use for the name {module!r}. Pick another, such as cellhost-{cell}.")
    words = {"package": module.replace("_", "-"), "module": module, "cell": cell, "class_name": class_name}
    if package:
        root = Path(words["package"])
        files = {"pyproject.toml": _PROJECT, "README.md": _README}
        files |= {f"src/{module}/__init__.py": _CELL, f"tests/test_{cell}.py": _TEST}
        _write(root, files, words, must_be_new=[root])
        click.echo(f"Made {root}/. Try: cd {root} && pip install -e . pytest && pytest")
    else:
        root = (home := home_folder()) / "components"
        _write(root, {f"{cell}.py": _CELL}, words, must_be_new=[root / f"{cell}.py", root / cell])
        click.echo(f"Made components/{cell}.py. Try: {cellhost_command(home, 'call', f'{cell}.greet', 'name=Ada')}")


def _is_taken(module: str) -> bool:
    """A mere folder of that name has no origin."""
    return keyword.iskeyword(module) or bool((found := find_spec(module)) and found.origin)


def _write(root: Path, files: dict[str, str], words: dict[str, str], must_be_new: list[Path]) -> None:
    for path in must_be_new:
        if path.exists() or path.is_symlink():
            raise CellhostError(f"{path} is there already.")
    for relative, template in files.items():
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        (root / relative).write_text(Template(template).substitute(words), "utf-8")
