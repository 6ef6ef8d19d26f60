"""An answer of `file` is whole, or says what it lacks."""

import base64
import io
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import Cancellation
from support import wait_until
from support.pdfs import make_pdf


@pytest.fixture
def png():
    from PIL import Image

    Image.effect_noise((200, 200), 50).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def test_an_image_is_given_as_media(home, file, png):
    home.write("workspace/chart", png)
    home.write("workspace/logo.svg", "<svg />")
    block = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png).decode()}
    assert file("read", path="chart") == {"path": "chart", "image": block}
    assert file("read", path="logo.svg")["content"] == "<svg />"
    os.truncate(home.path / "workspace/chart", 1 << 32)
    assert file("read", path="chart")["error_type"] == "too_large"


def test_a_pdf_is_read_and_searched_as_its_text(home, file):
    path = home.write("workspace/a.pdf", stored := make_pdf(["first words", None, "a needle"]))
    result = file("read", path="a.pdf")
    assert re.fullmatch(r"\[Page 1\]\s+first words\s+\[Page 2\]\s+\[Page 3\]\s+a needle\s*", result["content"])
    assert (result["pages"], "page 2" in result["note"]) == (3, True)
    assert file("read", path="a.pdf", page=3)["content"].startswith("[Page 3]")
    [hit] = file("insight", query="needle", path="a.pdf")["hits"]
    assert file("read", path="a.pdf", offset=hit["line"] - 1)["content"].startswith("a needle")
    assert file("insight", query="needle")["skipped"][0]["paths"] == ["a.pdf"]
    assert not file("edit", path="a.pdf", old="first", new="1st")["success"]
    assert not file("write", path="a.pdf", content=result["content"])["success"]
    assert path.read_bytes() == stored


def test_a_notebook_is_read_and_edited_as_its_cells(home, file, png):
    plot = {
        "output_type": "display_data",
        "data": {"image/png": base64.b64encode(png).decode(), "text/plain": ["<Fig>"]},
    }
    error = {"output_type": "error", "ename": "E", "evalue": "", "traceback": ["\x1b[31mNameError\x1b[0m"]}
    cells = [
        {"cell_type": "markdown", "source": ["# Café"]},
        {"cell_type": "code", "source": ['x = "a"\n', "plot(x)"], "outputs": [plot, error]},
    ]

    def stored():
        return (json.dumps({"cells": cells, "nbformat": 4}, indent=1, ensure_ascii=False) + "\n").encode()

    path = home.write("workspace/a.ipynb", stored())
    content = file("read", path="a.ipynb")["content"]
    assert content == (
        '[Cell 1: markdown]\n# Café\n[Cell 2: code]\nx = "a"\nplot(x)\n'
        "[Output; its image/png isn't shown]\n<Fig>\n[Output]\nNameError\n"
    )
    assert [hit["line"] for hit in file("insight", query='"a"')["hits"]] == [4]
    assert "use `edit`" in file("write", path="a.ipynb", content=content)["error"]
    assert "note" not in file("edit", path="a.ipynb", old='"a"\nplot', new='"b"\ny = 1\nplot')
    cells[1]["source"] = ['x = "b"\n', "y = 1\n", "plot(x)"]
    assert path.read_bytes() == stored()
    assert file("read", path="a.ipynb", encoding="utf-8", limit=2)["content"] == '{\n "cells": [\n'


def test_what_a_notebook_does_not_show_is_told_of_and_kept(home, file):
    source = f"A plot: ![](data:image/png;base64,{'QUJD' * 50_000})"
    table = {"data": {"text/html": "<td>needle</td>"}}
    cells = [{"cell_type": "markdown", "source": source}, {"cell_type": "code", "outputs": [table]}]
    path = home.write("workspace/a.ipynb", json.dumps({"cells": cells}))
    assert "base64,[200,000 characters aren't shown])\n[Cell 2" in file("read", path="a.ipynb")["content"]
    assert "set `encoding`" in file("insight", query="needle")["note"]
    assert file("insight", query="needle", encoding="utf-8")["total"] == 1
    file("edit", path="a.ipynb", old="A plot", new="Tides")
    assert json.loads(path.read_text())["cells"][0]["source"] == source.replace("A plot", "Tides")


def test_a_search_takes_in_hidden_files_and_lists_what_it_skipped(home, file):
    for name in (".github/workflows/ci.yml", ".gitignore", ".git/description", "web/node_modules/a.js"):
        home.write(f"workspace/{name}", "needle")
    home.write("workspace/blob", b"\0needle")
    (home.path / "workspace/link").symlink_to(".gitignore")
    os.mkfifo(home.path / "workspace/pipe")
    found = file("insight", query="needle")
    assert [hit["path"] for hit in found["hits"]] == [".github/workflows/ci.yml", ".gitignore"]
    skipped = [path for item in found["skipped"] for path in item["paths"]]
    assert sorted(skipped) == [".git", "blob", "link", "pipe", "web/node_modules"]
    assert file("fs", action="list", recursive=True)["skipped"][0]["paths"] == [".git", "web/node_modules"]
    for arguments in ({"path": "web/node_modules"}, {"path": "link"}, {"pattern": "**/node_modules/*"}):
        assert file("insight", query="needle", **arguments)["total"] == 1


def test_patterns_are_globs_and_one_that_fits_nothing_says_so(home, file):
    for name in ("a.py", "src/b.py", "src/xb.py", "src/deep/b.py", "src/tests/c.ts", "d.JS"):
        home.write(f"workspace/{name}", "needle")
    for pattern, names in {
        "*.py": ["a.py", "src/b.py", "src/deep/b.py", "src/xb.py"],
        "./src/*.py": ["src/b.py", "src/xb.py"],
        "src/**/b.py": ["src/b.py", "src/deep/b.py"],
        "**/tests/*": ["src/tests/c.ts"],
        "*.{ts,JS}": ["d.JS", "src/tests/c.ts"],
    }.items():
        assert [hit["path"] for hit in file("insight", query="needle", pattern=pattern)["hits"]] == names
    assert file("insight", query="needle", ext="js, .ts")["total"] == 2
    assert file("fs", action="list", pattern="src/*.py")["total"] == 2
    assert "`pattern`" in file("insight", query="needle", pattern="*.rs")["note"]
    assert "`pattern`" in file("fs", action="list", pattern="*.ts")["note"]
    assert "plain text" in file("insight", query="needle|pin")["note"]
    assert "Only definitions" in file("insight", path="src/tests/c.ts")["note"]
    assert "after 1 lines" in file("read", path="a.py", offset=5)["note"]
    home.write(os.fsdecode(b"workspace/caf\xe9"), "")
    assert "aren't UTF-8" in file("fs", action="list")["note"]
    assert not file("fs", action="mkdir", path="x", files={"a": ""})["success"]


def test_a_search_finds_each_line_wherever_it_falls(home, file):
    filler = st.sampled_from([0, 1, 150, 65_200, 65_329, 65_533]).map(lambda size: "x" * size)

    @given(st.lists(st.one_of(filler, st.sampled_from(["\n", "needle", "NEEDLE\n"])), max_size=10))
    def check(parts):
        home.write("workspace/a.txt", (text := "".join(parts)).encode())
        hits = file("insight", query="needle", path="a.txt")["hits"]
        lines = [number for number, line in enumerate(text.lower().split("\n"), 1) if "needle" in line]
        assert [hit["line"] for hit in hits] == lines
        assert all("needle" in hit["text"].lower() for hit in hits)

    check()
    home.write("workspace/a.txt", b"one\r\ncafe\xcc\x81\r\nthree")
    assert file("insight", query="caf\xe9\nthree")["hits"] == [{"path": "a.txt", "line": 2, "text": "cafe\u0301"}]


@pytest.mark.parametrize("arguments", [{"command": "insight", "query": "z"}, {"command": "read", "offset": 10**9}])
def test_going_through_a_vast_file_can_be_stopped(home, arguments):
    os.truncate(path := home.write("workspace/vast.txt", "text\n" * 2000), 1 << 40)
    host, cancellation = home.host(), Cancellation()
    arguments = arguments | {"path": "vast.txt"}
    with ThreadPoolExecutor() as pool:
        result = pool.submit(host.call, "file", arguments, cancellation=cancellation)
        wait_until(lambda: str(path) in (os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")))
        cancellation.cancel()
        assert result.result(30)["cancelled"]
    home.settings("sandbox: {grants: {file: {timeout: 0.2}}}")
    host.reload()
    assert host.call("file", arguments)["error_type"] == "timeout"
