import keyword
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from cellhost.authoring.templates import cell_name_for, class_name_for, render_greeter
from cellhost.cli.hosting import home_folder
from cellhost.cli.output import echo
from cellhost.errors import CellhostError
from cellhost.settings.grants import cellhost_command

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
        texts = {"pyproject.toml": _PROJECT, "README.md": _README, f"tests/test_{cell}.py": _TEST}
        files = {path: Template(text).substitute(words) for path, text in texts.items()}
        _write(root, files | {f"src/{module}/__init__.py": render_greeter(cell)}, must_be_new=[root])
        echo(f"Made {root}/. Try: cd {root} && pip install -e . pytest && pytest")
    else:
        root = (home := home_folder()) / "components"
        _write(root, {f"{cell}.py": render_greeter(cell)}, must_be_new=[root / f"{cell}.py", root / cell])
        echo(f"Made components/{cell}.py. Try: {cellhost_command(home, 'call', f'{cell}.greet', 'name=Ada')}")


def _is_taken(module: str) -> bool:
    """A mere folder of that name has no origin."""
    return keyword.iskeyword(module) or bool((found := find_spec(module)) and found.origin)


def _write(root: Path, files: dict[str, str], must_be_new: list[Path]) -> None:
    for path in must_be_new:
        if path.exists() or path.is_symlink():
            raise CellhostError(f"{path} is there already.")
    for relative, text in files.items():
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        (root / relative).write_text(text, "utf-8")
