import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cellhost import CellhostError
from cellhost.toolkit.storage import Database

SCHEMA = "CREATE TABLE notes (text TEXT);"


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "deep" / "notes.db", SCHEMA)) as database:
        yield database


def add(database, text):
    with database.transaction() as connection:
        connection.execute("INSERT INTO notes VALUES (?)", (text,))


def test_the_file_is_made_on_first_use_and_is_private(database):
    assert not database.path.parent.exists()
    assert database.query("PRAGMA journal_mode")[0][0] == "wal"
    assert database.path.stat().st_mode & 0o077 == 0


def test_a_failed_block_changes_nothing(database):
    def add_then_fail():
        with database.transaction() as connection:
            connection.execute("INSERT INTO notes VALUES ('lost')")
            raise KeyError

    with pytest.raises(KeyError):
        add_then_fail()
    add(database, "kept")
    assert [row["text"] for row in database.query("SELECT text FROM notes")] == ["kept"]


def test_threads_and_processes_share_a_new_file(database):
    script = (
        "import sys; from cellhost.toolkit.storage import Database\n"
        "with Database(*sys.argv[1:]).transaction() as connection: connection.execute('INSERT INTO notes VALUES (1)')"
    )
    others = [subprocess.Popen([sys.executable, "-c", script, database.path, SCHEMA]) for _ in range(3)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: add(database, number), range(20)))
    assert [other.wait() for other in others] == [0, 0, 0]
    assert len(database.query("SELECT * FROM notes")) == 23


def test_a_newer_format_is_refused_untouched(database):
    database.path.parent.mkdir()
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    before = database.path.read_bytes()
    with pytest.raises(CellhostError, match=r"format 2.*Upgrade"):
        database.query("SELECT 1")
    assert database.path.read_bytes() == before


def test_a_damaged_file_is_named(database):
    database.path.parent.mkdir()
    database.path.write_text("This is no database. " * 100)
    with pytest.raises(CellhostError, match=r"notes\.db.*move it away"):
        database.query("SELECT 1")


def test_a_full_file_is_named_and_loses_nothing(database):
    add(database, "kept")
    database.query("PRAGMA max_page_count = 3")
    with pytest.raises(CellhostError, match=r"notes\.db.*full.*has room"):
        add(database, "x" * 100_000)
    add(database, "also kept")
    assert [row["text"] for row in database.query("SELECT text FROM notes")] == ["kept", "also kept"]


def test_a_locked_file_is_named(database):
    database.query("PRAGMA busy_timeout = 0")
    with closing(Database(database.path, SCHEMA)) as other, other.transaction():
        with pytest.raises(CellhostError, match=r"notes\.db.*locked.*Try again"):
            add(database, "refused")
        with pytest.raises(CellhostError, match="locked"):
            database.query("DELETE FROM notes")


def test_a_fault_in_the_sql_is_not_blamed_on_the_file(database):
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        database.query("SELECT * FROM absent")
