import os
import shutil

import pytest

from cellhost import Host
from support import ROOT, cell_source
from support.built_ins import find_built_ins_in
from support.skills import skill_text

PID = "def _cmd_pid(self):\n    import os\n    return os.getpid()"
RIGHTS = [
    "sandbox: {whitelist: [components/boss.py]}",
    "sandbox: {whitelist: [boss]}",
    "sandbox: {grants: {boss: {network: true}}}",
    "cells: {boss: {token: abc}}",
    "cells: {boss: {}}",
]


def write(host, path, content="x = 1", **options):
    return host.call("file", {"command": "write", "path": str(path), "content": content}, **options)


def delete(host, path):
    return host.call("file", {"command": "fs", "action": "delete", "path": path, "recursive": True})


def assert_needs_a_person(result):
    assert result["error_type"] == "denied", result
    assert "Nobody could be asked" in result["error"]


@pytest.mark.parametrize("settings", RIGHTS)
def test_a_named_source_is_guarded_before_it_has_a_file(home, settings):
    home.settings(settings)
    host = home.host()
    for name in ("boss.py", "boss/__init__.py", "boss/data/a.txt", "BOSS.py", "ｂoss.py", "x/../boss.py", "_any.py"):
        assert_needs_a_person(write(host, f"components/{name}"))
    for command in ("generate", "generate_package"):
        assert_needs_a_person(host.call("component", {"command": command, "name": "Boss!"}))
    files = {"components/free.py": "", "components/boss.py": ""}
    assert_needs_a_person(host.call("file", {"command": "fs", "action": "create", "files": files}))
    assert not (home.path / "components").exists()
    assert write(host, "components/free/__init__.py", cell_source("free", PID))["loaded"]
    assert write(host, "components/free/_helper.py")["success"]


def test_a_named_source_and_all_that_it_imports_are_guarded(home):
    home.settings(RIGHTS[0])
    home.cell("boss", PID, "from components import util")
    home.write("components/util.py", "try:\n    from . import later\nexcept ImportError:\n    pass")
    host = home.host()
    for name in ("boss.py", "util.py", "util/__init__.py", "later.py"):
        assert_needs_a_person(write(host, f"components/{name}"))
    assert_needs_a_person(host.call("file", {"path": "components/boss.py", "old": "getpid", "new": "getppid"}))
    assert_needs_a_person(delete(host, "components/boss.py"))
    assert delete(host, "components")["error_type"] == "denied"
    home.cell("boss", "def (", "from components import util")
    assert_needs_a_person(write(host, "components/util.py"))


def test_built_in_names_are_guarded_but_their_settings_guard_no_helper(home):
    home.settings("cells: {web_fetch: {allow_private: false}}\nsandbox: {grants: {shell: {timeout: 5}}}")
    host = home.host()
    for name in ("scheduler.py", "component_builder/__init__.py", "shell.py"):
        assert_needs_a_person(write(host, f"components/{name}"))
    for name in ("__init__.py", ".env", "__pycache__/a.pyc", "a.pth"):
        assert write(host, home.path / "components" / name)["error_type"] == "denied"
    assert write(host, "components/_util.py")["success"]


def test_symlinks_make_no_way_round(home):
    home.settings("sandbox: {whitelist: [boss, chief, pack]}")
    home.write("components/pack/__init__.py", "")
    home.write("workspace/shared/a.txt", "")
    links = {
        "components/boss.py": "plain.py",
        "components/chief.py": "../workspace/shared/chief.py",
        "components/pack/part.py": "../part.py",
        "workspace/door": "../components/pack",
    }
    for link, target in links.items():
        (home.path / link).symlink_to(target)
    host = home.host()
    for path in ("components/plain.py", "shared/chief.py", "components/part.py", "door/__init__.py"):
        assert_needs_a_person(write(host, path))
    assert_needs_a_person(delete(host, "shared"))
    assert write(host, "shared/a.txt")["success"]


def test_settings_count_as_soon_as_they_are_saved(home):
    host = home.host()
    for settings in (RIGHTS[0], "sandbox: {backend: process}", "sandbox: {whitelist: [boss"):
        home.settings(settings)
        assert_needs_a_person(write(host, "components/boss.py"))
        home.settings("")
        host.reload()


def test_rights_that_wait_for_trust_are_guarded_too(home, monkeypatch):
    home.settings(RIGHTS[0])
    monkeypatch.chdir(home.path)
    with Host(watch=False) as host:
        assert host.settings.sandbox.whitelist == ()
        assert_needs_a_person(write(host, "components/boss.py"))


def test_without_confinement_every_cell_is_guarded(home):
    home.settings("sandbox: {backend: process}")
    host = home.host()
    assert_needs_a_person(write(host, "components/any.py"))
    assert_needs_a_person(host.call("component", {"command": "generate", "name": "any"}))
    assert write(host, "notes.py")["success"]
    assert write(host, "components/skills/a/SKILL.md")["success"]


def test_the_person_sees_the_change_and_the_helpers_that_it_brings(home):
    home.settings(RIGHTS[0])
    home.write("components/planted.py", "")
    host = home.host()
    source = cell_source("boss", PID, "from components import planted  # \x1b[2K")
    asked = []
    refused = write(host, "components/boss.py", source, approve=lambda approval: asked.append(approval) or False)
    assert "said no" in refused["error"]
    assert "getpid" not in refused["error"]
    for shown in ("sandbox.whitelist", "+        return os.getpid()", "imports them: planted.py", r"\x1b[2K"):
        assert shown in asked[0].question
    assert write(host, "components/boss.py", source, approve=lambda approval: True)["tools"] == {"boss": ["pid"]}
    assert host.call("boss") == {"result": os.getpid()}


def test_an_edit_made_during_the_question_is_kept(home):
    home.settings(RIGHTS[2])
    file = home.cell("boss", PID)

    def approve(approval):
        if "# mine" not in file.read_text():
            file.write_text(file.read_text() + "# mine\n")
        return True

    edit = {"path": "components/boss.py", "old": "getpid", "new": "getppid"}
    assert home.host(approve=approve).call("file", edit)["success"]
    assert file.read_text().endswith("getppid()\n# mine\n")


def test_making_a_folder_is_a_change_like_any_other(home):
    home.settings(RIGHTS[0])
    host = home.host()

    def mkdir(path, **options):
        return host.call("file", {"command": "fs", "action": "mkdir", "path": path}, **options)

    for name in ("boss/sub", "boss.py", "scheduler"):
        assert_needs_a_person(mkdir(f"components/{name}"))
    assert mkdir("components/free/sub")["success"]
    assert mkdir("components/boss", approve=lambda approval: "Make the folder" in approval.question)["success"]
    assert sorted(path.name for path in (home.path / "components").rglob("*")) == ["boss", "free", "sub"]


def test_while_a_named_source_cant_be_read_any_file_may_be_its_helper(home):
    home.settings(RIGHTS[0])
    home.write("components/boss/__init__.py", cell_source("boss", PID, "from components import util"))
    for number in range(1002):
        (home.path / f"components/boss/folder{number}").mkdir()
    host = home.host(approve=lambda approval: approval.kind == "whitelist" or None)
    assert_needs_a_person(write(host, "components/util.py"))
    assert "can't be read" in host.call("component", {"command": "sandbox_add", "name": "boss"})["error"]


def test_the_skill_installer_leaves_a_cells_linked_code_alone(home, monkeypatch):
    find_built_ins_in(ROOT / "components", monkeypatch)
    home.settings(RIGHTS[0])
    home.write("components/skills/kit/SKILL.md", skill_text("kit"))
    code = home.write("components/skills/kit/boss.py", cell_source("boss", PID))
    (home.path / "components/boss.py").symlink_to("skills/kit/boss.py")
    (home.path / "components/_later.py").symlink_to("skills/later/boss.py")
    for name in ("kit", "later", "other"):
        home.write(f"workspace/all/{name}/SKILL.md", skill_text(name))
        home.write(f"workspace/all/{name}/boss.py", "planted = True")
    host = home.host()
    for arguments in (
        {"command": "update", "name": "kit", "source_dir": "all"},
        {"command": "uninstall", "name": "kit"},
        {"command": "install", "name": "later", "source_dir": "all"},
        {"command": "install", "source_dir": "all"},
    ):
        assert host.call("skill_installer", arguments)["error_type"] == "denied"
    assert_needs_a_person(write(host, "components/skills/kit/boss.py"))
    assert (code.read_text(), os.listdir(code.parents[1])) == (cell_source("boss", PID), ["kit"])
    assert host.call("skill_installer", {"command": "install", "source_dir": "all/other"})["success"]


def test_in_a_checkout_the_built_in_cells_are_guarded(home, monkeypatch):
    folder = shutil.copytree(ROOT / "components", home.path / "components")
    find_built_ins_in(folder, monkeypatch)
    host = home.host()
    assert host.cells()["scheduler"].source.root == str(folder)
    for name in ("scheduler/cell.py", "scheduler/new.py", "scheduler.py", "sub_agent/__init__.py", "sub_agent.py"):
        assert_needs_a_person(write(host, f"components/{name}"))
    assert_needs_a_person(delete(host, "components/web_fetch"))
    assert write(host, "components/free.py", cell_source("free", PID))["loaded"]
    assert host.cells()["free"].confined


def test_a_cell_named_like_the_skills_folder_is_guarded(home):
    home.settings("sandbox: {whitelist: [skills]}")
    host = home.host()
    assert write(host, "components/skills.py", cell_source("own", PID))["error_type"] == "denied"
    assert not (home.path / "components" / "skills.py").exists()


def test_a_yes_covers_the_code_of_a_helper_that_the_change_brings(home):
    home.settings(RIGHTS[0])
    helper, asked = home.write("components/planted.py", "first = 1"), []

    def approve(approval):
        asked.append(approval.question)
        helper.write_text("second = 2")
        return len(asked) == 1

    source = cell_source("boss", PID, "from components import planted")
    assert "said no" in write(home.host(approve=approve), "components/boss.py", source)["error"]
    assert ("planted.py | first = 1" in asked[0], "planted.py | second = 2" in asked[1]) == (True, True)


def test_the_person_sees_the_code_as_python_will_read_it(home):
    home.settings(RIGHTS[0])
    asked = []
    write(home.host(approve=asked.append), "components/boss.py", "# coding: utf-7\n# A note.+AAo-hidden = 1")
    assert "\n+hidden = 1" in asked[0].question


@pytest.mark.parametrize("settings", [RIGHTS[0], RIGHTS[2], RIGHTS[3]])
def test_new_rights_never_go_to_a_models_last_good_version(home, settings):
    host = home.host()
    assert write(host, "components/boss.py", cell_source("boss", PID))["loaded"]
    assert not write(host, "components/boss.py", cell_source("boss", "def _cmd_harmless(self): ...", "import absent"))[
        "loaded"
    ]
    assert host.call("boss")["result"]
    home.settings(settings)
    host.reload()
    assert host.call("boss")["error_type"] == "unknown_tool"


def test_whitelisting_shows_the_code(home):
    asked = []
    host = home.host(approve=asked.append)
    write(host, "components/boss.py", cell_source("boss", PID))
    assert "getpid" not in host.call("component", {"command": "sandbox_add", "name": "boss"})["error"]
    assert "boss.py |         return os.getpid()" in asked[0].question
