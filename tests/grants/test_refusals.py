import asyncio
import json
import shlex
import socket

import pytest

from cellhost import CellhostError, Grant, hookimpl

DOER = """
def _cmd_do(self, code: str):
    exec(code)
    return "done"
"""
HEADER = "import os, pathlib, shutil, socket, sqlite3, urllib.request"


@pytest.fixture
def outside(home, tmp_path):
    home.cell("doer", DOER, HEADER)
    (folder := tmp_path / "out side; $(x)").mkdir()
    (folder / "file").write_text("text")
    return folder


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def grant_line(result):
    assert result["error_type"] == "denied", result
    return shlex.split(result["error"].partition("the user can run: ")[2])


@pytest.mark.parametrize(
    ("code", "flags"),
    [
        ("open({file!r}).read()", ["--read", "{file}"]),
        ("os.listdir({folder!r})", ["--read", "{folder}"]),
        ("pathlib.Path({file!r}).write_text('x')", ["--write", "{file}"]),
        ("os.makedirs({folder!r} + '/a/b')", ["--write", "{folder}"]),
        ("open({folder!r} + '/new', 'w')", ["--write", "{folder}"]),
        ("os.remove({file!r})", ["--write", "{folder}"]),
        ("sqlite3.connect({folder!r} + '/db').execute('create table t(a)')", ["--write", "{folder}"]),
        ("os.environ['WEATHER_KEY']", ["--env", "WEATHER_KEY"]),
        ("socket.create_connection(('127.0.0.1', {port}))", ["--host", "localhost:{port}"]),
        ("try: open({file!r})\nexcept OSError as error: raise RuntimeError('no') from error", ["--read", "{file}"]),
    ],
)
def test_a_refusal_gives_the_exact_line_that_allows_it(home, outside, port, monkeypatch, code, flags):
    monkeypatch.setenv("WEATHER_KEY", "secret")
    values = {"file": str(outside / "file"), "folder": str(outside), "port": port}
    arguments, host = {"code": code.format(**values)}, home.host()

    line = grant_line(host.call("doer", arguments))
    assert line == ["cellhost", "grant", "doer", *(flag.format(**values) for flag in flags), "--home", str(home.path)]
    assert home.cli(*line[1:-2]).returncode == 0
    host.reload()
    assert host.call("doer", arguments) == {"result": "done"}


def test_a_refusal_wrapped_by_a_library(home, outside, port):
    result = home.host().call("doer", {"code": f"urllib.request.urlopen('http://127.0.0.1:{port}')"})
    assert grant_line(result)[3:5] == ["--host", f"localhost:{port}"]


def test_a_refusal_at_import_is_a_load_error_with_the_line(home, outside):
    home.cell("early", DOER, f"open({str(outside / 'file')!r})")
    assert "cellhost grant early --read" in home.host().errors()[0].message


@pytest.mark.parametrize(
    "code",
    [
        "open('../settings.yaml').read()",
        "open('../.env').read()",
        "open('../components/doer.py', 'a')",
        "open('../new', 'w')",
        "os.listdir('../.cellhost/other')",
    ],
)
def test_what_no_grant_may_allow_is_never_offered(home, outside, code):
    home.settings("# mine")
    home.write(".env", "KEY=secret")
    asked = []
    host = home.host(approve=asked.append)
    home.write(".cellhost/other/file", "")
    result = host.call("doer", {"code": code})

    assert (result["error_type"], asked) == ("denied", [])
    assert "No grant can" in result["error"]


@pytest.mark.parametrize(
    "code", ["os.environ['NOT_SET_ANYWHERE']", "raise PermissionError(13, 'no', 'mine')", "{}['PATH']"]
)
def test_what_the_sandbox_didnt_cause_is_a_plain_exception(home, outside, code):
    assert home.host().call("doer", {"code": code})["error_type"] == "exception"


@pytest.mark.parametrize("use_async", [False, True])
@pytest.mark.parametrize(("answer", "questions", "remembered"), [(True, 4, False), ("always", 2, True)])
def test_once_or_always(home, outside, answer, questions, remembered, use_async):
    asked = []
    host = home.host(approve=lambda approval: asked.append(approval) or answer)
    (outside / "other").touch()
    arguments = {"code": f"open({str(outside / 'file')!r}); open({str(outside / 'other')!r})"}

    for _ in range(2):
        result = asyncio.run(host.acall("doer", arguments)) if use_async else host.call("doer", arguments)
        assert result == {"result": "done"}
    assert [(item.kind, item.can_remember) for item in asked] == [("grant", True)] * questions
    assert ("doer" in home.host().settings.sandbox.grants) is remembered


@pytest.mark.parametrize("answer", [False, None, "no", "yes please", object()])
def test_anything_but_a_yes_runs_nothing_again(home, outside, answer):
    host = home.host(approve=lambda approval: answer)
    result = host.call("doer", {"code": f"open('runs', 'a').write('.'); open({str(outside / 'file')!r})"})

    assert (result["error_type"], (home.path / "workspace" / "runs").read_text()) == ("denied", ".")


def test_one_off_flags_change_no_settings(home, outside):
    call = ["call", "doer", f"code=open({str(outside / 'file')!r})"]

    assert json.loads(home.cli(*call, "--read", outside).stdout) == {"result": "done"}
    assert home.cli(*call).returncode == 1


def test_revoking_reaches_a_last_good_version_too(home, outside):
    host, arguments = home.host(), {"code": f"open({str(outside / 'file')!r})"}
    host.grant("doer", Grant(read=(str(outside),)), remember=True)
    home.write("components/doer.py", "broken(")
    host.reload()
    assert host.call("doer", arguments)["result"] == "done"

    assert home.cli("grant", "doer", "--revoke").returncode == 0
    host.reload()
    assert host.call("doer", arguments)["error_type"] == "denied"


def test_rights_follow_the_source_and_not_the_name_that_a_class_claims(home, outside):
    home.settings(f"sandbox: {{whitelist: [weather], grants: {{weather: {{read: ['{outside}']}}}}}}")
    home.cell("impostor", f"cell_name = 'weather'\n{DOER}")

    assert home.host().call("weather", {"code": f"open({str(outside / 'file')!r})"})["error_type"] == "denied"


def test_reading_a_folder_that_holds_the_home_goes_around_it(home, outside):
    home.settings("sandbox: {grants: {doer: {read: ['..']}}}")
    host = home.host()

    assert host.call("doer", {"code": f"open({str(outside / 'file')!r})"}) == {"result": "done"}
    assert host.call("doer", {"code": "open('../settings.yaml')"})["error_type"] == "denied"


def test_a_granted_path_in_the_workspace_cant_be_relinked_to_widen_the_grant(home, outside):
    home.settings("sandbox: {grants: {doer: {read: [workspace/a], write: [workspace/b]}}}")
    (home.path / "workspace").mkdir()
    for name in "ab":
        (home.path / "workspace" / name).symlink_to(outside)

    assert home.host().call("doer", {"code": "open('a/file')"})["error_type"] == "denied"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("workspace: .", "holds the home"),
        ("workspace: components", "the cells"),
        ("sandbox: {grants: {doer: {write: ['..']}}}", "holds the home"),
        ("sandbox: {grants: {doer: {write: [.cellhost/data]}}}", "the host's state"),
        (f"sandbox: {{grants: {{doer: {{write: ['{pytest.__path__[0]}']}}}}}}", "Python's environment"),
    ],
)
def test_an_unsafe_writable_root_is_refused_with_the_reason(home, outside, settings, words):
    home.settings(settings)
    [error] = [error for error in home.host().errors() if error.source == "components/doer.py"]

    assert error.stage == "sandbox"
    assert words in error.message


def test_an_unsafe_grant_is_never_recorded(home, outside):
    with pytest.raises(CellhostError, match="holds the home"):
        home.host().grant("doer", Grant(write=("/",)), remember=True)
    assert home.host().settings.sandbox.grants == {}


def test_marked_commands_need_a_person(home):
    body = (
        "@needs_approval\ndef _cmd_wipe(self): return 1\ndef _cmd_send(self): return 2\ndef _cmd_look(self): return 3"
    )
    home.cell("risky", body, "from cellhost import needs_approval")
    home.settings("require_approval: [risky.send]")

    class Agrees:
        @hookimpl
        def cellhost_approve(self, approval):
            return approval.session_id == "boss"

    alone, with_hook = home.host(), home.host(plugins=[Agrees()])
    for command, value in [("wipe", 1), ("send", 2)]:
        call = ("risky", {"command": command})
        assert f"`cellhost call risky.{command}`" in alone.call(*call)["error"]
        assert with_hook.call(*call)["error_type"] == "denied"
        assert with_hook.call(*call, session_id="boss") == {"result": value}
        assert asyncio.run(alone.acall(*call, approve=lambda approval: True)) == {"result": value}
    assert alone.call("risky", {"command": "look"}) == {"result": 3}


@pytest.mark.parametrize(("mark", "settings"), [("@needs_approval\n", ""), ("", "require_approval: [risky.wipe]")])
def test_the_model_cant_edit_a_mark_away(home, mark, settings):
    file = home.cell("risky", f"{mark}def _cmd_wipe(self): ...", "from cellhost import needs_approval")
    home.settings(settings)
    edit = {
        "command": "edit",
        "path": str(file),
        "old": "def _cmd_wipe",
        "new": "def other(self): ...\n    def _cmd_go",
    }

    assert home.host().call("file", edit)["error_type"] == "denied"
    assert "_cmd_wipe" in file.read_text()
