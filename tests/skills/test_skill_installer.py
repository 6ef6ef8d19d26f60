import gzip
import os
import random
import stat
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.skills import info, listed, skill_text, tarred, zipped

GOOD = {"notes/SKILL.md": skill_text("notes"), "notes/references/笔记.md": "More."}


@pytest.fixture
def host(home):
    return home.host()


@pytest.fixture
def installer(host):
    return lambda command, **arguments: host.call("skill_installer", {"command": command, **arguments})


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def link_in_zip(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def with_first_entry_damaged(archive, offset, value):
    """Change one byte of the first entry in a zip's list of members."""
    content = bytearray(archive)
    content[content.index(b"PK\x01\x02") + offset] = value
    return bytes(content)


def test_a_skill_from_text_lives_and_goes(home, host, installer):
    assert installer("install", content=skill_text("Notes"), source="a friend")["skill_name"] == "notes"
    assert "already" in installer("install", name="NOTES")["error"]
    extra = home.write("components/skills/notes/extra.md", "Kept.")
    assert installer("update", name="notes", content=skill_text("notes", body="Better."))["success"]
    assert "no front matter" in installer("update", name="notes", content="Worse.")["error"]
    found = info(host, "notes")
    assert (found["body"], found["source"], extra.read_text()) == ("Better.", "a friend", "Kept.")
    assert installer("uninstall", name="notes")["uninstalled"] == "notes"
    assert os.listdir(home.path / "components/skills") == ["_index.json"]


def test_a_name_alone_makes_a_template(host, installer):
    assert installer("install", name="draft")["warnings"] == []
    assert "unfinished" in listed(host)["draft"]["description"]


@pytest.mark.parametrize(
    "content",
    [
        zipped(GOOD),
        zipped({"notes/": "", **GOOD, "__MACOSX/notes/._SKILL.md": "x", "notes/.DS_Store": "x"}),
        zipped({name.replace("/", "\\"): text for name, text in GOOD.items()}),
        zipped({name.removeprefix("notes/"): text for name, text in GOOD.items()}),
        zipped({f"repo-main/skills/{name}": text for name, text in GOOD.items()}),
        tarred({".": {"type": tarfile.DIRTYPE}} | {f"./{name}": text for name, text in GOOD.items()}),
        tarred(GOOD, "gz"),
    ],
    ids=["zip", "macos", "windows", "flat", "repository", "tar", "tgz"],
)
def test_archives_as_people_make_them(home, installer, content):
    home.write("workspace/download.skill", content)
    assert installer("install", archive_path="download.skill")["installed"] == ["notes"]
    assert files_under(home.path / "components/skills/notes") == ["SKILL.md", "references/笔记.md"]


def test_bad_archives_leave_nothing_behind(home, installer):
    outside = home.path.parent / "outside"
    zeros = gzip.compress(bytes(1_000_000), 1)
    big = zipfile.ZipInfo("notes/big")
    big.compress_type = zipfile.ZIP_DEFLATED
    archives = {
        "leads outside": [
            zipped(GOOD | {"../../../../../../outside": "x"}),
            zipped(GOOD | {"notes\\..\\..\\outside": "x"}),
            tarred(GOOD | {str(outside): "x"}),
        ],
        "is a link": [
            zipped(GOOD | {link_in_zip("notes/link"): str(outside)}),
            tarred(GOOD | {"notes/link": {"type": tarfile.SYMTYPE, "linkname": str(outside)}}),
            tarred(GOOD | {"notes/link": {"type": tarfile.LNKTYPE, "linkname": "../outside"}}),
            zipped(GOOD | {link_in_zip("notes/link"): "../up/x", link_in_zip("up"): ".."}),
            tarred(GOOD | {"notes/pipe": {"type": tarfile.FIFOTYPE}}),
        ],
        "Give a whole": [b"", b"<html>", zipped(GOOD)[:-30], tarred(GOOD, "gz")[:-6], tarred(GOOD)[:1100]],
        "should have 2 entries": [with_first_entry_damaged(zipped(GOOD), 32, 255)],
        "differ": [b"/".join(zipped(GOOD | {"notes/a_": "x"}).rsplit(b"_", 1))],
        "ends too early": [tarred(GOOD)[:1024] + bytes(512) + tarred(GOOD)[1536:]],
        "clashes": [zipped(GOOD | {"notes/SKILL.md/x": "x"}), tarred(GOOD | {"./notes/SKILL.md": "x"})],
        "100 MB": [zeros * 101, zipped(GOOD | {big: bytes(101_000_000)})],
        "5,000 files": [zipped(GOOD | {f"notes/{n}/": "" for n in range(5000)})],
        "headers": [tarred(GOOD | {"x" * 2_100_000: ""}, "gz")],
        "folders deep": [zipped(GOOD | {"a/" * 40 + "x": ""})],
        "unusual compression": [zipped(GOOD, zipfile.ZIP_BZIP2)],
        "no SKILL.md": [zipped({"readme": "x"}), zipped({})],
        "no front matter": [zipped({"notes/SKILL.md": "x"}), zipped({"a/SKILL.md": "x", "b/SKILL.md": "x"})],
    }
    for reason, contents in archives.items():
        for content in contents:
            home.write("workspace/bad", content)
            assert reason in installer("install", archive_path="bad")["error"]
            assert not (home.path / "components").exists()
            assert set(files_under(home.path / ".cellhost/data")) <= {"builtin/skill_installer/lock"}
    assert not outside.exists()


def test_a_repositorys_links_become_copies_inside_a_skill_and_dont_matter_outside(home, installer):
    files = {f"repo/{name}": text for name, text in GOOD.items()} | {"repo/shared/style.md": "Style."}
    links = {
        "repo/AGENTS.md": "/somewhere/else",
        "repo/.claude/skills/notes": "../../notes",
        "repo/notes/shared": "../shared",
        "repo/shared/alias.md": "style.md",
        "repo/notes/gone": "nothing",
        "repo/notes/loop": "loop",
        "repo/notes/up": "..",
    }
    as_tar = {name: {"type": tarfile.SYMTYPE, "linkname": target} for name, target in links.items()}
    home.write("workspace/repo.zip", zipped(files | {link_in_zip(name): target for name, target in links.items()}))
    home.write("workspace/repo.tar", tarred(files | as_tar))
    for name, text in files.items():
        home.write(f"workspace/folder/{name}", text)
    (home.path / "workspace/folder/repo/.claude/skills").mkdir(parents=True)
    for name, target in links.items():
        (home.path / "workspace/folder" / name).symlink_to(target)
    installed = home.path / "components/skills/notes"

    for source in ({"archive_path": "repo.zip"}, {"archive_path": "repo.tar"}, {"source_dir": "folder"}):
        left_out = installer("install", **source)["left_out"]
        assert sorted(line.partition(":")[0] for line in left_out) == [
            f"repo/notes/{n}" for n in ("gone", "loop", "up")
        ]
        assert files_under(installed) == ["SKILL.md", "references/笔记.md", "shared/alias.md", "shared/style.md"]
        assert not any(path.is_symlink() for path in installed.rglob("*"))
        assert (installed / "shared/alias.md").read_text() == "Style."
        installer("uninstall", name="notes")


def test_links_that_multiply_meet_the_limit(home, installer):
    links = {link_in_zip(f"d{n}/{side}"): f"../d{n + 1}" for n in range(20) for side in "ab"}
    files = {f"d{n}/file": "" for n in range(21)} | {"d0/SKILL.md": skill_text("d0")}
    home.write("workspace/bad.zip", zipped(files | links))
    assert installer("install", archive_path="bad.zip")["error_type"] == "too_large"


def test_a_broken_skill_in_a_collection_is_reported_and_the_rest_are_installed(home, installer):
    broken = {"testdata/bad/SKILL.md": "x", "linked/SKILL.md": skill_text("linked"), link_in_zip("linked/key"): "/key"}
    home.write("workspace/all.zip", zipped(GOOD | broken))
    result = installer("install", archive_path="all.zip")
    assert (result["installed"], result["note"]) == (["notes"], "2 weren't installed, and `errors` says why.")
    assert ("is a link" in result["errors"][0], "bad can't be used" in result["errors"][1]) == (True, True)
    assert sorted(os.listdir(home.path / "components/skills")) == ["_index.json", "notes"]


def test_a_path_picks_between_two_skills_of_one_name(home, host, installer):
    home.write("workspace/all.zip", zipped(GOOD | {"old/notes/SKILL.md": skill_text("notes", "Old.")}))
    assert "old/notes has the name of notes" in installer("install", archive_path="all.zip")["errors"][0]
    installer("uninstall", name="notes")
    assert installer("install", archive_path="all.zip", name="old/notes")["installed"] == ["notes"]
    assert listed(host)["notes"]["description"] == "Old."


def test_a_sorted_skill_is_changed_where_it_lies_and_a_shared_one_never(home, host, installer):
    home.write("components/skills/office/notes/SKILL.md", skill_text("notes"))
    shared = home.write(".agents/skills/shared/SKILL.md", skill_text("shared"))
    home.write(".agents/skills/shared/more.md", "")
    home.write("workspace/new/SKILL.md", skill_text("notes", "New."))
    assert installer("update", name="notes", source_dir="new")["skill_md_path"].endswith("office/notes/SKILL.md")
    assert listed(host)["notes"]["description"] == "New."
    assert installer("uninstall", name="notes")["success"]
    assert "has more files" in installer("update", name="shared", content=skill_text("shared", "New."))["error"]
    assert str(shared.parent) in installer("uninstall", name="shared")["error"]
    assert (list(listed(host)), shared.read_text()) == (["shared", "writing-cells"], skill_text("shared"))


def test_a_folder_keeps_its_scripts_runnable_and_loses_its_links_out(home, installer):
    home.write("workspace/notes/SKILL.md", skill_text("notes"))
    home.write("workspace/notes/run.sh", "#!/bin/sh").chmod(0o4755)
    (home.path / "workspace/notes/key").symlink_to(home.write("secret", "key"))
    assert installer("install", source_dir="notes")["left_out"][0].startswith("key: ")
    installed = home.path / "components/skills/notes"
    assert files_under(installed) == ["SKILL.md", "run.sh"]
    assert (installed / "run.sh").stat().st_mode & (stat.S_ISUID | stat.S_IXUSR) == stat.S_IXUSR


def test_a_batch_skips_what_is_there_and_a_name_picks_one(home, installer):
    for name in "abc":
        home.write(f"workspace/all/{name}/SKILL.md", skill_text(name))
    home.write("workspace/all/a/examples/inner/SKILL.md", skill_text("inner"))
    assert "a, b, c" in installer("install", name="z", source_dir="all")["error"]
    assert installer("install", name="b", source_dir="all")["installed"] == ["b"]
    result = installer("install", source_dir="all")
    assert (result["installed"], result["skipped"], result["errors"]) == (["a", "c"], ["b"], [])
    assert "there already" in result["note"]


def test_sources_must_lie_in_the_workspace(home, installer):
    folder = home.write("private/SKILL.md", skill_text("private")).parent
    archive = home.write("private.zip", zipped(GOOD))
    home.write("workspace/keep", "")
    (home.path / "workspace/link").symlink_to(folder)
    for path in (str(folder), "../private", "link"):
        assert installer("install", source_dir=path)["error_type"] == "denied"
    assert installer("install", archive_path=str(archive))["error_type"] == "denied"


def test_names_cant_be_paths(home, installer):
    kept = home.write("components/kept/SKILL.md", skill_text("kept"))
    installer("install", name="notes")
    for name in ("../kept", "..", ".", "", "/", "a/b", "_hidden", "a" * 65):
        assert installer("install", name=name)["error_type"] == "invalid_arguments"
        assert installer("update", name=name, content=skill_text("x"))["error_type"] == "invalid_arguments"
        assert installer("uninstall", name=name)["error_type"] == "invalid_arguments"
    assert "no usable name" in installer("install", content=skill_text("../kept"))["error"]
    assert kept.read_text() == skill_text("kept")


def test_two_inputs_are_refused(installer):
    assert "only one" in installer("install", content=skill_text("a"), source_dir="b")["error"]


def test_a_folder_without_a_skill_file_is_not_overwritten(home, installer):
    draft = home.write("components/skills/notes/draft.md", "Mine.")
    assert "already" in installer("install", name="notes")["error"]
    assert draft.exists()


def test_update_from_a_folder_replaces_every_file(home, installer):
    home.write("components/skills/notes/SKILL.md", "broken")
    home.write("components/skills/notes/old.md", "")
    home.write("workspace/new/SKILL.md", skill_text("notes"))
    assert installer("update", name="notes", source_dir="new")["success"]
    assert files_under(home.path / "components/skills") == ["_index.json", "notes/SKILL.md"]


def test_a_linked_skill_is_never_changed_where_it_lies(home, host, installer):
    original = home.write("elsewhere/SKILL.md", skill_text("notes"))
    installer("install", name="other")
    (home.path / "components/skills/notes").symlink_to(original.parent)
    assert info(host, "notes")["body"] == "Do it well."
    assert installer("update", name="notes", content=skill_text("notes", "New."))["error_type"] == "denied"
    assert installer("uninstall", name="notes")["success"]
    assert ("notes" in listed(host), original.read_text()) == (False, skill_text("notes"))


def test_the_shipped_skill_can_be_overridden_but_not_removed(host, installer):
    shipped = info(host, "writing-cells")
    assert installer("uninstall", name="writing-cells")["error_type"] == "denied"
    installer("update", name="writing-cells", content=skill_text("writing-cells", body="Ours."))
    assert info(host, "writing-cells")["body"] == "Ours."
    installer("uninstall", name="writing-cells")
    assert info(host, "writing-cells") == shipped


def test_an_update_killed_between_its_renames_is_undone(home, host, installer):
    home.write("components/skills/.outgoing/notes/SKILL.md", skill_text("notes", "Old."))
    home.write("components/skills/.incoming/SKILL.md", skill_text("notes", "New."))
    installer("refresh_index")
    assert listed(host)["notes"]["description"] == "Old."
    assert sorted(os.listdir(home.path / "components/skills")) == ["_index.json", "notes"]


def test_refresh_index_tells_what_changed_by_hand(home, installer):
    assert installer("refresh_index") == {"success": True, "updated": [], "removed": [], "total": 1}
    installer("install", name="gone")
    (home.path / "components/skills/gone").rename(home.path / "components/skills/come")
    assert installer("refresh_index") == {"success": True, "updated": ["come"], "removed": ["gone"], "total": 2}


def test_of_simultaneous_installs_one_wins(home, host):
    def install(which):
        return which.call("skill_installer", {"command": "install", "name": "notes"})["success"]

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(install, [host, home.host()] * 3)) == 1


def test_a_damaged_archive_installs_every_file_or_none(home, installer):
    chance = random.Random(1)
    originals = [zipped(GOOD), zipped(GOOD, zipfile.ZIP_STORED), tarred(GOOD)[:4096], tarred(GOOD, "gz")]
    for _ in range(120):
        content = bytearray(chance.choice(originals))
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(len(content))] = chance.choice([0, 255, chance.randrange(256)])
        home.write("workspace/damaged", bytes(content))
        result = installer("install", name="notes", archive_path="damaged")
        if result["success"]:
            assert len(files_under(home.path / "components/skills/notes")) == len(GOOD)
            assert installer("uninstall", name="notes")["success"]
        else:
            assert result["error_type"] in ("invalid_arguments", "too_large"), result
            assert not (home.path / "components/skills/notes").exists()


def test_a_folder_that_cant_be_read_whole_isnt_installed(home, installer):
    folder = home.write("workspace/notes/SKILL.md", skill_text("notes")).parent
    half = os.path.join(*["x" * 250] * 9)
    for start in (folder, folder.parent / "rest"):
        (start / half).mkdir(parents=True)
    (folder.parent / "rest").rename(folder / half / "rest")
    assert "at most 4096" in installer("install", source_dir="notes")["error"]


def test_other_files_under_the_stages_names_stop_nothing_and_lead_nowhere(home, installer):
    kept = home.write("elsewhere/kept", "")
    home.write("components/skills/.incoming", "A file.")
    (home.path / "components/skills/.outgoing").symlink_to(kept.parent)
    assert installer("install", name="notes")["success"]
    assert (sorted(os.listdir(home.path / "components/skills")), kept.exists()) == (["_index.json", "notes"], True)
