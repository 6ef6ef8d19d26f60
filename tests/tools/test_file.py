import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from cellhost import is_failure
from cellhost.authoring import builtin_dir
from cellhost.toolkit.saved_files import SavedFiles
from support import cell_source


def test_write_read_and_edit(home, file):
    assert file("write", path="notes/天气.txt", content="one\ntwo\nthree\n") == {
        "success": True,
        "path": "notes/天气.txt",
    }
    assert file("edit", path=str(home.path / "workspace/notes/天气.txt"), old="two", new=r"\1")["replacements"] == 1
    assert file("read", path="notes/天气.txt", offset=1, limit=1) == {
        "path": "notes/天气.txt",
        "content": "\\1\n",
        "next_offset": 2,
    }
    assert "next_offset" not in file("read", path="notes/天气.txt", offset=2, limit=1)
    assert "doesn't exist" in file("read", path="missing")["error"]


def test_following_the_pages_gives_the_whole_file(home, file):
    text = "short\n" * 5000 + "长" * 150_000 + "\n" + "x" * 16_000 + "\nend"
    home.write("workspace/big.txt", text.encode())
    page, whole = {"next_offset": 0}, ""
    while "next_offset" in page:
        page = file("read", path="big.txt", offset=page["next_offset"], column=page.get("next_column", 0))
        assert len(page["content"]) <= 16_000
        whole += page["content"]
    assert whole == text


def test_an_edit_never_guesses(home, file):
    path = home.write("workspace/a.txt", "x\naaa\nx\n")
    assert "lines 1 and 3" in file("edit", path="a.txt", old="x", new="y")["error"]
    for old in ("aa", "", "absent"):
        assert file("edit", path="a.txt", old=old, new="y")["error_type"] == "invalid_arguments"
    assert file("edit", path="a.txt", old="x", new="y", replace_all=True)["replacements"] == 2
    assert path.read_text() == "y\naaa\ny\n"


@pytest.mark.parametrize("path", ["workspace/a.txt", "components/_a.py"])
def test_edits_that_run_together_all_land(home, file, path):
    target = home.write(path, "".join(f"old_{number} = 0\n" for number in range(12)))
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(lambda n: file("edit", path=str(target), old=f"old_{n} ", new=f"new_{n} "), range(12))
    assert all(result["success"] for result in results)
    assert "old" not in target.read_text()


def test_nothing_else_is_reachable(home, file, tmp_path):
    targets = [home.write(name, "# private") for name in ("settings.yaml", ".env", ".cellhost/x", "other", "../out")]
    home.write("workspace/a", "")
    home.write("components/_a.py", "")
    for number, target in enumerate(targets):
        links = [home.path / f"workspace/link{number}", home.path / f"components/link{number}.py"]
        for link in links:
            link.symlink_to(target)
        for path in map(str, (target, os.path.relpath(target, home.path / "workspace"), *links)):
            for result in (
                file("read", path=path),
                file("write", path=path, content="x"),
                file("edit", path=path, old="private", new="x"),
                file("insight", path=path),
                file("fs", action="exists", path=path),
                file("fs", action="create", files={path: "x"}),
            ):
                assert result["error_type"] == "denied", path
        assert file("fs", action="delete", path=str(target))["error_type"] == "denied"
        assert file("fs", action="delete", path=str(links[0]))["success"]
        assert target.read_text() == "# private"
    assert file("insight", query="private", path="components")["total"] == 0


def test_the_hosts_files_stay_private_when_they_are_links_into_reach(home, file):
    home.write("components/skills/keys/env", "KEY=private")
    (home.path / ".env").symlink_to("components/skills/keys/env")
    assert file("read", path="components/skills/keys/env")["error_type"] == "denied"
    assert file("fs", action="delete", path="components/skills", recursive=True)["error_type"] == "denied"
    assert file("insight", query="private", path="components")["hits"] == []


def test_a_components_link_to_the_home_is_refused(home, file):
    (home.path / "components").symlink_to(".")
    assert "holds the home" in file("write", path="components/a.py", content="")["error"]


def test_a_workspace_that_holds_the_home_is_refused(home):
    home.settings("workspace: .")
    assert "holds the home" in home.host().call("file", {"command": "write", "path": "a.py", "content": ""})["error"]


def test_skills_are_written_freely_but_shipped_ones_only_read(home, file):
    assert file("write", path="components/skills/mine/SKILL.md", content="# Mine")["success"]
    assert (home.path / "components/skills/mine/SKILL.md").read_text() == "# Mine"
    shipped = next((builtin_dir() / "skills").glob("*/SKILL.md"))
    assert file("read", path=str(shipped), limit=1)["content"] == "---\n"
    assert file("edit", path=str(shipped), old="text that it lacks", new="")["error_type"] == "denied"
    assert file("read", path=str(builtin_dir() / "component_builder.py"))["error_type"] == "denied"


def test_a_front_ends_first_component_goes_to_the_workspace_at_any_depth(home, file):
    home.write("components/_charts/__init__.py", "")
    file("fs", action="mkdir", path="components/forms")
    assert file("write", path="components/forms/Card.tsx", content="")["path"] == "./components/forms/Card.tsx"
    assert file("read", path="components/forms/Card.tsx")["content"] == ""
    assert file("write", path="components/_charts/a.js", content="")["path"] == str(
        home.path / "components/_charts/a.js"
    )


def test_a_components_folder_in_the_workspace_is_told_from_the_cells(home, file):
    assert file("write", path="components/Button.jsx", content="<b>")["path"] == "./components/Button.jsx"
    assert file("read", path="components/Button.jsx")["content"] == "<b>"
    assert file("write", path="components/ui/Card.jsx", content="")["path"] == "./components/ui/Card.jsx"
    assert file("fs", action="list", path="components")["total"] == 2
    assert "./components" in file("write", path="components/a.py", content="")["error"]
    assert not (home.path / "components").exists()
    home.write("components/_a.py", "A = 1")
    assert file("read", path="components/_a.py")["content"] == "A = 1"
    home.write("workspace/components/_a.py", "")
    assert file("read", path="components/_a.py")["error_type"] == "invalid_arguments"


def test_a_conversation_alone_reads_and_searches_what_it_saved(home):
    host = home.host()
    path = SavedFiles(host.settings, "a").save("long.txt", b"one\nneedle\n")
    other = SavedFiles(host.settings, "b").save("other.txt", b"needle")
    (path.parent / "link").symlink_to(other)

    def file(session_id, command, **arguments):
        return host.call("file", {"command": command, **arguments}, session_id=session_id)

    assert file("a", "read", path=str(path)) == {"path": str(path), "content": "one\nneedle\n"}
    assert [hit["path"] for hit in file("a", "insight", query="needle", path=str(path.parent))["hits"]] == [str(path)]
    for session_id, target in [("b", path), (None, path), ("a", path.parent / "link"), ("a", path.parent.parent)]:
        assert file(session_id, "read", path=str(target))["error_type"] == "denied"
        assert file(session_id, "insight", query="needle", path=str(target))["error_type"] == "denied"
    assert file("a", "write", path=str(path), content="")["error_type"] == "denied"
    assert file("a", "fs", action="delete", path=str(path))["error_type"] == "denied"


@pytest.mark.parametrize("name", [".env", "api/.env.local", "prod.env"])
def test_an_env_file_is_shown_only_after_a_yes(home, name):
    path = home.write(f"workspace/{name}", "KEY=hunter22\n")
    home.write("workspace/.env.example", "KEY=\n")
    (home.path / "workspace/alias").symlink_to(path)
    host = home.host()
    for arguments in (
        {"command": "read", "path": name},
        {"command": "read", "path": "alias"},
        {"command": "insight", "path": name, "query": "KEY"},
        {"command": "edit", "path": name, "old": "hunter22", "new": "hunter22"},
        {"command": "write", "path": name, "content": "KEY=hunter22\n"},
        {"command": "fs", "action": "create", "files": {name: "KEY=hunter22\n"}},
    ):
        refusal = host.call("file", arguments)
        assert (refusal["error_type"], "hunter22" in str(refusal)) == ("denied", False)
        assert not is_failure(host.call("file", arguments, approve=lambda asked: str(path) in asked.question))
    found = host.call("file", {"command": "insight", "query": "KEY"})
    assert [hit["path"] for hit in found["hits"]] == [".env.example"]
    assert [name] in [item["paths"] for item in found["skipped"]]


def test_fs(file):
    assert file("fs", action="create", path="p", files={"a.py": "1", "sub/b.py": "22", "c.md": ""})["total_files"] == 3
    assert file("fs", action="mkdir", path="p/empty")["success"]
    assert not file("fs", action="mkdir", path="x/y", parents=False)["success"]
    assert [entry["name"] for entry in file("fs", action="list", path="p")["entries"]] == [
        "a.py",
        "c.md",
        "empty",
        "sub",
    ]
    found = file("fs", action="list", path="p", pattern="**/*.py", recursive=True, detail=True)["entries"]
    assert [(entry["name"], entry["size"]) for entry in found] == [("a.py", 1), ("sub/b.py", 2)]
    assert file("fs", action="exists", path="p/sub")["type"] == "directory"
    for unsafe in ({"path": "p"}, {"recursive": True}, {"path": "p", "recursive": True, "pattern": "*.md"}):
        assert not file("fs", action="delete", **unsafe)["success"]
    assert file("fs", action="delete", path="p", recursive=True)["success"]
    assert file("fs", action="exists", path="p")["exists"] is False


def test_insight(home, file):
    home.write("workspace/a.py", "class Reader:\n    async def read_all(self):\n        return (  # a.*b\n")
    home.write("workspace/b.md", "# Title\n```\n# comment\n```\n" + "Needle\n" * 150)
    home.write("workspace/long.txt", "x" * 65_533 + "needle")
    home.write("workspace/blob.bin", b"\0needle")
    home.write("workspace/.git/c", "needle")
    assert [item["path"] for item in file("insight")["data"]] == ["a.py", "b.md", "blob.bin", "long.txt"]
    assert [(item["line"], item["name"]) for item in file("insight", path="a.py")["data"]] == [
        (1, "Reader"),
        (2, "read_all"),
    ]
    assert [item["name"] for item in file("insight", path="b.md")["data"]] == ["Title"]
    assert file("insight", query="READ_", mode="symbol")["total"] == 1
    assert [hit["line"] for hit in file("insight", query="a.*b")["hits"]] == [3]
    assert file("insight", query="needle", ext="txt")["total"] == 1
    first = file("insight", query="needle")
    assert (first["total"], len(file("insight", query="needle", offset=first["next_offset"])["hits"])) == (151, 51)


def test_a_write_to_a_cell_returns_with_its_commands_or_its_error(file):
    source = cell_source("adder", "def _cmd_add(self, a: int):\n    return a + 1")
    broken = file("write", path="components/adder.py", content=source.replace("a + 1", "a +"))
    assert "components/adder.py, line 7: SyntaxError" in broken["error"]
    assert (broken["saved"], broken["loaded"]) == (True, False)
    assert file("edit", path="components/adder.py", old="a +", new="a + 1")["tools"] == {"adder": ["add"]}
    assert "last good version" in file("edit", path="components/adder.py", old="(BaseCell)", new="(Nope)")["error"]
    assert file("fs", action="delete", path="components/adder.py")["tools"] == {}


def test_a_write_to_a_helper_reports_on_the_cells_that_import_it(home, file):
    source = cell_source("user", "def _cmd_get(self):\n    return VALUE", "from _util import VALUE")
    assert "_util" in file("write", path="components/user.py", content=source)["error"]
    assert "_util.py, line 1: ZeroDivision" in file("write", path="components/_util.py", content="1 / 0")["error"]
    assert file("write", path="components/_util.py", content="VALUE = 1")["tools"] == {"user": ["get"]}
    assert "line 1" in file("write", path="components/_unused.py", content="(")["error"]
    assert "No tool comes of it" in file("write", path="components/plain.py", content="x = 1")["note"]


def test_a_package_is_written_in_one_call(file):
    cell = cell_source("pack", "def _cmd_get(self):\n    return 1")
    files = {"__init__.py": "from .main import Pack", "main.py": cell}
    assert file("fs", action="create", path="components/pack", files=files)["tools"] == {"pack": ["get"]}
    assert "hidden by the folder" in file("write", path="components/pack.py", content=cell)["error"]
