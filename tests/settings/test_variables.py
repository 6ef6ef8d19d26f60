import os

import pytest

from cellhost import Grant, Host
from cellhost.settings.env_file import read_env_file
from support import wait_until

CELL = "def _cmd_go(self): return [os.environ.get(name) for name in ('CITY', 'OTHER')] + [self.config.get('place')]"
SETTINGS = "sandbox: {grants: {cell: {env: CITY}}}\ncells: {cell: {place: 'in ${CITY}'}}"


@pytest.fixture
def home(home):
    home.cell("cell", CELL, "import os")
    home.settings(SETTINGS)
    home.write(".env", "CITY=Oslo\nOTHER=no\n")
    return home


def test_the_file_feeds_grants_and_settings_but_not_the_program(home):
    assert home.host().call("cell") == {"result": ["Oslo", None, "in Oslo"]}
    assert "CITY" not in os.environ


@pytest.mark.parametrize(("value", "city"), [("Rome", "Rome"), ("", "Oslo")])
def test_the_environment_comes_first(home, monkeypatch, value, city):
    monkeypatch.setenv("CITY", value)
    assert home.host().settings.variables["CITY"] == city


def test_an_edit_applies_without_a_restart(home):
    host = home.host(watch=True)
    home.write(".env", "CITY=Lima\n")
    wait_until(lambda: host.call("cell") == {"result": ["Lima", None, "in Lima"]})


def test_a_built_in_gets_its_credentials_from_the_file(home):
    assert home.host().cells()["telegram_files"].unavailable
    home.write(".env", "TELEGRAM_BOT_TOKEN=123456:abcdef\n")
    assert not home.host().cells()["telegram_files"].unavailable


def test_an_untrusted_homes_file_is_not_read_and_messages_say_so(home, monkeypatch):
    monkeypatch.chdir(home.path)
    with Host(watch=False) as host:
        assert "CITY" not in host.settings.variables
        assert "cellhost trust" in host.cells()["telegram_files"].unavailable


@pytest.mark.parametrize(
    "content",
    [b"\xef\xbb\xbfA=1\r\nB=x y\r\n", b"# keys\n\nexport A = 1 # one\nB='x y'", b'A="1"  \n\tB="x y"\n\n'],
)
def test_files_as_people_save_them(home, content):
    assert read_env_file(home.write(".env", content)) == ({"A": "1", "B": "x y"}, [])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("CITY=Oslo\n\n\nKEY: sk-abc123\n", ".env, line 4: expected NAME=value."),
        ("CITY=Oslo\nsk-abc123\n", ".env, line 2: expected NAME=value."),
        ("CITY=Oslo\n".encode("utf-16"), ".env is not UTF-8 text. Save the file as UTF-8."),
    ],
)
def test_a_fault_is_told_without_its_text_and_stops_nothing(home, content, words):
    home.write(".env", content)
    host = home.host()

    assert [error.message for error in host.errors()] == [words]
    assert "result" in host.call("cell")


def test_a_virtual_environment_of_that_name_is_no_fault(home):
    (home.path / ".env").unlink()
    (home.path / ".env").mkdir()
    assert home.host().errors() == []


def test_a_grant_takes_lists_paths_and_single_values(home, tmp_path):
    (data := tmp_path / "data").write_text("text")
    home.cell("reader", f"def _cmd_go(self): return open({str(data)!r}).read()")
    host = home.host()
    host.grant("reader", Grant(read=[data], env="CITY"), remember=True)

    assert host.call("reader") == {"result": "text"}
    assert host.settings.sandbox.grants["reader"] == Grant(read=(str(data),), env=("CITY",))


@pytest.mark.parametrize("timeout", [99999999999, float("inf"), float("nan"), 0])
def test_a_grants_timeout_is_bounded(timeout):
    with pytest.raises(ValueError, match="timeout must be above 0 and at most"):
        Grant(timeout=timeout)
