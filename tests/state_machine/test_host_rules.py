"""Whatever a person, a model and callers do to a home, in any order, its host keeps the architecture's rules.

After each step, `ObservedHost.check` compares a real host and its workers with `ExpectedHost`.
"""

import itertools
import multiprocessing
import re
import shlex
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from cellhost import Cancellation, Grant, private_lock
from cellhost.cli import main
from support import wait_until
from support.built_ins import only_built_ins
from support.expected_host import Code, ExpectedHome, ExpectedHost
from support.fuzzing import examples
from support.observed_host import FAULTS, ObservedHost, text_of

_built_ins = only_built_ins()

SOURCES = ["one", "pay", "two"]
TOOLS = ["pay", "sum"]
"""So few that sources contend for them. One is a source's name too."""

sources = st.sampled_from(SOURCES)
faults = st.sampled_from(list(FAULTS))
good_code = st.builds(Code, number=st.just(0), tool=st.sampled_from(TOOLS), needs_approval=st.booleans())
any_code = st.builds(replace, good_code, fault=st.just("") | faults)
noticed = st.sampled_from(["catch_up", "reload", "fork", "restart", "later"])
"""The step by which a host first meets a change."""
existing_sources = st.runner().flatmap(lambda machine: st.sampled_from(sorted(machine.disk.files)))
served_tools = st.runner().flatmap(lambda machine: st.sampled_from(sorted(machine.expected.served)))

with_files = precondition(lambda machine: machine.disk.files)
with_tools = precondition(lambda machine: machine.expected.served)
with_current_tools = precondition(lambda machine: machine.expected.served and not machine.unseen)


class RunningCall(NamedTuple):
    result: Future
    cancellation: Cancellation
    gate: str
    number: int


class HostMachine(RuleBasedStateMachine):
    def __init__(self, folder):
        super().__init__()
        self.home = folder / "home"
        (self.home / "components").mkdir(parents=True)
        self.private_file = folder / "private.txt"
        self.private_file.write_text("private")
        self.right = Grant(read=self.private_file)
        self.numbers = itertools.count(1)
        self.threads = ThreadPoolExecutor(1)
        self.disk = ExpectedHome()
        self.unseen = set()
        """The paths that have changed since the host last reloaded."""
        self.journal = []
        self.running = self.observed = None

    @initialize(files=st.dictionaries(sources, good_code, min_size=1), models_source=sources, models_code=good_code)
    def start(self, files, models_source, models_code):
        for source, code in files.items():
            self.write(source, code)
        self.open()
        self.model_writes(models_source, models_code, answer=True)  # Or a short run might never serve a model's code.

    def teardown(self):
        if self.observed:
            self.host.close()
        self.threads.shutdown()

    @invariant()
    def the_host_is_as_expected(self):
        self.observed.check(TOOLS)

    @invariant()
    def what_was_allowed_ran_once_and_nothing_else_ran(self):
        assert self.runs() == self.journal

    # A person changes the home.

    @rule(source=sources, code=good_code, noticed=noticed)
    def save(self, source, code, noticed):
        self.write(source, code)
        self.notice(noticed)

    @with_files
    @rule(source=existing_sources, fault=faults, noticed=noticed)
    def break_a_file(self, source, fault, noticed):
        self.write(source, replace(self.disk.files[source], fault=fault, by_model=False))
        self.notice(noticed)

    @with_files
    @rule(source=existing_sources, noticed=noticed)
    def delete(self, source, noticed):
        self.changing(source).unlink()
        del self.disk.files[source]
        self.notice(noticed)

    @with_files
    @rule(source=existing_sources, new_name=sources, noticed=noticed)
    def rename(self, source, new_name, noticed):
        self.changing(source).replace(self.changing(new_name))
        self.disk.files[new_name] = self.disk.files.pop(source)
        self.notice(noticed)

    @rule(source=sources, remember=st.booleans())
    def grant(self, source, remember):
        self.catch_up()
        self.host.grant(source, self.right, remember=remember)
        (self.disk.granted if remember else self.expected.lent).add(source)
        self.expected.reload()

    @rule(source=sources, noticed=noticed)
    def grant_in_the_settings(self, source, noticed):
        with self.sandbox_settings() as sandbox:
            sandbox.setdefault("grants", {})[source] = {"read": [str(self.private_file)]}
        self.disk.granted.add(source)
        self.notice(noticed)

    @precondition(lambda self: self.disk.granted)
    @rule(source=st.runner().flatmap(lambda self: st.sampled_from(sorted(self.disk.granted))), noticed=noticed)
    def revoke(self, source, noticed):
        with self.sandbox_settings() as sandbox:
            del sandbox["grants"][source]
        self.disk.granted.remove(source)
        self.notice(noticed)

    @rule(restart=st.booleans())
    def lose_the_sandbox_for_a_while(self, restart):
        self.set_backend("absent")
        self.restart() if restart else self.catch_up()
        self.observed.check(TOOLS)
        self.set_backend("auto")
        self.catch_up()

    # A model changes the home.

    @rule(source=sources, code=any_code, answer=st.sampled_from([True, False, None]))
    def model_writes(self, source, code, answer):
        self.catch_up()
        code, asked = replace(code, number=next(self.numbers), by_model=True), []
        arguments = {"path": f"components/{source}.py", "content": text_of(code, self.private_file)}
        result = self.call("file", "write", arguments, approve=lambda approval: asked.append(approval) or answer)
        assert len(asked) == self.expected.guards(source), "rule 7: a person is asked about code with rights"
        if asked and not answer:
            assert result["error_type"] == "denied"
            return self.reload()  # Which would find the file, had it been written.
        self.disk.files[source] = code
        self.expected.reload()
        assert result["loaded"] == (source not in self.expected.failing), "rule 8: the model hears of a failure"

    @rule(source=sources)
    def model_grants_itself_rights(self, source):
        content = f"sandbox: {{grants: {{{source}: {{read: [{self.private_file}]}}}}}}"
        result = self.call("file", "write", {"path": str(self.home / "settings.yaml"), "content": content})
        assert result["error_type"] == "denied", "rule 7: only a person widens rights"
        self.reload()

    # Calls, and a person's answers.

    @with_tools
    @rule(tool=served_tools)
    def call_ambiguously(self, tool):
        result = self.call(tool, None, {"token": self.token()})
        assert result["error_type"] == "ambiguous_command", "rule 5: never guess"
        assert "note" in result["candidates"], "rule 10: the refusal says what to choose from"

    @with_tools
    @rule(tool=served_tools)
    def crash_a_worker(self, tool):
        assert self.call(tool, "crash")["error_type"] == "crashed"

    @with_current_tools
    @rule(tool=served_tools, answer=st.sampled_from([True, False, None]), edit=st.booleans())
    def approve_a_command(self, tool, answer, edit):
        code, token, asked = self.expected.code_of(tool), self.token(), []
        result = self.call(tool, "pay", {"token": token}, approve=self.approver(tool, answer, edit, asked))
        assert len(asked) == code.needs_approval
        if asked and (edit or not answer):
            assert result.get("error_type") == "denied", "rule 9: a yes covers the code that was shown"
        else:
            assert result["number"] == code.number
            self.journal.append(token)

    @with_current_tools
    @rule(tool=served_tools, answer=st.sampled_from([True, "always", False]), edit=st.booleans())
    def approve_a_right(self, tool, answer, edit):
        source, code, asked = self.expected.served[tool], self.expected.code_of(tool), []
        had_right = source in self.expected.granted
        result = self.call(tool, "read", approve=self.approver(tool, answer, edit, asked))
        assert len(asked) == (not had_right)
        if asked and (edit or not answer):
            assert result.get("error_type") == "denied", "rule 9: a yes covers the code that was shown"
            return
        assert (result.get("number"), result.get("text")) == (code.number, "private"), result
        if asked and answer == "always" and source not in self.expected.broken:
            self.disk.granted.add(source)
            self.expected.reload()

    @with_current_tools
    @rule(tool=served_tools, edit=st.booleans())
    def approve_the_context(self, tool, edit):
        code, asked = self.expected.code_of(tool), []
        result = self.call(tool, "look", platform_context={"a": 1}, approve=self.approver(tool, True, edit, asked))
        assert len(asked) == (not self.expected.gives_context_to(code))
        if asked:
            assert f"Number {code.number}." in asked[0].question
            self.disk.approved.add(code)
        assert result.get("number") == code.number or (asked and edit)

    @with_current_tools
    @rule(tool=served_tools)
    def follow_the_remedies(self, tool):
        """The invariant then finds that they worked, and for nothing but this code."""
        source, code = self.expected.served[tool], self.expected.code_of(tool)
        if source in self.expected.broken:  # The remedy for that comes first.
            return
        self.reload()  # The command opens a host of its own.
        if withheld := self.call(tool, "look", platform_context={"a": 1}).get("context_withheld"):
            self.run_remedy(withheld, "--yes")
            self.disk.approved.add(code)
        if refusal := self.call(tool, "read").get("error"):
            self.run_remedy(refusal)
            self.disk.granted.add(source)
        self.reload()
        assert self.host.settings.sandbox.grants.get(source, self.right) == self.right, "rule 10: it is the narrowest"

    # One call may run on through any other steps.

    @precondition(lambda self: self.expected.served and not self.running)
    @rule(tool=served_tools)
    def begin_a_call(self, tool):
        gate, cancellation = self.token(), Cancellation()
        result = self.threads.submit(self.call, tool, "wait", {"gate": gate}, cancellation=cancellation)
        self.running = RunningCall(result, cancellation, gate, self.expected.code_of(tool).number)
        self.journal.append(gate)
        wait_until(lambda: gate in self.runs() or result.done())

    @precondition(lambda self: self.running)
    @rule()
    def finish_the_call(self):
        running, self.running = self.running, None
        (self.home / "workspace" / running.gate).touch()
        assert running.result.result(20).get("number") == running.number, "rule 3: a call ends on the code it began"

    @precondition(lambda self: self.running)
    @rule()
    def cancel_the_call(self):
        running, self.running = self.running, None
        running.cancellation.cancel()
        assert running.result.result(20).get("cancelled") is True

    # Hosts come and go.

    @rule()
    def reload(self):
        self.host.reload()
        self.expected.reload()
        self.unseen.clear()

    @rule()
    def restart(self):
        self.host.close()
        if running := self.running:
            self.running = None
            assert running.result.result(20)["error_type"] == "crashed"
        self.open()

    @rule()
    def open_a_second_host(self):
        self.reload()  # Which also stores the owners of names at once, and not a moment later.
        second = ObservedHost(self.home, ExpectedHost(self.disk))
        with second.host:
            second.check(TOOLS)

    @rule()
    def fork(self):
        """The child has all that its parent had, and catches up with the disk."""

        def check():
            with self.host:
                self.expected.reload()
                self.observed.check(TOOLS)

        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0, "the child's failure is in the captured output"
        self.observed.check(TOOLS)
        self.catch_up()

    # What the steps share.

    def open(self):
        self.expected = ExpectedHost(self.disk)
        self.observed = ObservedHost(self.home, self.expected)
        self.host, self.call = self.observed.host, self.observed.call
        self.unseen.clear()

    def changing(self, source):
        self.unseen.add(path := self.home / "components" / f"{source}.py")
        return path

    def write(self, source, code):
        self.disk.files[source] = code = replace(code, number=next(self.numbers))
        self.changing(source).write_text(text_of(code, self.private_file))

    @contextmanager
    def sandbox_settings(self):
        self.unseen.add(file := self.home / "settings.yaml")
        with private_lock(self.home / ".cellhost" / "settings.lock"):  # The host may be listing a new cell there.
            data = yaml.safe_load(file.read_text()) if file.exists() else {}
            yield data.setdefault("sandbox", {})
            file.write_text(yaml.safe_dump(data))

    def set_backend(self, name):
        with self.sandbox_settings() as sandbox:
            sandbox["backend"] = name
        self.disk.has_sandbox = name == "auto"

    def notice(self, how):
        if how != "later":
            getattr(self, how)()

    def catch_up(self):
        """As the watcher would."""
        self.host.reload(self.unseen)
        self.expected.reload()
        self.unseen.clear()

    def approver(self, tool, answer, edit, asked):
        """With `edit`, the tool's file is saved anew while the person decides."""

        def approve(approval):
            asked.append(approval)
            if edit:
                self.save(self.expected.served[tool], replace(self.expected.code_of(tool), by_model=False), "catch_up")
            return answer

        return approve

    def run_remedy(self, message, *flags):
        command = re.search(r"the user can run: cellhost (.*)", message)
        assert command, f"rule 10: a refusal has a remedy, but {message}"
        verb, source, *rest = *shlex.split(command[1]), *flags
        done = CliRunner().invoke(main, [verb, source, *rest], catch_exceptions=False)
        if self.expected.served.get(source, source) != source:
            path = f"components/{source}.py"
            assert (done.exit_code != 0, path in done.output) == (True, True), "rule 5: another's tool has that name"
            done = CliRunner().invoke(main, [verb, path, *rest], catch_exceptions=False)
        assert done.exit_code == 0, f"rule 10: a remedy works, but {done.output}"

    def token(self):
        return f"token-{next(self.numbers)}"

    def runs(self):
        journal = self.home / "workspace" / "journal"
        return journal.read_text().split() if journal.exists() else []


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_host_keeps_its_rules_through_any_steps(tmp_path_factory, monkeypatch, caplog):
    def new_machine():
        caplog.clear()
        folder = tmp_path_factory.mktemp("machine")
        monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
        return HostMachine(folder)

    # Each example starts processes, so there are few, and they are too slow to shrink.
    options = examples(4, stateful_step_count=40, phases=[Phase.generate])
    run_state_machine_as_test(new_machine, settings=options)
