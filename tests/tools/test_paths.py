import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import CallError
from cellhost.toolkit.paths import Root, safe_filename


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "a.txt").write_text("private")
    return tmp_path / "outside"


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path / "root")
    root.write("sub/a.txt", b"one")
    return root


def read(root, path):
    with root.open(path) as file:
        return file.read()


def test_every_spelling_of_a_path_inside_works(root):
    (root.folder / "relative").symlink_to("sub")
    (root.folder / "absolute").symlink_to(root.folder / "sub/a.txt")
    for path in ("sub/a.txt", "./sub/../sub//a.txt", root.folder / "sub/a.txt", "relative/a.txt", "absolute"):
        assert read(root, path) == b"one"


@pytest.mark.parametrize("path", ["../outside/a.txt", "link/a.txt", "link/new.txt", "sub/../../outside/a.txt"])
def test_nothing_outside_is_reached(root, outside, path):
    (root.folder / "link").symlink_to(outside)
    for act in (root.open, root.remove, root.mkdir, root.stat, lambda path: root.write(path, b"x")):
        with pytest.raises(CallError, match="is outside") as caught:
            act(path)
        assert caught.value.error_type == "denied"
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("a.txt", "private")]


def test_a_folder_swapped_for_a_link_never_leads_out(root, outside):
    done = threading.Event()

    def swap():
        sub, aside = root.folder / "sub", root.folder / "aside"
        while not done.is_set():
            sub.rename(aside)
            sub.symlink_to(outside)
            sub.unlink()
            aside.rename(sub)

    swapper = threading.Thread(target=swap)
    swapper.start()
    seen = set()
    for _ in range(1500):
        try:
            seen.add(read(root, "sub/a.txt"))
        except CallError:
            seen.add(None)
    done.set()
    swapper.join()
    assert seen <= {b"one", None}


@pytest.mark.parametrize(
    ("path", "reason"),
    [("pipe", "regular file"), ("sub", "is a folder"), ("a\0b", "null"), ("x" * 5000, "at most"), ("\ud800", "used")],
)
def test_only_regular_files_are_read_or_replaced(root, path, reason):
    os.mkfifo(root.folder / "pipe")
    for act in (root.open, lambda path: root.write(path, b"x")):
        with pytest.raises(CallError, match=reason):
            act(path)


def test_a_failed_write_leaves_the_old_file_alone(root):
    def interrupted():
        with root.writing("sub/a.txt") as file:
            file.write(b"half")
            raise ConnectionError

    with pytest.raises(ConnectionError):
        interrupted()
    assert os.listdir(root.folder / "sub") == ["a.txt"]
    assert read(root, "sub/a.txt") == b"one"


def test_a_write_keeps_the_mode_and_may_refuse_to_overwrite(root):
    (root.folder / "sub/a.txt").chmod(0o751)
    root.write("sub/a.txt", b"two")
    assert root.stat("sub/a.txt").st_mode & 0o777 == 0o751
    with pytest.raises(CallError, match="already exists"), root.writing("b", overwrite=False):
        root.write("b", b"first")
    assert read(root, "b") == b"first"


def test_walk_and_remove_follow_no_links(root, outside):
    (root.folder / "sub/link").symlink_to(outside)
    root.write("z", b"")
    root.write(".git/config", b"")
    assert list(root.walk(skip=lambda name: name.startswith("."))) == ["sub/a.txt", "z"]
    with pytest.raises(CallError, match="isn't empty"):
        root.remove("sub")
    root.remove("sub", recursive=True)
    assert root.stat("sub") is None
    assert (outside / "a.txt").exists()


@given(st.text() | st.text(min_size=150))
def test_any_name_becomes_a_plain_one(name):
    safe = safe_filename(name)
    assert 0 < len(safe.encode()) <= 200
    assert "/" not in safe
    assert not safe.startswith((".", "-"))


def test_good_names_are_kept():
    assert safe_filename("..\\报告 1.pdf") == "报告 1.pdf"
    assert safe_filename("长" * 300 + ".pdf").endswith("长.pdf")


def test_a_tree_of_any_depth_is_removed(root):
    at = os.open(root.folder / "sub", os.O_RDONLY)
    for _ in range(2500):  # Past the recursion limit, and the longest path.
        os.mkdir("d", dir_fd=at)
        os.symlink("d", "link", dir_fd=at)
        outer, at = at, os.open("d", os.O_RDONLY, dir_fd=at)
        os.close(outer)
    os.close(at)
    root.remove("sub", recursive=True)
    assert root.entries() == {}


def test_a_folder_moved_during_a_removal_leads_it_nowhere_else(root, outside, monkeypatch):
    root.write("top/inner/file", b"")
    unlink = os.unlink

    def unlink_and_move(name, **options):
        unlink(name, **options)
        (root.folder / "top/inner").rename(outside / "inner")

    monkeypatch.setattr(os, "unlink", unlink_and_move)
    with pytest.raises(CallError, match="moved meanwhile"):
        root.remove("top", recursive=True)
    assert sorted(os.listdir(outside)) == ["a.txt", "inner"]
