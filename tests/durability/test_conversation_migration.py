"""conversations.db, from format 1 to format 2."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from cellhost import AgentLoop, Settings
from cellhost.agent import Conversations
from cellhost.testing.model import ScriptedModel, tool_call
from support.models import image_part, picture

SIGNED = tool_call("notes") | {"id": "a", "extra_content": {"google": {"thought_signature": "c2ln"}}}
PARTS = [
    {"type": "text", "text": "咖啡", "cache_control": {"type": "ephemeral"}},
    image_part(picture()),
    {"type": "image_url", "image_url": {"url": "https://example.org/a.png", "detail": "low"}},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,not base64"}},
    {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}},
    {"type": "file", "file": {"file_id": "file-1"}},
    {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}},
]
ODD_STEPS = [
    [{"role": "user", "content": PARTS}],
    [
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [SIGNED]},
        {"role": "tool", "tool_call_id": "a", "content": "{}"},
    ],
    [{"role": "assistant", "content": "", "refusal": "I won't.", "annotations": []}],
    [{"role": "assistant", "content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]}],
    [{"role": "assistant", "content": ""}],
]
DIES_AT_STATEMENT = """
import os, pathlib, sqlite3, sys, types
from cellhost import Settings
from cellhost.agent import Conversations

def connect(*arguments, connect=sqlite3.connect, **options):
    connection = connect(*arguments, **options)
    connection.execute("PRAGMA cache_size = 1")
    connection.set_trace_callback(lambda statement: sys.argv[2] in statement and os.kill(os.getpid(), 9))
    return connection

sqlite3.connect = connect
Conversations(types.SimpleNamespace(secrets=None, settings=Settings(home=pathlib.Path(sys.argv[1])))).recent()
"""


@pytest.fixture
def stored(home):
    """The released fixture, with one more conversation of odd messages. Gives what format 1 read from it."""
    shutil.copytree(Path(__file__).with_name("format-1"), home.path / ".cellhost")
    with closing(sqlite3.connect(home.path / ".cellhost/conversations.db")) as connection, connection:
        connection.execute("INSERT INTO conversations VALUES ('odd', 'Odd', 1, 0)")
        for number, step in enumerate(ODD_STEPS, 100):
            row = (number, json.dumps(step)[1:-1].encode())
            connection.execute("INSERT INTO steps VALUES (?, 100, 'odd', x'', ?)", row)
        conversations = {}
        for session_id, messages in connection.execute("SELECT session_id, messages FROM steps ORDER BY turn, id"):
            conversations.setdefault(session_id, []).extend(json.loads(b"[%b]" % messages))
    return conversations


def read(home):
    conversations = Conversations(SimpleNamespace(secrets=None, settings=Settings(home=home.path)))
    return {item.session_id: conversations.messages(item.session_id) for item in conversations.recent()}


def test_every_message_comes_through_as_it_was(home, stored):
    assert read(home) == stored
    assert sorted(stored) == ["odd", "s1"]


def test_a_kill_in_the_middle_loses_nothing(home, stored):
    for statement in ("CREATE TABLE media ", "INTO media_uses", "DROP COLUMN", "user_version = 2", "COMMIT"):
        assert subprocess.run([sys.executable, "-c", DIES_AT_STATEMENT, home.path, statement]).returncode == -9
    assert read(home) == stored


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_an_old_conversation_goes_on(home, stored, api):
    with ScriptedModel("Black.", "Still odd.") as model:
        agent = AgentLoop(home.host(), "scripted", client=model.client(), api=api)
        assert agent.run("How do I take it?", session_id="s1").messages[:-2] == stored["s1"]
        assert (len(model.results), model.refused) == (1, [])
        assert agent.run("And?", session_id="odd").text == "Still odd."
        assert "Hm." not in json.dumps(model.requests)
