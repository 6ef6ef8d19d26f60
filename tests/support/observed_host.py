"""A real host, and the checks that compare it with an `ExpectedHost`. Numbered rules are the architecture's."""

import json
import os
import sys

from cellhost import Host, hookimpl, is_failure
from support import own_tools

FAULTS = {
    "syntax": "def (",
    "import": "import absent_package",
    "exit": "os._exit(3)",
    "on_load": "Cell.on_load = lambda self: 1 / 0",
}
_CELL = '''\
import os, sys, time
import cellhost

sys.a_cell_ran_here = True

class Cell(cellhost.BaseCell):
    """Number {code.number}."""
    cell_name = {code.tool!r}
    concurrency = 2

    def _cmd_look(self, platform_context=None):
        try:
            can_read = bool(open({private!r}).read())
        except (PermissionError, FileNotFoundError):  # A cell may have a /tmp of its own.
            can_read = False
        return {{"number": {code.number}, "can_read": can_read, "context": platform_context or None}}

    def _cmd_read(self):
        return {{"number": {code.number}, "text": open({private!r}).read()}}

    {mark}
    def _cmd_pay(self, token: str):
        return self._cmd_note(token)

    def _cmd_note(self, token: str):
        with open("journal", "a") as journal:
            journal.write(token + "\\n")
        return {{"number": {code.number}}}

    def _cmd_wait(self, gate: str):
        self._cmd_note(gate)
        while not os.path.exists(gate):
            time.sleep(0.002)
        return {{"number": {code.number}}}

    def _cmd_crash(self):
        os._exit(1)

{fault}
'''


def text_of(code, private_file):
    """The cell can read `private_file` only with a grant, and writes the token of each run in its journal."""
    mark = "@cellhost.needs_approval" * code.needs_approval
    return _CELL.format(code=code, private=str(private_file), mark=mark, fault=FAULTS.get(code.fault, ""))


class ObservedHost:
    def __init__(self, home, expected):
        self.expected = expected
        self._sandboxed, self._hooked_result, self._changes = set(), None, []
        self.host = Host(home, watch=False, plugins=[self])
        self.host.subscribe(self._changes.append)
        self._remember()

    @hookimpl(wrapper=True)
    def cellhost_open_sandbox(self, source):
        self._sandboxed.add(source.revision)
        return (yield)

    @hookimpl
    def cellhost_after_call(self, result):
        self._hooked_result = result

    def call(self, tool, command=None, arguments=None, **options):
        result = self.host.call(tool, {"command": command, **(arguments or {})}, **options)
        assert json.loads(json.dumps(result)) == result, "rule 4: a result is data"
        return result

    def check(self, tools):
        self._check_listing()
        self._check_history()
        for tool in tools:
            (self._check_served if tool in self.expected.served else self._check_missing)(tool)
        assert not hasattr(sys, "a_cell_ran_here"), "rule 2: a cell never runs in the host"

    def _check_listing(self):
        expected, cells = self.expected, self.host.cells()
        served = {tool: cells[tool].source.name for tool in own_tools(self.host)}
        assert served == expected.served, "rules 4 and 6: what loaded last serves, under the name that it had"
        failing = {error.source for error in self.host.errors()}
        assert failing == {f"components/{name}.py" for name in expected.failing}, "rule 8: each failure is listed"
        descriptions = {item["function"]["name"]: item["function"]["description"] for item in self.host.tools()}
        for tool in served:
            assert f"Number {expected.code_of(tool).number}." in descriptions[tool], "rule 3: there is one registry"

    def _check_history(self):
        versions = [change.version for change in self._changes]
        assert versions == [*range(self._version + 1, self.host.version + 1)], "rule 3: no version is untold"
        (old, old_errors), (new, new_errors) = self._contents, _contents(self.host)
        told = {tool for change in self._changes for tool in (*change.added, *change.updated, *change.removed)}
        assert told >= {tool for tool in old | new if old.get(tool) != new.get(tool)}, "rule 8: each change is told"
        assert versions or old_errors == new_errors, "rule 3: a change to the errors makes a version"
        self._remember()

    def _check_served(self, tool):
        expected, context = self.expected, {"caller": os.urandom(4).hex()}
        source, code = expected.served[tool], expected.code_of(tool)
        result = self.call(tool, "look", platform_context=context)
        assert result.get("number") == code.number, f"rule 4: the last good version answers, but {result}"
        assert self.host.cells()[tool].source.revision in self._sandboxed, "rule 1: every source takes the hooks"
        assert result == self._hooked_result, "rule 1: every call takes the hooks"
        assert result["can_read"] == (source in expected.granted), "rule 7: only a person widens rights"
        has_context = expected.gives_context_to(code)
        assert result["context"] == (context if has_context else None), "rule 9: a yes covers one revision"
        assert ("context_withheld" not in result) == has_context, "rule 8: a missing context is told"
        assert ("load_error" in result) == (source in expected.broken), "rule 8: an outdated answer says so"
        assert self.call(tool, "look")["context"] is None, "rule 9: nothing of one caller reaches the next"

    def _check_missing(self, tool):
        result = self.call(tool, "look")
        assert is_failure(result)
        assert result["error_type"] == "unknown_tool", "rule 6: what didn't load doesn't run"
        if owner := self.expected.owners.get(tool):
            assert f"components/{owner}.py" in result["error"], "rule 10: the refusal names the file to fix"

    def _remember(self):
        self._version, self._contents = self.host.version, _contents(self.host)
        self._changes.clear()


def _contents(host):
    return {name: (cell.source.origin, cell.source.revision) for name, cell in host.cells().items()}, host.errors()
