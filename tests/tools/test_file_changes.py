"""A write changes what was asked, and nothing else."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

EDITOR = """
import sys
from cellhost import Host
with Host(sys.argv[1], watch=False) as host:
    print("ready", flush=True)
    input()
    for n in range(int(sys.argv[2]), 120, 2):
        edit = {"command": "edit", "path": "a.txt", "old": f"old {n};", "new": f"new {n};"}
        assert host.call("file", edit)["success"]
"""


def test_two_hosts_lose_none_of_each_others_edits(home):
    path = home.write("workspace/a.txt", "".join(f"old {number};\n" for number in range(120)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    editors = [subprocess.Popen([sys.executable, "-c", EDITOR, home.path, first], **pipes) for first in "01"]
    assert [editor.stdout.readline() for editor in editors] == ["ready\n"] * 2
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda editor: editor.communicate("\n"), editors))
    assert [editor.returncode for editor in editors] == [0, 0]
    assert path.read_text() == "".join(f"new {number};\n" for number in range(120))
    assert os.listdir(path.parent) == ["a.txt"]


def test_reading_and_writing_back_changes_no_byte(home, file):
    lines = st.lists(st.tuples(st.sampled_from(["", "a", "é b"]), st.sampled_from(["\n", "\r\n", "\r"])), max_size=6)
    forms = st.sampled_from([("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-be"), ("", "cp1252")])

    @given(lines, st.sampled_from(["", "end"]), forms)
    def check(lines, last, form):
        mark, codec = form
        stored = (mark + "".join(line + end for line, end in lines) + last).encode(codec)
        path = home.write("workspace/a.txt", stored)
        encoding = {} if codec == "utf-8" else {"encoding": codec.removesuffix("-be")}
        content = file("read", path="a.txt", **encoding)["content"]
        assert not {"\r", "\ufeff"} & set(content)
        assert file("write", path="a.txt", content=content, **encoding)["success"]
        assert path.read_bytes() == stored

    check()


def test_new_lines_take_the_files_line_ends(home, file):
    path = home.write("workspace/a.txt", b"\xef\xbb\xbfone\r\ntwo\r\nodd\nfour\r\n")
    assert file("edit", path="a.txt", old="\ntwo\n", new="\n2\n3\n")["success"]
    assert file("edit", path="a.txt", old="four", new="4\n5")["success"]
    assert path.read_bytes() == b"\xef\xbb\xbfone\r\n2\r\n3\r\nodd\n4\r\n5\r\n"
    assert file("write", path="a.txt", content="new\nodd\none")["success"]
    assert path.read_bytes() == b"\xef\xbb\xbfnew\r\nodd\none"


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "café"), ("gbk", "天气"), ("utf-16", "café")])
def test_another_encoding_is_named_and_never_mixed(home, file, encoding, word):
    path = home.write("workspace/a.txt", stored := f"one\n{word}\n".encode(encoding))
    for refusal in (
        file("read", path="a.txt"),
        file("edit", path="a.txt", old="one", new="ü"),
        file("write", path="a.txt", content="ü"),
    ):
        assert "`encoding`" in refusal["error"]
        assert ("UTF-16" if encoding == "utf-16" else "line 2") in refusal["error"]
    assert "`encoding`" in str(file("insight", query=word, path="a.txt"))
    assert "`encoding`" in file("insight", query=word)["skipped"][0]["why"]
    assert path.read_bytes() == stored
    assert file("insight", query=word, encoding=encoding)["hits"] == [{"path": "a.txt", "line": 2, "text": word}]
    assert file("edit", path="a.txt", old="one", new=word, encoding=encoding)["success"]
    assert path.read_bytes() == f"{word}\n{word}\n".encode(encoding)
    assert file("write", path="a.txt", content=word, encoding="utf-8")["success"]
    assert path.read_bytes() == word.encode()


def test_text_that_an_encoding_lacks_is_refused(home, file):
    path = home.write("workspace/a.txt", b"caf\xe9")
    assert "cp1252 has no" in file("edit", path="a.txt", old="caf", new="天", encoding="cp1252")["error"]
    for encoding in ("nonsense", "base64", "a\0"):
        assert "no text encoding" in file("read", path="a.txt", encoding=encoding)["error"]
    assert path.read_bytes() == b"caf\xe9"


def test_a_read_only_file_is_refused(home, file):
    (path := home.write("workspace/a.txt", "one")).chmod(0o444)
    for refusal in (
        file("edit", path="a.txt", old="one", new="two"),
        file("write", path="a.txt", content="two"),
        file("fs", action="create", files={"new.txt": "", "a.txt": "two"}),
    ):
        assert "read-only" in refusal["error"]
    assert (os.listdir(path.parent), path.read_text()) == (["a.txt"], "one")


def test_mode_owner_and_attributes_stay(home, file):
    (path := home.write("workspace/a.sh", "one")).chmod(0o750)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    os.setxattr(path, "user.tag", b"red")
    assert file("edit", path="a.sh", old="one", new="two") == {"path": "a.sh", "success": True, "replacements": 1}
    status = path.stat()
    assert (status.st_mode & 0o7777, status.st_uid, status.st_gid) == (0o750, *owner)
    assert os.getxattr(path, "user.tag") == b"red"


def test_what_a_write_cannot_keep_is_told(home, file):
    (outside := home.write("store/a.js", "one")).chmod(0o4755)
    home.write("workspace/b", "")
    os.link(outside, home.path / "workspace/a.js")
    note = file("edit", path="a.js", old="one", new="two")["note"]
    assert "hard links" in note
    assert "from 4755 to 755" in note
    assert outside.read_text() == "one"
    assert file("fs", action="create", files={"b": "1", "c": "2"})["replaced"] == ["b"]
    assert file("fs", action="create", files={"d": "1", "d/e": "2"})["written"] == ["d"]


@pytest.mark.parametrize("new", ["y" * 100_000, "潮" * 20], ids=["characters", "bytes"])
def test_an_edit_that_would_make_a_huge_file_is_refused(home, file, new):
    path = home.write("workspace/a.txt", "x" * 500_000)
    assert file("edit", path="a.txt", old="x", new=new, replace_all=True)["error_type"] == "too_large"
    assert path.stat().st_size == 500_000


def test_a_secret_that_was_masked_is_never_written_over(home):
    path = home.write("workspace/a.ini", stored := "key = k3y-0f-the-user\nsize = 1\n")
    (host := home.host()).secrets.add("k3y-0f-the-user")
    content = host.call("file", {"command": "read", "path": "a.ini"})["content"]
    for change in ({"command": "write", "content": content}, {"command": "edit", "old": content, "new": ""}):
        assert "stands for a secret" in host.call("file", change | {"path": "a.ini"})["error"]
    assert path.read_text() == stored
    assert host.call("file", {"command": "edit", "path": "a.ini", "old": "size = 1", "new": "size = 2"})["success"]
