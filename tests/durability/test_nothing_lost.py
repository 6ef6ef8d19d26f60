import json
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from cellhost import AgentLoop, CellhostError
from cellhost.agent import Conversations
from cellhost.testing.model import ScriptedModel
from support import writer
from support.models import picture

WRITER = [sys.executable, "-P", writer.__file__]
FORMATS = sorted(Path(__file__).parent.glob("format-*"))


def test_a_kill_at_any_moment_loses_nothing_acknowledged(home):
    home.settings("# mine\n")
    chance, acknowledged = random.Random(1), set()
    for tag in "abcdefgh":
        with subprocess.Popen([*WRITER, home.path, tag], stdout=subprocess.PIPE, text=True) as process:
            lines = [process.stdout.readline() for _ in range(chance.randint(1, 16))]
            time.sleep(chance.uniform(0, 0.01))  # So that the kill lands inside a write.
            process.kill()
            acknowledged |= {line.strip() for line in lines + process.stdout.readlines()}

    host = home.host()
    assert acknowledged <= writer.stored(host)
    assert host.errors() == []
    assert (home.path / "settings.yaml").read_text().startswith("# mine\n")


def test_a_full_disk_refuses_writes_and_loses_nothing_acknowledged(home, tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private_mounts, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    (disk := tmp_path / "disk").mkdir()
    script = 'disk=$1 copy=$2; shift 2; mount -t tmpfs -o size=1m none "$disk" && "$@" && cp -a "$disk/." "$copy"'
    command = [*private_mounts, "sh", "-c", script, "sh", disk, home.path, *WRITER, disk, "a", "60"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    lines = set(done.stdout.splitlines())
    refusals = {f"refused {kind}" for kind in writer.KINDS}
    assert refusals | {f"{kind} a0" for kind in writer.KINDS} <= lines
    assert lines - refusals <= writer.stored(home.host())


def test_a_deleted_conversation_leaves_no_trace_in_the_files(home):
    with ScriptedModel(then="Noted.") as model:
        agent = AgentLoop(home.host(), "scripted", client=model.client())
        agent.run("My diagnosis is private.", session_id="gone")
        agent.run("The weather is fine.", session_id="kept")
    assert agent.conversations.delete("gone")

    stored = b"".join(path.read_bytes() for path in (home.path / ".cellhost").glob("conversations.db*"))
    assert (b"diagnosis" in stored, b"weather" in stored) == (False, True)


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def old_home(home, request):
    shutil.copytree(request.param, home.path / ".cellhost")
    return home


def test_what_each_format_stored_opens_whole(old_home):
    host = old_home.host()

    assert writer.stored(host) - {"conversation picture"} == {"memory 咖啡 coffee", "task digest"}
    [note] = host.call("memory", {"command": "search", "query": "咖啡"})["results"]
    assert (note["content"], note["tags"]) == ("喜欢黑咖啡, no sugar", ["drinks"])
    [task] = host.call("scheduler", {"command": "list"})["tasks"]
    assert host.call("scheduler", {"command": "history", "task_id": task["id"]})["prompt"] == "Sum up the day."
    messages = Conversations(host).messages("s1")
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
    assert (messages[0]["content"], messages[-1]["content"]) == ("Remember my coffee.", "Remembered.")


def test_the_media_and_the_summary_of_format_2_open_whole(home):
    shutil.copytree(Path(__file__).with_name("format-2"), home.path / ".cellhost")
    with ScriptedModel("Round.", "Yes.") as model:
        agent = AgentLoop(home.host(), "scripted", client=model.client(), api="responses")
        assert all(message.time for message in agent.conversations.history("picture"))
        agent.run("Which shape?", session_id="picture")
        assert model.images == [picture()]

        result = agent.run("Still there?", session_id="long", max_history_tokens=800)
        assert (len(result.messages), len(model.requests)) == (8, 2)
        assert "The user sent two parts." in json.dumps(model.requests[-1])


def test_a_newer_format_is_refused_untouched(old_home):
    databases = list((old_home.path / ".cellhost").rglob("*.db"))
    for path in databases:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 99")
    before = [path.read_bytes() for path in databases]

    with old_home.host() as host:
        assert "Upgrade cellhost" in host.call("memory", {"command": "store", "title": "a", "content": "b"})["error"]
        assert "Upgrade cellhost" in host.call("scheduler", {"command": "list"})["error"]
        with pytest.raises(CellhostError, match="Upgrade cellhost"):
            Conversations(host).delete("s1")

    assert (len(databases), [path.read_bytes() for path in databases]) == (3, before)
