import pytest

TABLE = "item,price,code\npen,1.5,007\nink,2.5,12\npen,,13\n"
SUMMARY = {
    "rows": 3,
    "columns": [
        {"name": "item", "blank": 0, "distinct": 2, "type": "text", "most_common": {"pen": 2, "ink": 1}},
        {"name": "price", "blank": 1, "distinct": 2, "type": "number", "min": 1.5, "max": 2.5, "mean": 2.0},
        {"name": "code", "blank": 0, "distinct": 3, "type": "text", "most_common": {"007": 1, "12": 1, "13": 1}},
    ],
}


def test_the_cells_are_installed_and_confined(cellhost):
    cells = cellhost.host.cells()
    assert [cells[name].confined for name in ("diff", "regex_search", "csv_summary")] == [True] * 3


def test_diff(cellhost):
    (cellhost.workspace / "a").write_bytes(b"\xef\xbb\xbfone\r\n--two\r\n")
    (cellhost.workspace / "b").write_text("one\n++three\n")

    assert cellhost.call("diff.files", old_path="a", new_path="b", context=0) == {
        "diff": "--- a\n+++ b\n@@ -2 +2 @@\n---two\n+++three",
        "added": 1,
        "removed": 1,
    }
    assert cellhost.call("diff", old="same", new="same") == {"diff": "", "added": 0, "removed": 0}


def test_regex_search(cellhost):
    for name, content in {"a.py": b"x\r\n# todo\r\n", "b.py": b"TODO", "c.txt": b"todo", "d.py": b"\0todo"}.items():
        (cellhost.workspace / name).write_bytes(content)

    assert cellhost.call("regex_search", pattern="todo$", glob="*.py") == {
        "matches": [{"path": "a.py", "line": 2, "text": "# todo"}],
        "truncated": False,
        "not_searched": {"binary, or in another `encoding`": ["d.py"]},
    }
    assert cellhost.call("regex_search", pattern="todo", ignore_case=True, limit=2)["truncated"]
    assert cellhost.call("regex_search", pattern="(")["error_type"] == "invalid_arguments"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TABLE.encode(), {}),
        (TABLE.rstrip().encode("utf-8-sig"), {"encoding": "utf-8"}),
        (b"\xef\xbb\xbf" + TABLE.replace("\n", ",\r\n\r\n").encode(), {}),
        (TABLE.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (TABLE.replace(",", ";").replace(".", ",").encode(), {"decimal": ","}),
        (f"Prices\n{TABLE}".encode(), {"skip_lines": 1}),
    ],
)
def test_csv_summary(cellhost, content, options):
    (cellhost.workspace / "t.csv").write_bytes(content)
    assert cellhost.call("csv_summary", path="t.csv", **options) == SUMMARY


@pytest.mark.parametrize(
    ("content", "cure"),
    [
        (f"\nMade:,today\n{TABLE}".encode(), "Line 3 has more fields than the header. Set `skip_lines`"),
        (TABLE.encode("utf-16-le"), "For UTF-16, set `encoding`"),
        (b'a,b\n1,"x\n2,y\n3,"z"\n', "A quote on line 2"),
        (b"caf\xe9", "encoding"),
        (b"item;price, EUR\npen;1,5\n", "Set `delimiter`"),
        (b'a,b\n1,"x\n2,y\n', "never closed"),
        (b'a,b\n1,"x\n2,y', "never closed"),
    ],
)
def test_csv_summary_names_the_cure(cellhost, content, cure):
    (cellhost.workspace / "t.csv").write_bytes(content)
    assert cure in cellhost.call("csv_summary", path="t.csv")["error"]


def test_diff_counts_lines_as_an_editor_does(cellhost):
    assert "@@ -2 +2 @@" in cellhost.call("diff", old="a\fb\nc", new="a\fb\nd", context=0)["diff"]
    assert cellhost.call("diff", old="a\u2028b", new="a\nb")["added"] == 2
    (cellhost.workspace / "a").write_bytes(b"caf\xe9")
    assert cellhost.call("diff", old_path="a", new_path="a")["error"] == "a isn't utf-8 text. Set `encoding`."
    assert cellhost.call("diff", old_path="a", new_path="a", encoding="cp1252")["diff"] == ""


def test_diff_does_not_call_unequal_texts_equal(cellhost):
    assert "line endings" in cellhost.call("diff", old="a\r\n", new="a")["note"]


def test_csv_summary_keeps_long_numbers_whole(cellhost):
    (cellhost.workspace / "t.csv").write_text("id\n9007199254740993\n-5")
    [column] = cellhost.call("csv_summary", path="t.csv")["columns"]
    assert (column["min"], column["max"]) == (-5, 9007199254740993)


def test_regex_search_says_what_it_passed_over(cellhost):
    files = {".github/ci.yml": b"caf\xc3\xa9", ".git/config": b"caf\xc3\xa9", "old.txt": b"caf\xe9", ".env": b""}
    for name, content in files.items():
        (cellhost.workspace / name).parent.mkdir(exist_ok=True)
        (cellhost.workspace / name).write_bytes(content)
    (cellhost.workspace / "link").symlink_to(".github")

    def found(**options):
        return [match["path"] for match in cellhost.call("regex_search", pattern="café", **options)["matches"]]

    assert cellhost.call("regex_search", pattern="café")["not_searched"] == {
        "history, keys or a link; give it as `path`": [".git", "link", ".env"],
        "not all utf-8 text; set `encoding`": ["old.txt"],
    }
    assert found() == [".github/ci.yml"]
    assert (found(path=".git"), found(path="link")) == ([".git/config"], ["link/ci.yml"])
    assert found(encoding="cp1252") == ["old.txt"]
    assert "No file" in cellhost.call("regex_search", pattern="a", glob="*.{py,js}")["note"]
    assert "No such file" in cellhost.call("regex_search", pattern="a", path="absent")["error"]


@pytest.mark.parametrize("name", [".envrc", "prod.env", ".env-local"])
def test_regex_search_of_a_folder_shows_no_keys(cellhost, name):
    (cellhost.workspace / name).write_text("KEY=1")
    result = cellhost.call("regex_search", pattern="KEY")
    assert (result["matches"], list(result["not_searched"].values())) == ([], [[name]])


def test_regex_search_marks_a_cut_line_and_does_not_read_a_huge_binary_file(cellhost):
    (cellhost.workspace / "long").write_text("a" * 1000 + "b")
    with open(cellhost.workspace / "sparse", "wb") as file:
        file.truncate(1 << 40)

    result = cellhost.call("regex_search", pattern="b")

    assert (result["matches"][0]["cut_from_characters"], result["matches"][0]["text"][-2:]) == (1001, "ab")
    assert list(result["not_searched"].values()) == [["sparse"]]
