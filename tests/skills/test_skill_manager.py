import re

import pytest

from support.skills import info, listed, skill_text

FILE = "components/skills/notes/SKILL.md"


def test_an_empty_home_has_the_shipped_skill_and_gains_no_folder(home):
    host = home.host()
    assert list(listed(host)) == ["writing-cells"]
    assert listed(host, show_details=True)["writing-cells"]["source"] == "built-in"
    assert "warnings" not in info(host, "writing-cells")
    assert not (home.path / "components").exists()


def test_the_shipped_skills_example_works(home):
    host = home.host()
    [example] = re.findall(r"```python\n(.*?)```", info(host, "writing-cells")["body"], re.DOTALL)
    home.write("components/word_stats.py", example)
    home.write("workspace/a.txt", "One two one")
    host.reload()
    assert host.call("word_stats", {"path": "a.txt", "limit": 1}) == {"words": {"one": 2}, "distinct": 2}
    assert host.call("word_stats", {"path": "a.txt", "limit": 0})["error_type"] == "invalid_arguments"


def test_the_body_and_the_files_come_only_on_demand(home):
    home.write(FILE, skill_text("notes", body="First.\n\n---\n\nSecond."))
    home.write("components/skills/notes/references/more.md", "More.")
    host = home.host()
    assert "First." not in str(listed(host))
    found = info(host, "NOTES")
    assert (found["body"], found["files"]) == ("First.\n\n---\n\nSecond.", ["references/more.md"])
    assert found["source"] == "local"


def test_the_list_follows_the_disk(home):
    host = home.host()
    assert "notes" not in listed(host)
    file = home.write(FILE, skill_text("notes", "Old."))
    assert listed(host)["notes"]["description"] == "Old."
    home.write(FILE, skill_text("notes", "Newer."))
    assert listed(host)["notes"]["description"] == "Newer."
    file.unlink()
    assert "notes" not in listed(host)


def test_skills_as_people_write_them(home):
    forms = {
        "bom-crlf": ("\ufeff---\r\ndescription: Plain.\r\n---\r\nBody\r\n", "Plain."),
        "padded": ("\n\n--- \ndescription: Plain.  \n---\t\nBody", "Plain."),
        "colon": ("---\ndescription: Use when: asked\n---\nBody", "Use when: asked"),
        "wrapped": ("---\ndescription: Use when: asked\n  or told\n---\nBody", "Use when: asked or told"),
        "pasted": ("---\ndescription:\xa0Cafe\u0301\xa0notes.\n---\nBody", "Café notes."),
        "block": ("---\ndescription: |-\n  One.\n  ---\n  Two.\n---\nBody", "One.\n---\nTwo."),
        "hint": ('---\nargument-hint: [a] [b]\ndescription: "Quoted."\n---\nBody', "Quoted."),
        "tabs": ("---\ndescription: >\n\tOne\n\ttwo.\n---\nBody", "One two."),
        "no-space": ("---\ndescription:整理笔记\n---\nBody", "整理笔记"),
        "bracket": ("---\ndescription: [beta] Sorts notes.\n---\nBody", "[beta] Sorts notes."),
        "word": ("---\ndescription: no\n---\nBody", "no"),
        "long": (f"---\ndescription: {'x' * 1068}\n---\nBody", "x" * 1068),
    }
    for name, (text, _) in forms.items():
        home.write(f"components/skills/{name}/SKILL.md", text.encode())
    host = home.host()
    found = {name: info(host, name) for name in forms}
    assert {name: item.get("description") for name, item in found.items()} == {k: v[1] for k, v in forms.items()}
    assert {item["body"] for item in found.values()} == {"Body"}
    assert "1,068 characters" in found["long"]["warnings"][-1]


def test_unknown_fields_stay_as_written_beside_an_invalid_one(home):
    fields = "name: Other\ndescription: a: b\nversion: 1.10\nmetadata:\n  requires:\n    bins: [git]"
    home.write("components/skills/notes/skill.md", f"---\n{fields}\n---\n")
    skill = listed(home.host())["notes"]
    assert skill["frontmatter"]["version"] == "1.10"
    assert skill["frontmatter"]["metadata"] == {"requires": {"bins": ["git"]}}
    assert "name: notes" in skill["warnings"][-1]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"# Notes", "no front matter"),
        (b"---\nname: notes\ndescription:\n---\n", "no description"),
        (skill_text("notes").encode("utf-16"), "UTF-8"),
        (skill_text("notes", body="x" * 1_000_000).encode(), "1,000,000 bytes"),
        (skill_text("notes", "x" * 70_000).encode(), "64,000 characters"),
    ],
    ids=["bare", "undescribed", "utf-16", "huge", "huge-head"],
)
def test_a_broken_skill_is_skipped_with_its_reason(home, content, reason):
    home.write(FILE, content)
    host = home.host()
    result = host.call("skill_manager", {"command": "list"})
    assert [item["name"] for item in result["skills"]] == ["writing-cells"]
    assert reason in result["skipped"][0]["reason"]
    assert reason in info(host, "notes")["error"]


def test_yaml_that_would_explode_is_kept_as_text(home):
    laughs = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
    home.write(FILE, f"---\ndescription: Fine.\nk0: &k0 [x]\n{laughs}deep: {'[' * 30_000}{']' * 30_000}\n---\n")
    fields = listed(home.host())["notes"]["frontmatter"]
    assert (fields["description"], type(fields["k12"]), type(fields["deep"])) == ("Fine.", str, str)


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ("description: Fixes issue #12 quickly.", "ends at the `#`"),
        ("description: Old.\ndescription: New.", "given 2 times"),
        ("Notes, by us\ndescription: Fine.", "'Notes, by us'"),
        ("description: Use when: asked", "read as plain text"),
        ("description: Fine.\nallowed-tools: Bash\nmodel: small", "doesn't act on `allowed-tools`, `model`"),
        ('description: "Fixes issue #12." # A comment.\n# Another.', None),
        ("description: Writes C#.\n# A comment.", None),
    ],
)
def test_no_field_is_lost_or_ignored_without_a_warning(home, fields, warning):
    home.write(FILE, f"---\n{fields}\nname: notes\n---\n")
    assert [warning in text for text in info(home.host(), "notes").get("warnings", [])] == [True] * bool(warning)


def test_search_ranks_name_over_description_over_category(home):
    home.write("components/skills/a/SKILL.md", skill_text("a", "Other.\ncategory: pdf"))
    home.write("components/skills/b/SKILL.md", skill_text("b", "Merges PDF files."))
    home.write("components/skills/pdf/SKILL.md", skill_text("pdf"))
    result = home.host().call("skill_manager", {"command": "search", "query": "PDF zebra"})
    assert [(item["name"], item["score"]) for item in result["results"]] == [("pdf", 10), ("b", 5), ("a", 2)]


def test_a_wrong_name_gets_a_suggestion_and_a_path_finds_nothing(home):
    home.write("components/secret/SKILL.md", skill_text("secret"))
    host = home.host()
    assert "Did you mean 'writing-cells'?" in info(host, "writing-cell")["error"]
    assert "There is no skill" in info(host, "../secret")["error"]
