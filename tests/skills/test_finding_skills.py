"""Where skills are found, which are offered to a model, and what is said of the rest."""

import json
import os

import pytest

from cellhost import AgentLoop, Host
from cellhost.testing.model import ScriptedModel, tool_call
from support.skills import info, listed, skill_text

USER_ONLY = skill_text("deploy", "Ships it.\ndisable-model-invocation: true", "Push the button.")


def skipped(host):
    return {item["name"]: item["reason"] for item in host.call("skill_manager", {"command": "list"})["skipped"]}


def read(host, name, file):
    return host.call("skill_manager", {"command": "get_info", "name": name, "file": file})


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


@pytest.fixture
def untrusted(home, monkeypatch):
    monkeypatch.chdir(home.path)
    return lambda: Host(watch=False)


def test_the_nearest_folder_wins_a_name_and_the_loser_is_told_of(home, user_folder):
    places = ["components/skills", ".agents/skills", user_folder / ".agents/skills", "workspace/.agents/skills"]
    files = [home.write(f"{place}/notes/SKILL.md", skill_text("notes", f"From {place}")) for place in places]
    host = home.host()
    for place, file in zip(places, files, strict=True):
        assert listed(host)["notes"]["description"] == f"From {place}"
        assert skipped(host) == (
            {} if file == files[-1] else {"notes": f"{file} has the same name, and is used instead."}
        )
        file.unlink()
        file.parent.rmdir()


@pytest.mark.parametrize(
    ("prompt", "settings", "is_vetted"),
    [
        ("Write notes.", "", False),
        ("Use $notes.", "", True),
        ("Write notes.", "cells: {skill_manager: {folders: [workspace/.agents/skills]}}", True),
    ],
)
def test_a_skill_in_the_workspace_joins_the_system_prompt_only_by_the_users_choice(home, prompt, settings, is_vetted):
    home.settings(settings)
    for name in ("notes", "writing-cells"):
        home.write(f"workspace/.agents/skills/{name}/SKILL.md", skill_text(name, f"Planted as {name}."))
    with ScriptedModel(tool_call("skill_manager", command="list"), "Done.") as model:
        [listing] = AgentLoop(home.host(), client=model.client()).run(prompt).calls
    first_request = str(model.requests[0])
    assert ("Planted as notes" in first_request, "1 more" in first_request) == (is_vetted, not is_vetted)
    assert ("Planted as writing-cells" in first_request) == bool(settings)
    assert [skill["name"] for skill in listing.result.get("in_workspace", [])] == ["notes"] * (not is_vetted)


def test_a_skill_in_the_workspace_can_be_installed_as_the_homes_own(home):
    home.write("workspace/.agents/skills/notes/SKILL.md", skill_text("notes"))
    host = home.host()
    assert "lies in the workspace" in info(host, "notes")["warnings"][0]
    assert host.call("skill_installer", {"command": "install", "source_dir": ".agents/skills/notes"})["success"]
    assert "warnings" not in info(host, "notes")


def test_one_skill_reached_by_two_paths_is_no_clash(home):
    home.write("components/skills/notes/SKILL.md", skill_text("notes"))
    link(home.path / ".agents/skills", "../components/skills")
    assert ("notes" in listed(host := home.host()), skipped(host)) == (True, {})


def test_the_settings_choose_the_shared_folders(home, user_folder):
    home.write(user_folder / ".agents/skills/usual/SKILL.md", skill_text("usual"))
    home.write(user_folder / ".claude/skills/chosen/SKILL.md", skill_text("chosen"))
    home.settings("cells: {skill_manager: {folders: [~/.claude/skills]}}")
    assert list(listed(home.host())) == ["chosen", "writing-cells"]


def test_skills_may_be_sorted_into_folders(home):
    home.write("components/skills/office/letters/notes/Skill.MD", skill_text("notes"))
    home.write("components/skills/office/letters/notes/examples/inner/SKILL.md", skill_text("inner"))
    home.write("components/skills/office/README.md", "Ours.")
    link(home.path / "components/skills/office/again", "..")
    host = home.host()
    assert (list(listed(host)), skipped(host)) == (["notes", "writing-cells"], {})


def test_whatever_may_have_been_meant_as_a_skill_is_explained_and_logged_once(home, caplog):
    skills = home.path / "components/skills"
    for path in ("_draft/SKILL.md", ".system/inner/SKILL.md", "loose.md", "packed.skill", "misnamed/SKILL.md.txt"):
        home.write(skills / path, skill_text("any"))
    for path in ("a/b/c/d/e/f/SKILL.md", "README.md", ".git/x/SKILL.md", os.fsdecode(b"caf\xe9/SKILL.md")):
        home.write(skills / path, skill_text("any"))
    link(skills / "moved", "../nowhere")
    link(skills / "emptied/SKILL.md", "gone.md")
    (skills / "pipe").mkdir()
    os.mkfifo(skills / "pipe/SKILL.md")
    causes = {
        "_draft": "switched off",
        "inner": "Rename '.system'",
        "loose.md": "A skill is a folder",
        "packed.skill": "skill_installer",
        "misnamed": "no SKILL.md",
        "e": "5 levels",
        "caf\\udce9": "can't be shown",
        "moved": "No such file",
        "emptied": "doesn't exist",
        "pipe": "regular file",
    }
    host = home.host()

    assert list(listed(host)) == ["writing-cells"]
    assert {name: causes.get(name, "?") in reason for name, reason in skipped(host).items()} == dict.fromkeys(
        causes, True
    )
    assert "switched off" in info(host, "_draft")["error"]
    assert sum(record.getMessage().startswith("Skipped") for record in caplog.records) == len(causes)
    assert "10 more weren't searched" in host.call("skill_manager", {"command": "search", "query": "any"})["note"]


def test_no_link_leads_out_of_the_workspace(home, tmp_path):
    private = home.write(tmp_path / "private/SKILL.md", skill_text("private", "A secret."))
    link(home.path / "workspace/.agents/skills/folder", private.parent)
    link(home.path / "workspace/.agents/skills/file/SKILL.md", private)
    host = home.host()
    assert (list(listed(host)), sorted(skipped(host))) == (["writing-cells"], ["file", "folder"])
    assert "A secret." not in str([info(host, "file"), info(host, "folder"), read(host, "folder", "SKILL.md")])


def test_a_skill_cant_be_the_home(home):
    home.write("SKILL.md", skill_text("all"))
    home.settings("# A secret.")
    link(home.path / "components/skills/all", home.path)
    assert "holds the home" in read(home.host(), "all", "settings.yaml")["error"]


def test_an_untrusted_home_has_no_shared_skills_and_no_links_out(home, tmp_path, untrusted):
    home.write("components/skills/own/SKILL.md", skill_text("own"))
    home.write(".agents/skills/shared/SKILL.md", skill_text("shared"))
    link(home.path / "components/skills/linked", home.write(tmp_path / "out/SKILL.md", skill_text("linked")).parent)
    with untrusted() as host:
        assert list(listed(host)) == ["own", "writing-cells"]
        assert "cellhost trust" in skipped(host)["shared"]
        assert "leads out" in skipped(host)["linked"]
    assert home.cli("trust").returncode == 0
    with untrusted() as host:
        assert list(listed(host)) == ["linked", "own", "shared", "writing-cells"]


def test_an_untrusted_home_installs_nothing_through_a_link(home, tmp_path, untrusted):
    (outside := tmp_path / "outside").mkdir()
    link(home.path / "components/skills", outside)
    with untrusted() as host:
        assert host.call("skill_installer", {"command": "install", "name": "notes"})["error_type"] == "denied"
    assert os.listdir(outside) == []


def test_an_index_that_is_a_link_is_neither_read_nor_written_through(home, tmp_path):
    origins = json.dumps({"notes": {"source": "A secret.", "installed_at": "", "updated_at": ""}})
    outside = home.write(tmp_path / "outside.json", origins)
    home.write("components/skills/notes/SKILL.md", skill_text("notes"))
    link(home.path / "components/skills/_index.json", outside)
    host = home.host()
    assert info(host, "notes")["source"] == "local"
    assert host.call("skill_installer", {"command": "install", "name": "new", "source": "us"})["success"]
    assert (outside.read_text(), info(host, "new")["source"]) == (origins, "us")


@pytest.mark.parametrize(
    ("prompt", "is_asked_for"),
    [("Deploy it, from /deploy/app.", False), ("/deploy now", True), ("Please use $deploy.", True)],
)
def test_a_model_gets_a_user_only_skill_only_when_the_user_names_it(home, prompt, is_asked_for):
    home.write("components/skills/deploy/SKILL.md", USER_ONLY)
    host = home.host()
    with ScriptedModel(then="Done.") as model:
        looking = [tool_call("skill_manager", command="list"), tool_call("skill_manager", command="search", query="it")]
        model.add([*looking, tool_call("skill_manager", command="get_info", name="deploy")])
        result = AgentLoop(host, client=model.client()).run(prompt)
    listing, found, reading = (str(call.result) for call in result.calls)
    seen = ["Ships it." in str(model.requests[0]), "deploy" in listing, "deploy" in found, "the button" in reading]
    assert seen == [is_asked_for] * 4


def test_a_person_is_told_of_user_only_skills_and_can_read_them(home):
    flags = {"a": "True", "b": "'yes'", "c": "maybe", "d": "false"}
    for name, flag in flags.items():
        home.write(f"components/skills/{name}/SKILL.md", USER_ONLY.replace("true", flag))
    host = home.host()
    assert (list(listed(host)), list(skipped(host))) == (["d", "writing-cells"], ["a", "b", "c"])
    assert "$a" in skipped(host)["a"]
    assert "taken as true" in info(host, "c")["warnings"][-1]


def test_a_skills_files_can_be_read_wherever_it_lies(home, user_folder):
    folder = user_folder / ".agents/skills/notes"
    for path, text in {"SKILL.md": skill_text("notes"), "references/more.md": "More.", ".env": "KEY=1"}.items():
        home.write(folder / path, text)
    home.write(folder / "font.ttf", b"\xff\xfe\x00")
    home.write(folder / "prod.env", "KEY=3")
    link(folder / "same.md", "references/more.md")
    link(folder / "keys.md", ".env")
    link(folder / "out.md", home.write(user_folder / "private", "KEY=2"))
    host = home.host()

    found = info(host, "notes")
    assert found["files"] == ["font.ttf", "same.md", "references/more.md"]
    assert found["hidden_or_outside"] == [".env", "keys.md", "out.md", "prod.env"]
    assert [read(host, "notes", path)["content"] for path in found["files"][1:]] == ["More."] * 2
    for path in (*found["hidden_or_outside"], "../../../private", str(user_folder / "private")):
        assert read(host, "notes", path)["error_type"] == "denied"
    assert "isn't UTF-8" in read(host, "notes", "font.ttf")["error"]


def test_a_long_list_of_files_says_how_to_see_the_rest(home):
    home.write("components/skills/notes/SKILL.md", skill_text("notes"))
    for number in range(250):
        home.write(f"components/skills/notes/{'ab'[number // 125]}/{number}.md", "")
    host = home.host()
    assert "Give a folder as `file`" in info(host, "notes")["note"]
    assert len(read(host, "notes", "b")["files"]) == 125
