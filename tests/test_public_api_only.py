"""The public API is small and documented. The built-in cells and our plugins use no more, which proves it enough."""

import ast
import re
from importlib import import_module

import pytest

import cellhost
from cellhost import authoring
from support import ROOT

SOURCES = [*ROOT.glob("components/**/*.py"), *ROOT.glob("plugins/*/src/**/*.py")]
TESTS = [*ROOT.glob("plugins/*/tests/**/*.py"), *ROOT.glob("examples/*.py")]
TOOLKIT = {file.stem: ast.parse(file.read_bytes()) for file in ROOT.glob("src/cellhost/toolkit/*.py")}


def public_definitions(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            name = child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            name = child.id
        else:
            yield from public_definitions(child)
            continue
        if not name.startswith("_"):
            yield name


HELPERS = [
    f"{module}.{name}"
    for module, tree in TOOLKIT.items()
    if module == "__init__" or not module.startswith("_")
    for name in public_definitions(tree)
]


def is_public(name, packages):
    _, first, *rest = name.split(".")
    if first not in packages:
        return first in (*cellhost.__all__, "__version__")
    if first == "toolkit":
        return ".".join(rest[:2]) in HELPERS or (len(rest) == 1 and rest[0] in {h.split(".")[0] for h in HELPERS})
    if first == "testing":
        return "._" not in name
    return not rest or rest[0] in import_module(f"cellhost.{first}").__all__


def private_names(code, packages):
    """Those that are imported, and those that are read from something imported."""
    nodes = list(ast.walk(ast.parse(code)))
    imported = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imported += [(alias.asname or alias.name, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported += [(alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names]
    origins = dict(imported)
    names = [name for _, name in imported] + [
        f"{origins[owner]}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) in origins
    ]
    return [name for name in names if name.startswith("cellhost.") and not is_public(name, packages)]


@pytest.mark.parametrize(
    ("files", "packages"),
    [(SOURCES, ["authoring", "models", "toolkit"]), (TESTS, ["agent", "models", "toolkit", "testing"])],
)
def test_only_public_names_are_imported(files, packages):
    found = {str(file.relative_to(ROOT)): private_names(file.read_bytes(), packages) for file in files}

    assert found
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    [
        "import cellhost.host",
        "from cellhost import registry",
        "from cellhost.testing import model",
        "from cellhost.authoring.layout import _hops",
        "from cellhost.authoring import templates",
        "from cellhost import authoring\nauthoring.layout.Layout",
        "from cellhost.models.failures import explain",
        "from cellhost.toolkit.redaction import secrets_in",
        "from cellhost.toolkit import http\nhttp.Cutoff",
        "from cellhost.toolkit._transport import Cutoff",
        "def later():\n    from cellhost.errors import shorten",
    ],
)
def test_a_private_import_is_noticed(code):
    assert private_names(code, ["authoring", "models", "toolkit"])


def test_the_toolkit_has_at_most_25_helpers_and_its_page_lists_each_once():
    listed = re.findall(r"^\| `(\w+\.\w+)", (ROOT / "docs/toolkit.md").read_text(), re.M)

    assert 0 < len(HELPERS) <= 25
    assert sorted(listed) == sorted(HELPERS)


@pytest.mark.parametrize("module", TOOLKIT)
def test_the_toolkit_exports_nothing_that_it_imports(module):
    aliases = [node for node in ast.walk(TOOLKIT[module]) if isinstance(node, ast.alias)]

    assert [alias.name for alias in aliases if alias.asname == alias.name] == []
    assert "__all__" not in ast.unparse(TOOLKIT[module])


def test_every_authoring_name_imports_and_is_documented():
    section = (ROOT / "docs/api.md").read_text().partition("## Tools that change cells")[2]

    assert all(getattr(authoring, name) for name in authoring.__all__)
    assert sorted(re.findall(r"^\| `(\w+)", section, re.M)) == authoring.__all__
