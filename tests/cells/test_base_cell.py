import logging
import os
import threading

import pytest

from cellhost import BaseCell, CommandNotFoundError
from support import wait_until

BOTH = pytest.mark.parametrize("whitelist", ["[]", "[cell]"], ids=["confined", "in the host"])


class HashTool(BaseCell):
    def __init__(self):
        pass

    def _cmd_md5(self, path, **kwargs):
        """Hash it.

        Well.
        """
        return path, kwargs

    def _cmd_about(self):
        return "about"


def test_the_members_of_a_bare_cell():
    cell = HashTool()

    assert (cell.cell_name, cell.logger.name, cell.config) == ("hashtool", "cellhost.cells.hashtool", {})
    assert cell.get_commands() == {"about": "", "md5": "Hash it.\n\nWell."}
    assert cell.get_command_params() == {"about": [], "md5": ["path", "kwargs"]}
    assert cell.execute(' "md5"> ', "a") == ("a", {})
    assert cell.execute_with_context({"command": "about"}, session_id="s") == "about"
    assert cell.execute_with_context({"command": "md5", "path": "a"}, "s") == (
        "a",
        {"session_id": "s", "platform_context": {}},
    )
    assert cell.execute_with_context({})["error_type"] == "invalid_arguments"
    with pytest.raises(CommandNotFoundError, match="Did you mean 'md5'"):
        cell.execute("md6")


@BOTH
def test_life_config_data_progress_and_logs(home, whitelist, monkeypatch, caplog):
    monkeypatch.setenv("UNITS", "metric")
    home.settings(f"sandbox: {{whitelist: {whitelist}}}\ncells: {{cell: {{units: '${{UNITS}}'}}, other: {{key: x}}}}")
    body = """
    def __init__(self):
        self.units = self.config["units"]
    async def on_load(self):
        self.loop = asyncio.get_running_loop()
        self._cmd_late = lambda: "late"
    def on_unload(self):
        (self.data_dir / "unloaded").touch()
    async def _cmd_go(self):
        self.logger.warning("careful")
        self.report_progress("half", 1, 2)
        return [dict(self.config), self.units, asyncio.get_running_loop() is self.loop]
    """
    home.cell("cell", body, "import asyncio")
    host, progress = home.host(), []

    with caplog.at_level(logging.INFO):
        result = host.call("cell", {"command": "go"}, on_progress=progress.append)
        wait_until(lambda: ("cellhost.cells.cell", logging.WARNING, "careful") in caplog.record_tuples)
    assert result == {"result": [{"units": "metric"}, "metric", True]}
    assert [(item.message, item.done, item.total) for item in progress] == [("half", 1, 2)]
    assert host.call("cell", {"command": "late"}) == {"result": "late"}
    host.close()
    assert (home.path / ".cellhost" / "data" / "folder" / "cell" / "unloaded").exists()


def test_an_untrusted_cell_runs_nothing_in_the_host(home):
    body = "def __init__(self): note()\ndef on_load(self): note()\ndef _cmd_go(self, n: note() = 0): note()"
    home.cell(
        "cell", body, f"import os\ndef note(): open({str(home.path)!r} + '/workspace/' + str(os.getpid()), 'w')\nnote()"
    )
    home.host().call("cell")

    [worker] = (home.path / "workspace").iterdir()
    assert int(worker.name) != os.getpid()


def test_a_cell_without_its_credentials_is_hidden_and_says_what_to_set(home):
    home.cell("cell", "credentials = {'token': 'MY_TOKEN'}\ndef _cmd_go(self): return self.config['token']")
    host = home.host()

    assert "cell" not in [tool["function"]["name"] for tool in host.tools()]
    assert "cells.cell.token" in host.call("cell")["error"]
    assert "go" in host.call("cell", {"command": "help"})["commands"]
    home.settings("cells: {cell: {token: abc}}")
    host.reload()
    assert host.call("cell") == {"result": "abc"}


def test_a_cell_in_the_host_is_re_entrant_and_never_outranks_its_caller(home):
    home.settings("sandbox: {whitelist: [relay]}")
    body = "def _cmd_go(self, to: list[str]): return self.current_call().host.call(to[0], {'to': to[1:]})"
    home.cell("relay", body)
    home.cell("end", "def _cmd_go(self, to: list[str]): return 'end'")
    host = home.host()

    assert host.call("relay", {"to": ["relay", "end"]}) == {"result": "end"}
    assert host.call("relay", {"to": ["relay", "end"]}, allowed_tools=["relay"])["error_type"] == "denied"


def test_two_hosts_share_nothing(home):
    home.settings("sandbox: {whitelist: [cell]}")
    home.cell("cell", "def _cmd_go(self):\n    calls.append(1)\n    return len(calls)", "calls = []")
    first, second = home.host(), home.host()

    assert [first.call("cell"), first.call("cell"), second.call("cell")] == [{"result": n} for n in (1, 2, 1)]
    first.close()
    assert (first.call("cell")["error"], second.call("cell")) == ("The host is closed.", {"result": 2})


def test_background_work_starts_on_request_and_follows_reloads(home):
    body = """
    def run_in_background(self):
        (self.workspace / "started {0}").touch()
        self.current_call().cancellation.wait()
        (self.workspace / "stopped {0}").touch()
    def _cmd_go(self): ...
    """
    home.settings("sandbox: {whitelist: [cell]}")
    home.cell("cell", body.format(1))
    host = home.host()

    def marks():
        return sorted(path.name for path in (home.path / "workspace").iterdir())

    assert marks() == []
    host.start_background()
    wait_until(lambda: marks() == ["started 1"])
    home.cell("cell", body.format(2))
    host.reload()
    wait_until(lambda: marks() == ["started 1", "started 2", "stopped 1"])
    host.close()
    assert "stopped 2" in marks()


def test_a_closed_host_leaves_no_threads(home):
    before = set(threading.enumerate())
    home.cell("cell", "def _cmd_go(self): return 1")
    with home.host(watch=True) as host:
        host.call("cell")

    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_cells_own_attributes_may_share_our_names(home):
    body = """
    config = {"units": "metric"}
    def __init__(self): self.credentials, self.resources = {"password": "hunter2"}, []
    def _cmd_go(self): return self.config["units"]
    """
    home.cell("cell", body)
    assert home.host().call("cell") == {"result": "metric"}


def test_decorators_and_odd_async_commands(home):
    header = """
    import asyncio, functools
    def fixed(method): return functools.wraps(method)(lambda self, x: method(self, x))
    def bare(method): return lambda *args, **kwargs: method(*args, **kwargs)
    """
    body = """
    @fixed
    def _cmd_fixed(self, x: int, **kwargs): return x
    @bare
    def _cmd_bare(self): return 0
    async def _cmd_stream(self):
        yield 1
    async def _cmd_cancelled(self): raise asyncio.CancelledError
    """
    home.cell("cell", body, header)
    host = home.host()

    assert host.call("cell", {"command": "fixed", "x": 1}, session_id="s") == {"result": 1}
    assert host.call("cell", {"command": "bare"}, session_id="s") == {"result": 0}
    assert "functools.wraps" in host.cells()["cell"].spec.warnings[0]
    assert host.call("cell", {"command": "stream"}) == {"result": [1]}
    assert host.call("cell", {"command": "cancelled"})["error_type"] == "exception"
