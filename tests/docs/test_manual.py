"""The manual's code runs, and its reference has every name."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import msgspec
import pytest
from uv import find_uv_bin

import cellhost
from cellhost import hookspecs
from cellhost.cli import main
from cellhost.discovery.reserved import BUILTIN_CELLS, RESERVED_TOOLS
from cellhost.settings.reading import parse
from support import ROOT

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.glob("*.md"), *ROOT.glob("plugins/*/README.md")]
BLOCK = re.compile(r"(?:Save this as `(?P<file>[^`]+)`:\n\n)?^```(?P<language>\w+)\n(?P<code>.*?)^```", re.M | re.S)


@pytest.mark.parametrize("page", ["write-a-cell.md", "publish-a-package.md", "hooks.md", "host.md", "toolkit.md"])
def test_a_page_does_what_it_says(home, venv, page):
    offline_pip = [
        find_uv_bin(),
        "pip",
        "install",
        "--python",
        venv.python,
        "--offline",
        "--no-deps",
        "--no-build-isolation",
    ]
    programs = {name: shlex.join([venv.python, "-m", name]) for name in ("cellhost", "pytest")}
    for name, command in (programs | {"pip": f"shift; {shlex.join(offline_pip)}"}).items():
        (venv.path / "bin" / name).write_text(f'#!/bin/sh\n{command} "$@"\n')
        (venv.path / "bin" / name).chmod(0o755)
    environment, folder = os.environ | {"PATH": f"{venv.path / 'bin'}:{os.environ['PATH']}"}, home.path

    def run(command):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    blocks = list(BLOCK.finditer((DOCS / page).read_text()))
    assert blocks
    for block in blocks:
        if block["file"]:
            home.write(block["file"], block["code"])
        elif block["language"] == "python":
            run([venv.python, "-c", block["code"]])
        elif block["language"] == "toml":
            assert block["code"] in (folder / "pyproject.toml").read_text()
        for step in block["code"].split("$ ")[1:] if block["language"] == "console" else ():
            line, _, shown = step.partition("\n")
            if line.startswith("cd "):
                folder /= line.removeprefix("cd ")
            else:
                assert run(shlex.split(line.removesuffix(" pytest"))).endswith(shown)


def setting_names(shape):
    if isinstance(shape, msgspec.inspect.DictType):
        yield from setting_names(shape.value_type)
    for field in getattr(shape, "fields", ()):
        yield field.name
        yield from setting_names(field.type)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("hooks.md", [name for name in vars(hookspecs) if name.startswith("cellhost_")]),
        ("settings.md", {*setting_names(msgspec.inspect.type_info(cellhost.Settings))} - {"home"}),
        ("cli.md", main.list_commands(None)),
        ("built-in-cells.md", [*BUILTIN_CELLS.values(), *RESERVED_TOOLS]),
        ("from-cellium.md", [*BUILTIN_CELLS.values(), *RESERVED_TOOLS]),
        ("api.md", cellhost.__all__),
    ],
)
def test_every_name_has_an_entry(page, names):
    text = (DOCS / page).read_text()
    assert [name for name in names if not re.search(rf"`@?{name}\b", text)] == []


def test_every_public_name_imports():
    assert all(getattr(cellhost, name) for name in cellhost.__all__)


def test_the_example_settings_are_valid():
    [example] = [block["code"] for block in BLOCK.finditer((DOCS / "settings.md").read_text())]
    assert parse(example, Path("/home")).sandbox.grants["weather"].network


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_scripts_that_a_page_runs_exist(page):
    scripts = re.findall(r"python3? ([\w-]+/[\w/-]+\.py)", page.read_text())

    assert [script for script in scripts if not (ROOT / script).exists()] == []


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    readme = (ROOT / "README.md").read_text()

    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []
    assert f"$ {(ROOT / '.ci' / 'run').read_text().splitlines()[-1]}\n" in readme
