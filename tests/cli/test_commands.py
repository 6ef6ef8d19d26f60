import json
import signal
import subprocess
import sys

import pytest

TYPED = '''
"""Shows its values."""
def _cmd_show(self, n: int = 0, text: str = "", flag: bool = False, ids: list[int] = [], either: int | str = ""):
    """Show them.

    Args:
        n: A [bold]count[/bold].
    """
    print("printed \\x1b[2J")
    return [n, text, flag, ids, either]
def _cmd_read(self, path: str): return open(path).read()
'''


@pytest.fixture
def cli(home):
    home.cell("typed", TYPED)
    return home.cli


def test_from_nothing_to_a_call(home):
    home.path.rmdir()
    assert "cellhost init" in home.cli("list").stderr
    assert home.cli("init").returncode == 0
    assert "cellhost new NAME" in home.cli("list").stdout

    made = home.cli("new", "my-greeter")
    call = made.stdout.partition("cellhost ")[2].split()
    assert json.loads(home.cli(*call).stdout) == {"greeting": "Hello, Ada!"}
    settings = (home.path / "settings.yaml").read_text()
    assert "enabled_components:\n  - components.my_greeter.MyGreeter\n" in settings
    assert (home.cli("init").returncode, (home.path / "settings.yaml").read_text()) == (0, settings)
    assert "is there already" in home.cli("new", "my_greeter").stderr


def test_call_reads_each_value_by_its_type(cli):
    done = cli("call", "typed.show", "n=7", "text=007=a", "flag=true", "ids=[1,2]", "either=5")
    assert (done.returncode, json.loads(done.stdout)) == (0, {"result": [7, "007=a", True, [1, 2], 5]})
    assert json.loads(cli("call", "typed", '{"n": 1}').stdout)["result"][0] == 1
    assert json.loads(cli("call", "typed.show", "-", input='{"text": "é"}').stdout)["result"][1] == "é"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["call", "typed.show", "n=many"], "`n`: expected integer"),
        (["call", "typed.read", "path=notes.txt"], "Relative paths start at the workspace"),
        (["call", "typd"], "Did you mean 'typed'?"),
        (["call", "typed.show", "n"], "NAME=VALUE"),
        (["call", "typed.show", "n=1", "n=2"], "twice"),
        (["call", "typed", "{oops"], "JSON object"),
        (["call", "typed.show", "--read", "/no/such/path"], "doesn't exist"),
        (["grant", "typed", "--env", "KEY=secret"], "only a name"),
        (["grant", "typed"], "declares no needs"),
        (["info", "typd"], "Did you mean 'typed'?"),
        (["eject", "typed"], "not a built-in"),
        (["new", "shell"], "Pick another"),
        (["lsit"], "Did you mean 'list'?"),
    ],
)
def test_a_users_mistake_gets_words_and_no_traceback(cli, arguments, words):
    done = cli(*arguments)
    assert done.returncode in (1, 2)
    assert words in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_arguments_that_are_not_utf_8_get_words_and_no_traceback(cli):
    done = cli("call", "typed.show", "-", input='{"text": "é"}'.encode("utf-16"), text=False)
    assert done.returncode == 2
    assert b"utf-8" in done.stderr
    assert b"Traceback" not in done.stderr


def test_bad_settings_get_one_line(home):
    home.settings("sandbox:\n  timout: 1")
    assert (
        home.cli("list").stderr
        == "Error: settings.yaml, line 2: sandbox.timout: unknown key. Did you mean 'timeout'?\n"
    )


def test_list(home, cli):
    home.write("components/bad.py", "oops(")
    table, as_json = cli("list").stdout, cli("list", "--json")

    assert [line.split() for line in table.splitlines() if "typed" in line] == [
        ["typed", "read,", "show", "sandbox", "components/typed.py"]
    ]
    assert "line 1: SyntaxError" in table
    assert json.loads(as_json.stdout) == home.host().tools()
    assert "bad.py, line 1" in as_json.stderr


def test_info_shows_parameters_and_the_recent_log_as_plain_text(cli):
    cli("call", "typed.show")
    page = cli("info", "typed").stdout

    assert "A [bold]count[/bold]." in page
    assert ("printed" in page, "\x1b" in page) == (True, False)
    assert json.loads(cli("info", "typed", "--json").stdout)["cells"][0]["commands"]["read"]["required"] == ["path"]


def test_info_on_a_broken_cell(home):
    home.write("components/bad.py", "oops(")
    done = home.cli("info", "bad")
    assert (done.returncode, "bad.py, line 1: SyntaxError" in done.stdout) == (1, True)


def test_plugins(home):
    home.settings("blocked_plugins: [process]")
    plugins = {plugin["name"]: plugin for plugin in json.loads(home.cli("plugins", "--json").stdout)["plugins"]}

    assert plugins["inference"]["hooks"] == ["cellhost_infer_command"]
    assert plugins["process"]["blocked"]
    assert "(blocked)" in home.cli("plugins").stdout


def test_check(home, cli):
    assert cli("check").returncode == 0
    home.settings("limits: {description_chars: 5000}")
    home.cell("wordy", f"def _cmd_go(self): '{'word ' * 300}'")
    home.write("components/bad.py", "oops(")
    done = cli("check", "--json")

    assert done.returncode == 1
    assert [(fault["source"], fault["stage"]) for fault in json.loads(done.stdout)["faults"]] == [
        ("components/bad.py", "discover"),
        ("components/wordy.py", "provider"),
    ]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_dev_follows_each_save(home, cli, flags, request):
    command = [sys.executable, "-m", "cellhost", "dev", *flags, "--home", home.path]
    dev = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    request.addfinalizer(dev.kill)

    assert any("typed" in line for line in dev.stdout)
    home.write("components/second.py", "oops(")
    assert any("SyntaxError" in line for line in dev.stdout)
    home.cell("second", "def _cmd_go(self): ...")
    assert any("added second" in line or '"added":["second"]' in line for line in dev.stdout)
    dev.send_signal(signal.SIGINT)
    dev.communicate()
    assert dev.returncode == 0
