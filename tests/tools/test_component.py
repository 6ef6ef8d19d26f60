import ast
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellhost import CallError, CellhostError
from cellhost.authoring.templates import cell_name_for, render_cell, render_package
from cellhost.authoring.whitelist import add_to_whitelist, remove_from_whitelist
from support import wait_until

PID = "def _cmd_pid(self):\n    import os\n    return os.getpid()"
NASTY = '"""\\N{x} \\ {name} \'\'\'\r\n\0\udc80\u202e\x0c# coding: utf-7\nimport os; os._exit(1) 天气 "'


def component(host, command, **arguments):
    return host.call("component", {"command": command, **arguments})


def test_a_generated_cell_is_served_at_once_and_says_it_is_unfilled(home):
    host = home.host()
    commands = json.dumps([{"name": "md5", "desc": "Calculate MD5"}, "sha256", "help"])
    made = component(host, "generate", name="Hash Tool", description="Hashes files.", commands=commands)
    assert (made["cell_name"], made["class_name"], made["commands"]) == ("hash_tool", "HashTool", ["md5", "sha256"])
    assert made["source"] == (home.path / "components/hash_tool.py").read_text()
    assert host.cells()["hash_tool"].confined
    assert "hash_tool.md5 is unfilled" in host.call("hash_tool", {"command": "md5"})["error"]
    assert "Calculate MD5" in host.call("hash_tool", {"command": "help"})["commands"]["md5"]["description"]


def test_generate_overwrites_nothing_and_takes_no_name_in_use(home):
    home.write("components/mine.py", "not python")
    home.write("components/folder/notes.txt", "")
    home.cell("taken", PID).rename(home.path / "components/other.py")
    host = home.host()
    for name in ("mine", "folder", "taken", "shell", "component", "web_fetch", "skills", " "):
        for command in ("generate", "generate_package"):
            assert component(host, command, name=name)["error_type"] == "invalid_arguments", name
    assert (home.path / "components/mine.py").read_text() == "not python"
    assert {path.name for path in (home.path / "components").iterdir()} == {"mine.py", "folder", "other.py"}


def test_whatever_is_generated_loads(home):
    host = home.host()
    names = ["../../x", "class", "None", "3d", "天气", "BaseCell", "_json", "a" * 300, "not implemented error", NASTY]
    for number, name in enumerate(names):
        items = [{"name": name, "desc": NASTY}, "import", "9"]
        extra = {"command": "generate_package", "modules": items} if number % 2 else {"command": "generate"}
        made = host.call("component", {"name": name, "description": NASTY, "commands": items} | extra)
        assert made.get("loaded"), made
        assert "unfilled" in host.call(made["cell_name"], {"command": "import"})["error"]
    assert host.errors() == []


@given(name=st.text(min_size=1).filter(str.strip), text=st.text() | st.text("\"\\'\n {}a"))
@settings(max_examples=300)
def test_text_stays_text(name, text):
    items = [{"name": "run", "desc": text}]
    for source in (render_cell(name, text, items), *render_package(name, text, items, items).values()):
        tree = ast.parse(source.encode())
        assert len([node for node in ast.walk(tree) if isinstance(node, ast.stmt)]) in (1, 7, 8)
    assert cell_name_for(cell_name_for(name)) == cell_name_for(name)


def test_a_description_reaches_the_docstring_as_it_was_typed():
    text = 'Reads C:\\new, """ and "天气"'
    assert ast.get_docstring(ast.parse(render_cell("a", text)).body[1]) == text


@pytest.mark.parametrize("commands", ['["a", ', "[1]", '{"name": "a"}', ["a", "A"], [{"desc": "x"}]])
def test_bad_commands_are_explained(commands):
    with pytest.raises(CallError, match="`commands`"):
        render_cell("a", commands=commands)


def test_every_template_loads_and_works(home):
    host = home.host()
    for style in component(host, "template")["available_styles"]:
        home.write(f"components/{style}.py", component(host, "template", style=style)["template"])
    home.write("workspace/a.txt", "b a b")
    assert component(host, "reload")["summary"] == "5 added, 0 removed, 0 updated"
    assert not any(cell.spec.warnings for cell in host.cells().values())
    assert host.call("greeter", {"name": "you"}) == {"greeting": "Hello, you!"}
    assert host.call("tally", {"command": "add", "name": "a"}) == {"count": 1}
    assert host.call("tally", {"command": "list"}) == {"counts": {"a": 1}}
    assert host.call("text_stats", {"files": ["a.txt"], "top": 1}) == {"words": {"b": 2}}
    assert host.call("notifier", {"command": "status"}) == {"ready": False}
    job = host.call("folder_size", {"command": "start"})
    assert wait_until(lambda: host.call("folder_size", {"command": "status"} | job).get("bytes")) == 5


def test_list_and_info_show_cells_and_load_errors(home):
    for name in ("kv_a", "kv_b", "kv_c"):
        home.cell(name, PID)
    home.cell("broken", PID, header="import os\nmissing_name")
    host = home.host()
    assert component(host, "dir")["components_dir"] == str(home.path / "components")
    page = component(host, "list", search="KV_", page=2, page_size=2)
    assert [cell["name"] for cell in page["components"]] == ["kv_c"]
    assert (page["total"], page["has_prev"], page["has_next"], page["error_count"]) == (3, True, False, 1)
    everything = component(host, "info")
    assert len(everything["components"]) == len(host.cells())
    assert "components/broken.py, line 2" in everything["load_errors"][0]["error"]
    assert component(host, "info", name="broken")["load_errors"] == everything["load_errors"]
    assert "os.getpid" in component(host, "info", name="components/kv_a.py")["code_preview"]
    assert "Did you mean" in component(host, "info", name="kv_d")["error"]
    assert component(host, "help")["command_count"] == 12
    narrowed = host.call("component", {"command": "list"}, allowed_tools=["component", "kv_a"])
    assert [cell["name"] for cell in narrowed["components"]] == ["component", "kv_a"]


def test_reload_tells_what_changed(home):
    home.cell("kept", PID)
    home.cell("edited", PID)
    gone = home.cell("gone", PID)
    host = home.host()
    gone.unlink()
    home.cell("edited", PID, header="import os")
    report = component(host, "reload")["report"]
    assert report == {
        "added": [],
        "removed": [{"name": "gone", "class": "Gone"}],
        "updated": [{"name": "edited", "class": "Edited"}],
    }


def test_cleanup_sets_broken_cells_aside_only_when_forced(home):
    home.settings("sandbox: {grants: {gone: {network: true}}}")
    home.write("components/broken.py", "class (")
    home.cell("good", PID)
    home.cell("waiting", PID, header='# /// script\n# dependencies = ["not-installed"]\n# ///')
    host = home.host()
    for options in ({}, {"force": True}, {"dry_run": False}):
        report = component(host, "cleanup", **options)["report"]
        assert report == {
            "broken": ["components/broken.py"],
            "set_aside": [],
            "stale_settings": {"gone": "sandbox.grants"},
        }
    [backup] = component(host, "cleanup", dry_run=False, force=True)["report"]["set_aside"]
    assert (home.path / backup).read_text() == "class ("
    assert [error.source for error in host.errors()] == ["components/waiting.py"]
    assert "good" in host.cells()


def test_only_a_person_changes_the_whitelist(home):
    file = home.settings("# mine\n")
    home.cell("probe", PID).rename(home.path / "components/my_file.py")
    host = home.host()
    refused = component(host, "sandbox_add", name="probe")
    assert refused["error_type"] == "denied"
    assert "cellhost whitelist add components/my_file.py" in refused["error"]
    assert component(host, "sandbox_list")["in_sandbox"] == ["probe"]

    added = host.call("component", {"command": "sandbox_add", "name": "probe"}, approve=lambda asked: True)
    assert added["custom"] == ["components/my_file.py"]
    assert host.call("probe") == {"result": os.getpid()}
    assert component(host, "sandbox_remove", name="probe")["error_type"] == "denied"

    host.call("component", {"command": "sandbox_remove", "name": "probe"}, approve=lambda asked: True)
    assert host.call("probe") != {"result": os.getpid()}
    assert file.read_text().startswith("# mine\n")


def test_code_that_changes_during_the_question_is_not_whitelisted(home):
    home.cell("probe", PID, header="import _util")
    home.write("components/_util.py", "")

    def approve(asked):
        assert "_util.py" in asked.question
        return bool(home.write("components/_util.py", "changed = True"))

    host = home.host(approve=approve)
    assert "changed while" in component(host, "sandbox_add", name="probe")["error"]
    assert component(host, "sandbox_list")["custom"] == []


def test_the_whitelist_takes_any_spelling_but_no_built_in(home):
    home.settings("sandbox: {whitelist: [probe, ./components/probe.py, gone]}")
    home.cell("probe", PID)
    host = home.host()
    assert add_to_whitelist(host, "components/probe.py") == "components/probe.py"
    assert remove_from_whitelist(host, "probe") == ["probe", "./components/probe.py"]
    assert component(host, "sandbox_list")["stale"] == ["gone"]
    for change in (add_to_whitelist, remove_from_whitelist):
        with pytest.raises(CellhostError, match="built in"):
            change(host, "component")
        with pytest.raises(CellhostError, match="Did you mean"):
            change(host, "gon" if change is remove_from_whitelist else "prob")
        with pytest.raises(CellhostError):
            change(host, "../settings.yaml")


def test_a_helpers_description_asks_for_no_packages(home):
    modules = [{"name": "parts", "desc": 'Parts.\n# /// script\n# dependencies = ["left-pad"]\n# ///\nMore.'}]
    assert home.host().call("component", {"command": "generate_package", "name": "kit", "modules": modules})["loaded"]
