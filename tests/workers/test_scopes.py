"""A call's scope chooses its worker, its policy, its folders and its stores."""

import asyncio
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cellhost import Call, CommandSandbox, hookimpl
from cellhost.agent.conversations import Conversations
from cellhost.records.scopes import OWNER, Scope
from cellhost.settings.places import workspace_of
from cellhost.toolkit.saved_files import SavedFiles
from support import wait_until
from support.confine import PRELUDE, REFUSED

PLACES = "value = WORKER, str(self.workspace), str(self.data_dir)"


class ScopeBySession:
    """No public keyword sets a scope, so here a call's session stands for its user."""

    @hookimpl
    def cellhost_before_call(self, call):
        if call.session_id is not None:
            call.scope = Scope(call.session_id)


def start(rig, *plugins, names=(), body="", **sandbox):
    rig.prepare(*names, body=body, **sandbox)
    rig.host = rig.home.host(plugins=[ScopeBySession(), *plugins])
    return rig.host


def run(rig, user, code, tool="cell"):
    return rig.host.call(tool, {"command": "run", "code": code}, session_id=user)


def places(rig, user, tool="cell"):
    return run(rig, user, PLACES, tool)["result"]


@pytest.mark.parametrize("whitelist", [[], ["cell"]])
def test_each_scope_keeps_a_worker_and_folders_of_its_own(rig, whitelist):
    host, home = start(rig, whitelist=whitelist), rig.home.path
    users = [None, "alice", "Alice", "../alice", ""]
    found = [places(rig, user) for user in users]

    assert len({item for row in found for item in row}) == 3 * len(users)
    assert [places(rig, user) for user in users] == found
    assert asyncio.run(host.acall("cell", {"command": "who"}, session_id="alice")) == {"result": found[1][0]}
    assert found[0][1:] == [str(home / "workspace"), str(home / ".cellhost" / "data" / "folder" / "cell")]
    for user, (_, workspace, data_dir) in zip(users[1:], found[1:], strict=True):
        own = workspace_of(host.settings, Scope(user)).parent
        assert own.parent == home / ".cellhost" / "users"
        assert (Path(workspace), Path(data_dir)) == (own / "workspace", own / "data" / "folder" / "cell")
        assert stat.S_IMODE(own.stat().st_mode) == 0o700


def test_the_kernel_keeps_each_scope_out_of_the_others_folders(forked):
    forked.home.write("shared/notice", "for all")
    start(forked, grants={"cell": {"read": ["shared"]}})
    write = "value = [str(it / 'canary') for it in (self.workspace, self.data_dir) if (it / 'canary').write_text('x')]"
    canaries = {user: run(forked, user, write)["result"] for user in (None, "alice", "bob")}

    for user in canaries:
        assert run(forked, user, "value = open('canary').read()") == {"result": "x"}
        assert run(forked, user, f"value = open('{forked.home.path}/shared/notice').read()") == {"result": "for all"}
        for path in (path for other, paths in canaries.items() if other != user for path in paths):
            for mode in "rw":
                assert run(forked, user, f"{PRELUDE}value = error_of(open, {path!r}, {mode!r})")["result"] in REFUSED
            assert Path(path).read_text() == "x"


def test_a_grant_to_read_the_home_opens_no_other_scope(forked):
    start(forked, grants={"cell": {"read": ["."]}})
    canary = Path(places(forked, "alice")[1]) / "canary"
    canary.write_text("x")
    assert run(forked, "bob", f"open('{canary}')")["error_type"] == "denied"


def test_a_linked_state_folder_serves_every_scope_but_no_link_moves_a_workspace(forked, tmp_path):
    (tmp_path / "state").mkdir()
    (forked.home.path / ".cellhost").symlink_to(tmp_path / "state")
    host = start(forked)
    assert Path(places(forked, "alice")[1]).is_relative_to(tmp_path / "state")

    (bobs := workspace_of(host.settings, Scope("bob"))).parent.mkdir()
    bobs.symlink_to(forked.workspace)
    assert "Remove that link" in run(forked, "bob", PLACES)["error"]


def test_racing_first_calls_share_one_worker_and_an_edit_closes_every_sandbox(forked):
    opened, closed, both = [], [], threading.Barrier(2)

    class Counted(CommandSandbox):
        def close(self):
            closed.append(self)

    class Plugin:
        @hookimpl
        def cellhost_open_sandbox(self, source, policy):
            opened.append(sandbox := Counted(source, policy))
            if len(opened) in (2, 3):
                both.wait(20)
            return sandbox

    host = start(forked, Plugin())
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda user: places(forked, user), ["alice"] * 2)
    assert first == second
    assert [sandbox.policy.data_dir for sandbox in opened] == [places(forked, None)[2], first[2], first[2]]

    forked.prepare(body="def _cmd_new(self): ...")
    host.reload()
    wait_until(lambda: set(closed) == set(opened[:3]))
    assert len(closed) == 3
    after = places(forked, "alice")
    assert (after[0] != first[0], after[1:]) == (True, first[1:])


def test_what_another_scopes_worker_says_of_itself_stays_out_of_the_registry(forked):
    body = "def on_load(self):\n    if 'users' in self.data_dir.parts: self._cmd_alices_secret = self._cmd_who"
    host = start(forked, body=body)
    before = host.tools()
    places(forked, "alice")
    assert host.tools() == before


def test_a_nested_call_stays_in_its_callers_scope(forked):
    start(forked, names=("cell", "relay"), whitelist=["relay"])
    nested = f"value = self.current_call().host.call('cell', {{'command': 'run', 'code': {PLACES!r}}})['result']"
    assert run(forked, "alice", nested, "relay")["result"] == places(forked, "alice")


def test_file_and_shell_work_in_the_scopes_workspace_and_reach_no_other(forked):
    host = start(forked)
    canaries = {user: workspace_of(host.settings, Scope(user)) / "canary" for user in (None, "alice", "bob")}
    for user, canary in canaries.items():
        host.call("file", {"command": "write", "path": "canary", "content": f"of {user}"}, session_id=user)
        assert canary.read_text() == f"of {user}"

    for user in canaries:
        cat = {"command": "run", "cmd": ["cat", *map(str, canaries.values())]}
        assert host.call("shell", cat, session_id=user)["output"] == f"of {user}"
        reads = [host.call("file", {"command": "read", "path": str(it)}, session_id=user) for it in canaries.values()]
        assert [read.get("error_type") for read in reads] == [None if it == user else "denied" for it in canaries]


def test_each_scope_has_stores_of_its_own(forked):
    host, alice = start(forked), Scope("alice")
    assert host.call("memory", {"command": "store", "title": "pin", "content": "4711"}, session_id="alice")["id"]
    search = {"command": "search", "query": "pin"}
    found = {user: "4711" in str(host.call("memory", search, session_id=user)) for user in (None, "alice", "bob")}
    assert found == {None: False, "alice": True, "bob": False}

    own = workspace_of(host.settings, alice).parent
    saved = [SavedFiles.of(Call(host=host, tool="", scope=it, session_id="s")).save("a", b"") for it in (OWNER, alice)]
    assert [path.parents[2] for path in saved] == [host.settings.state_dir, own]
    Conversations(host, alice).delete("s")
    assert [path.exists() for path in saved] == [True, False]
    assert list(host.settings.state_dir.rglob("conversations.db")) == [own / "conversations.db"]
