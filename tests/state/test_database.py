"""A database under deletion, forks and interrupts."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from textwrap import dedent

import pytest

from cellhost.toolkit.storage import Database

SCHEMA = "CREATE TABLE notes (text TEXT);"
PRELUDE = f"""
import os, sys, threading
from cellhost.toolkit.storage import Database
database = Database(sys.argv[1], {SCHEMA!r})
def add(text):
    with database.transaction() as connection:
        connection.execute("INSERT INTO notes VALUES (?)", (text,))
"""


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "state" / "notes.db", SCHEMA)) as database:
        yield database


def add(database, text):
    with database.transaction() as connection:
        connection.execute("INSERT INTO notes VALUES (?)", (text,))


def on_disk(database):
    with closing(sqlite3.connect(database.path)) as connection:
        return [text for (text,) in connection.execute("SELECT text FROM notes")]


def run(database, program):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + dedent(program), database.path]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def test_a_write_after_a_deletion_is_stored_beside_another_processs(database):
    add(database, "old")
    shutil.rmtree(database.path.parent)
    run(database, "add('theirs'); os._exit(0)")
    add(database, "ours")

    assert on_disk(database) == ["theirs", "ours"]


def test_a_write_after_only_the_file_was_deleted_is_stored(database):
    add(database, "old")
    os.remove(database.path)
    add(database, "new")

    assert on_disk(database) == ["new"]


def test_a_forks_commits_outlive_its_parents_connection(database):
    program = """
        add("parent")
        (wrote, tell_parent), (closed, tell_child) = os.pipe(), os.pipe()
        if not os.fork():
            add("before")
            os.write(tell_parent, b".")
            os.read(closed, 1)
            add("after")
            os._exit(0)
        os.read(wrote, 1)
        add("parent again")
        database.close()
        os.write(tell_child, b".")
        os.wait()
    """
    run(database, program)
    assert on_disk(database) == ["parent", "before", "parent again", "after"]


def test_forks_amid_another_threads_writes_can_all_write(database):
    program = """
        done = threading.Event()
        def keep_writing():
            while not done.wait(0.001):
                add("thread")
        (writer := threading.Thread(target=keep_writing)).start()
        for _ in range(10):
            if not os.fork():
                add("child")
                os._exit(0)
            os.wait()
        done.set()
    """
    run(database, program)
    assert on_disk(database).count("child") == 10


def test_a_fork_inside_a_transaction_leaves_it_to_the_parent(database):
    program = """
        try:
            with database.transaction() as connection:
                connection.execute("INSERT INTO notes VALUES ('once')")
                if os.fork():
                    os.wait()
                    connection.execute("INSERT INTO notes VALUES ('twice')")
        except Exception as error:
            print(error)
    """
    assert run(database, program).count("Nothing was stored") == 1
    assert on_disk(database) == ["once", "twice"]


def test_an_interrupt_at_any_call_or_return_leaves_it_usable(database):
    kept = []  # As a notebook keeps the last traceback.
    for moment in itertools.count():
        steps = itertools.count()

        def interrupt(frame, event, argument, moment=moment, steps=steps):
            ours = frame.f_code.co_filename.endswith(("storage.py", "contextlib.py"))
            if ours and event in ("call", "c_return") and next(steps) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            add(database, "interrupted")
            break
        except KeyboardInterrupt as error:
            kept.append(error)
        finally:
            sys.setprofile(None)
        add(database, "next")
        with ThreadPoolExecutor() as pool:
            pool.submit(add, database, "another thread").result(20)

    assert on_disk(database).count("next") == on_disk(database).count("another thread") == len(kept) > 10


def test_a_transaction_inside_another_fails_the_outer_one(database):
    def nest():
        with database.transaction() as connection:
            connection.execute("INSERT INTO notes VALUES ('outer')")
            add(database, "inner")

    with pytest.raises(sqlite3.ProgrammingError, match="inside this one"):
        nest()
    assert "outer" not in on_disk(database)
