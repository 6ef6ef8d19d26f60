"""The built-in cells and our plugins use only what anyone's may, which proves that the public API is enough."""

import ast
from importlib import import_module

import pytest

import cellhost
from support import ROOT

SOURCES = [*ROOT.glob("components/**/*.py"), *ROOT.glob("plugins/*/src/**/*.py")]
TESTS = [*ROOT.glob("plugins/*/tests/**/*.py")]


def is_exported(name):
    """Of these packages, only what `__all__` lists is public."""
    _, package, *rest = name.split(".")
    return package not in ("agent", "models") or not rest or rest[0] in import_module(f"cellhost.{package}").__all__


def private_imports(code, packages):
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    public = {*cellhost.__all__, *packages}
    return [
        name
        for name in names
        if name.startswith("cellhost.")
        and name != "cellhost.__version__"
        and (name.split(".")[1] not in public or "._" in name or not is_exported(name))
    ]


@pytest.mark.parametrize(
    ("files", "packages"),
    [(SOURCES, ["authoring", "models", "toolkit"]), (TESTS, ["agent", "models", "toolkit", "testing"])],
)
def test_only_public_names_are_imported(files, packages):
    found = {str(file.relative_to(ROOT)): private_imports(file.read_bytes(), packages) for file in files}

    assert found
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    [
        "import cellhost.host",
        "from cellhost import registry",
        "from cellhost.testing import model",
        "from cellhost.authoring.layout import _hops",
        "from cellhost.models.failures import explain",
        "def later():\n    from cellhost.errors import shorten",
    ],
)
def test_a_private_import_is_noticed(code):
    assert private_imports(code, ["models", "toolkit"])
